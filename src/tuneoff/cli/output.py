"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console, RenderableType
from rich.text import Text

from tuneoff.errors import TuneoffError

if TYPE_CHECKING:
    from tuneoff.compare import Comparison

SOME_RUNS_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_WIDTH_OFF_A_TERMINAL = 200


@contextmanager
def guarded(as_json: bool, *, resumes: bool = True) -> Iterator[None]:
    """Turn a user's mistake into a message, and keep what libraries or scorers print off stdout."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (TuneoffError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        complain(message)
        if as_json:
            print_json({"error": message})
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        mention("Interrupted." + " The same command carries on from what is stored." * resumes)
        raise typer.Exit(INTERRUPTED) from None


def complain(message: str) -> None:
    mention(message, label="Error: ")


def mention(message: str, label: str = "") -> None:
    from tuneoff.report import printable

    with suppress(OSError, SystemExit):  # Nobody is listening any more, and the exit status must stay ours.
        Console(stderr=True).print(Text.assemble((label, "bold red"), printable(message)), soft_wrap=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False, default=str))


def show(*parts: RenderableType) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OFF_A_TERMINAL
    for part in parts:
        console.print(part)


def show_paths(key: str, paths: Path | list[Path], as_json: bool) -> None:
    """Print one path on each line, for a shell to loop over."""
    from tuneoff.report import printable

    if as_json:
        print_json({key: paths})
        return
    for path in paths if isinstance(paths, list) else [paths]:
        print(printable(str(path)))


def show_comparison(comparison: "Comparison", as_json: bool) -> None:
    from tuneoff.report import render_comparison

    if as_json:
        print_json(comparison.to_dict())
    else:
        show(render_comparison(comparison))
