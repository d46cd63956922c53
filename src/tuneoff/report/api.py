"""Write a report to a file."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tuneoff.compare import Comparison, Preference, compare_runs
from tuneoff.errors import InputError
from tuneoff.files import StrPath, write_text
from tuneoff.report.document import Document
from tuneoff.report.logs import logs_at, read_logs
from tuneoff.report.markdown import render_markdown
from tuneoff.report.page import render_page
from tuneoff.report.sharing import shareable
from tuneoff.report.spreadsheet import render_csv

_FORMATS: dict[str, Callable[[Document], str]] = {
    ".html": render_page,
    ".htm": render_page,
    ".md": render_markdown,
    ".csv": render_csv,
}
_MOST_BYTES_READ = 1 << 22
# How a page, a Markdown file and a CSV file begin, also those of earlier releases.
_OUR_REPORTS = re.compile(
    rb"\s*<!doctype html>.*? \xc2\xb7 tuneoff</title>"
    rb"|# (?>.*?\n## Provenance\r?\n).*?\ntuneoff report "
    rb'|"name","kind","status","(verdict|steps)",',
    re.DOTALL,
)


def write_report(
    *paths: StrPath,
    out: StrPath,
    metric: str | None = None,
    margin: float | None = None,
    prefer: Preference = "memory",
    force: bool = False,
    **limits: Any,
) -> Path:
    """Report on study folders, run folders, PEFT's result files, and telemetry logs or folders of them.

    The extension of `out` chooses the format: .html, .md or .csv. A file that is not one of tuneoff's
    reports is replaced only with `force`. The other arguments are those of `compare_runs`.
    """
    target = _validate_out(out, paths, force)
    if not paths:
        raise InputError("Name at least one folder of stored runs, or a telemetry log.")
    found = {path: logs_at(Path(path)) for path in paths}
    options: dict[str, Any] = {"metric": metric, "margin": margin, **limits}
    comparison = None
    if stored := [path for path, logs in found.items() if not logs]:
        comparison = compare_runs(*stored, prefer=prefer, **options)
    elif given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{_flag(given[0])} needs scored runs, and a telemetry log has none. Leave it out.")
    logs = read_logs([log for logs in found.values() for log in logs])
    named_metric = comparison.metric if comparison and metric else None
    return _write(Document(comparison and shareable(comparison), logs, named_metric), target)


def save_report(comparison: Comparison, out: StrPath, *, force: bool = False) -> Path:
    """Write the report of a comparison that is already made, as `write_report` does."""
    return _write(Document(shareable(comparison)), _validate_out(out, comparison.sources, force))


def is_foreign(path: Path) -> bool:
    """Whether a file is there that holds something, and is not one of tuneoff's reports."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        return not _OUR_REPORTS.match(file.read(_MOST_BYTES_READ))


def _validate_out(out: StrPath, sources: Sequence[StrPath], force: bool) -> Path:
    path = Path(out)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
        foreign = not force and is_foreign(path)
    except OSError as error:
        raise _unwritable(path, error) from None
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: the extension chooses the format. End the name in .html, .md or .csv.")
    if path.resolve() in {Path(source).resolve() for source in sources}:
        raise InputError(f"{path} is one of the inputs. Write the report to another file.")
    if foreign:
        raise InputError(
            f"{path} is not one of tuneoff's reports. Name another file, or replace it with --force."
        )
    return path


def _write(document: Document, path: Path) -> Path:
    text = _FORMATS[path.suffix.lower()](document)
    try:
        write_text(path, text)
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}. Choose another place.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
