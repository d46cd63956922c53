"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from tuneoff.cli import output
from tuneoff.cli.options import Base, Json, TrustRemoteCode


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.", show_default=False)],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="OUT", help="A new folder for the export.")],
    candidate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Export this candidate, and not the pick.")
    ] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Fold the adapter into the base weights.")] = False,
    push: Annotated[
        str | None, typer.Option(metavar="REPO", help="Also upload it to this Hub repository.")
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let that repository be public.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an earlier export, and a model in the repository.")
    ] = False,
    base: Base = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="What scores a merge into dequantised weights.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Write the winner's weights for the stock libraries, then reload and check them."""
    from tuneoff.exports import export as export_weights

    with output.guarded(as_json, resumes=False):
        exported = export_weights(
            folder,
            out,
            candidate=candidate,
            merge=merge,
            push=push,
            private=not public,
            force=force,
            base=base,
            metric=metric,
            trust_remote_code=trust_remote_code,
        )
    if as_json:
        output.print_json(exported.to_dict())
    else:
        print(exported.describe())
