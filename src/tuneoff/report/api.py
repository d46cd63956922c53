"""Write a report to a file."""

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
from tuneoff.report.spreadsheet import render_csv

_FORMATS: dict[str, Callable[[Document], str]] = {
    ".html": render_page,
    ".htm": render_page,
    ".md": render_markdown,
    ".csv": render_csv,
}


def write_report(
    *paths: StrPath,
    out: StrPath,
    metric: str | None = None,
    margin: float | None = None,
    prefer: Preference = "memory",
    **limits: Any,
) -> Path:
    """Report on study folders, run folders, PEFT's result files, and telemetry logs or folders of them.

    The extension of `out` chooses the format: .html, .md or .csv. The other arguments are those of
    `compare_runs`.
    """
    target = _checked(out, paths)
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
    return _write(Document(comparison, logs, metric_was_named=metric is not None), target)


def save_report(comparison: Comparison, out: StrPath) -> Path:
    """As `write_report`, for a comparison that is already made."""
    return _write(Document(comparison), _checked(out, comparison.sources))


def _checked(out: StrPath, sources: Sequence[StrPath]) -> Path:
    path = Path(out)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    except OSError as error:
        raise _unwritable(path, error) from None
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: the extension chooses the format. End the name in .html, .md or .csv.")
    if path.resolve() in {Path(source).resolve() for source in sources}:
        raise InputError(f"{path} is one of the inputs. Write the report to another file.")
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
