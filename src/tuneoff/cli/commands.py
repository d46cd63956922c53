"""The commands. They import what they need when called, so that `--help` answers at once."""

import io
import re
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from tuneoff import __version__
from tuneoff.cli import output
from tuneoff.cli.doctor import doctor
from tuneoff.cli.export import export
from tuneoff.cli.options import (
    Force,
    Json,
    Margin,
    MaxForgetting,
    MaxMemory,
    MaxSize,
    Metric,
    Out,
    Overrides,
    Prefer,
    StudyFile,
)
from tuneoff.cli.predict import predict
from tuneoff.errors import InputError

app = typer.Typer(
    help="Find out which way of fine-tuning wins on your model, your data and your hardware.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DEMO_STUDY = Path(__file__).parent.parent / "demo" / "study.yaml"
# A shell passes `\n` on as two characters, which also begin some of LaTeX's commands.
_TYPED_LINE_BREAK = re.compile(r"\\n(?!(?:abla|e|eg|eq|ot|otin|u)\b)")


def main() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup a hang-up is ignored, and stays so.
        if (number := getattr(signal, name, None)) and (name, signal.getsignal(number)) != (
            "SIGHUP",
            signal.SIG_IGN,
        ):
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a character of users' text.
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
    prompt: Annotated[
        str | None,
        typer.Option(metavar="TEMPLATE", help="What the model is given, with {column} for a row's values."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="TEMPLATE", help="What it should answer, in the same way.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the study file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Look at a data file and write a commented study file."""
    from tuneoff.cli.views import show_draft
    from tuneoff.study import draft_study

    with output.guarded(as_json):
        prompt, target = (text and _TYPED_LINE_BREAK.sub("\n", text) for text in (prompt, target))
        proposal = draft_study(data, model, out, prompt=prompt, target=target, overwrite=force)
    show_draft(proposal, out, as_json)


@app.command()
def check(
    study: StudyFile,
    overrides: Overrides = None,
    forecast: Annotated[
        bool, typer.Option("--forecast", help="Also take a few real steps, and predict time and memory.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Audit the data, the masks and the candidates, without loading weights."""
    from tuneoff.cli.views import show_audit
    from tuneoff.study import check_study

    with output.guarded(as_json):
        audit = check_study(study, overrides=overrides or (), forecast=forecast)
    show_audit(audit, as_json)


@app.command()
def run(
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    as_json: Json = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed runs again.")] = False,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Fit the study to this time, as in 2h or 45m.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Carry out the runs on this Ray cluster.")
    ] = None,
    prepare: Annotated[
        bool, typer.Option("--prepare", help="Start nothing, and list the runs that your own launcher can.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Apply `keep` to earlier commands' runs too, and delete weights.")
    ] = False,
) -> None:
    """Run a study and print the verdict. Running it again does only what is new."""
    from tuneoff.study import prepare_study, run_study

    if prepare:
        with output.guarded(as_json):
            if budget or ray:
                raise InputError("--prepare starts no run, so it takes neither --budget nor --ray.")
            folders = prepare_study(
                study, out, overrides=overrides or (), retry_failed=retry_failed, prune=prune
            )
        output.show_paths("runs", folders, as_json)
        return
    with output.guarded(as_json):
        comparison = run_study(
            study,
            out,
            overrides=overrides or (),
            retry_failed=retry_failed,
            prune=prune,
            budget=budget,
            ray=ray,
        )
    output.show_comparison(comparison, as_json)
    if any(row.status != "done" for row in (*comparison.candidates, *comparison.baselines)):
        raise typer.Exit(output.SOME_RUNS_FAILED)


@app.command()
def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Folders of studies or runs, or PEFT's result files."),
    ],
    metric: Metric = None,
    margin: Margin = None,
    prefer: Prefer = "memory",
    max_memory: MaxMemory = None,
    max_size: MaxSize = None,
    max_forgetting: MaxForgetting = None,
    peft_results: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also write the runs here as PEFT's result files.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Print the verdict and the table from stored runs, or from PEFT's result files."""
    from tuneoff.compare import compare_runs, write_peft_results

    with output.guarded(as_json):
        comparison = compare_runs(
            *paths,
            metric=metric,
            margin=margin,
            prefer=prefer,
            max_memory=max_memory,
            max_size=max_size,
            max_forgetting=max_forgetting,
        )
        if peft_results:
            for file in write_peft_results(*paths, out=peft_results, metric=metric, force=force):
                output.mention(f"Wrote {file}")
    output.show_comparison(comparison, as_json)


@app.command()
def report(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="What `compare` reads, or telemetry logs.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FILE", help="Ends in .html, .md or .csv.")
    ] = Path("report.html"),
    metric: Metric = None,
    margin: Margin = None,
    prefer: Prefer = "memory",
    max_memory: MaxMemory = None,
    max_size: MaxSize = None,
    max_forgetting: MaxForgetting = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a report as one file that works offline."""
    from tuneoff.report import write_report

    with output.guarded(as_json):
        file = write_report(
            *paths,
            out=out,
            force=force,
            metric=metric,
            margin=margin,
            prefer=prefer,
            max_memory=max_memory,
            max_size=max_size,
            max_forgetting=max_forgetting,
        )
    output.show_paths("report", file, as_json)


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


app.command()(export)
app.command()(predict)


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


app.command()(doctor)
