"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from tuneoff.cli import output
from tuneoff.cli.options import Base, Json, TrustRemoteCode


def predict(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A study's folder, a run's or an export.", show_default=False),
    ],
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]...", help="The prompt's one field, or else a whole prompt."),
    ] = None,
    file: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="Answer the rows of this table.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="Ends in .csv, .tsv, .json or .jsonl."),
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Answer with this candidate, and not the pick.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file that --out names.")] = False,
    base: Base = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Answer texts or a file's rows with trained weights, as the study answered its test split."""
    from tuneoff import exports
    from tuneoff.report import printable

    with output.guarded(as_json, resumes=False):
        outputs = exports.predict(
            folder,
            texts or None,
            file=file,
            out=out,
            candidate=candidate,
            force=force,
            base=base,
            trust_remote_code=trust_remote_code,
        )
    if out:
        output.mention(f"Wrote {out}")
    if as_json:
        output.print_json({"outputs": outputs})
    elif not out:
        for text in outputs:
            print(printable(text.strip()))
