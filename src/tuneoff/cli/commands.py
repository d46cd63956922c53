"""The commands. They import what they need when called, so that `--help` answers at once."""

import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from tuneoff import __version__
from tuneoff.cli import output

app = typer.Typer(
    help="Find out which way of fine-tuning wins on your model, your data and your hardware.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DEMO_STUDY = Path(__file__).parent.parent / "demo" / "study.yaml"

StudyFile = Annotated[
    Path,
    typer.Argument(
        metavar="STUDY", help="A study file, or a folder of PEFT's experiments.", show_default=False
    ),
]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the runs.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in train.steps=100."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="tuneoff")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tuneoff {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(out: Out = Path("tuneoff-demo"), overrides: Overrides = None, as_json: Json = False) -> None:
    """Run a small bundled study."""
    run(DEMO_STUDY, out, overrides, as_json)


@app.command()
def init(
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A file of training rows.", show_default=False)
    ],
    model: Annotated[str, typer.Option(metavar="NAME", help="A model on the Hub, or its folder.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The study file.")] = Path(
        "study.yaml"
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace the study file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Look at a data file and write a commented study file."""
    from tuneoff.cli.views import show_draft
    from tuneoff.study import draft_study

    with output.guarded(as_json):
        proposal = draft_study(data, model, out, overwrite=force)
    show_draft(proposal, out, as_json)


@app.command()
def check(study: StudyFile, overrides: Overrides = None, as_json: Json = False) -> None:
    """Audit the data, the masks and the candidates, without loading weights."""
    from tuneoff.cli.views import show_audit
    from tuneoff.study import check_study

    with output.guarded(as_json):
        audit = check_study(study, overrides=overrides or ())
    show_audit(audit, as_json)


@app.command()
def run(
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    as_json: Json = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed runs again.")] = False,
) -> None:
    """Run a study and print the verdict. Running it again does only what is new."""
    from tuneoff.study import run_study

    with output.guarded(as_json):
        comparison = run_study(study, out, overrides=overrides or (), retry_failed=retry_failed)
    output.show_comparison(comparison, as_json)
    if any(row and row.status != "done" for row in (*comparison.candidates, comparison.baseline)):
        raise typer.Exit(output.SOME_RUNS_FAILED)


@app.command()
def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Folders of studies or runs, or PEFT's result files."),
    ],
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show the scores stored under this.")
    ] = None,
    margin: Annotated[float | None, typer.Option(help="A difference that does not matter.")] = None,
    prefer: Annotated[Literal["memory", "time", "size"], typer.Option(help="What breaks a tie.")] = "memory",
    peft_results: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also write the runs here as PEFT's result files.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the verdict and the table from stored runs, or from PEFT's result files."""
    from tuneoff.compare import compare_runs, write_peft_results

    with output.guarded(as_json):
        comparison = compare_runs(*paths, metric=metric, margin=margin, prefer=prefer)
        if peft_results:
            for file in write_peft_results(*paths, out=peft_results, metric=metric):
                output.mention(f"Wrote {file}")
    output.show_comparison(comparison, as_json)


@app.command()
def rescore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.", show_default=False)],
    metric: Annotated[str, typer.Option(metavar="NAME", help="A built-in metric, or file.py:function.")],
    as_json: Json = False,
) -> None:
    """Score the stored outputs again. The earlier scores are kept."""
    from tuneoff import study

    with output.guarded(as_json):
        comparison = study.rescore(folder, metric)
    output.show_comparison(comparison, as_json)


@app.command()
def methods(as_json: Json = False) -> None:
    """List the presets and PEFT's types."""
    from tuneoff.cli.views import show_methods

    show_methods(as_json)


@app.command()
def info(as_json: Json = False) -> None:
    """Print versions and devices."""
    from tuneoff.toolkit import describe_environment, environment_report

    if as_json:
        output.print_json(describe_environment())
    else:
        print(environment_report().rstrip())
