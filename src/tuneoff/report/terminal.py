"""A Comparison for the terminal: the verdict, the table, then what to bear in mind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.report.text import format_count, format_duration, printable
from tuneoff.telemetry.console import format_bytes

_NOT_MEASURED = "-"
_NOTABLE_SHARE = 0.05
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "rate": ("lr", "{:g}".format),
    "train": ("train_seconds", format_duration),
    "memory": ("peak_memory_bytes", format_bytes),
    "saved": ("checkpoint_bytes", format_bytes),
    "params": ("trainable_parameters", format_count),
    "forgetting": ("forgetting", "{:+.3f}".format),
}
_JOBS = {"train": "trained", "generate": "generated"}


def render_comparison(comparison: Comparison) -> Group:
    verdict = Text(printable(comparison.verdict.text), "bold")
    notes = [Text(printable(note), "dim") for note in _notes(comparison)]
    return Group(verdict, Text(), _table(comparison), *([Text(), *notes] if notes else []))


def _rows(comparison: Comparison) -> list[CandidateSummary]:
    sign = -1 if comparison.higher_is_better else 1
    ranked = sorted(
        comparison.candidates, key=lambda row: (not row.score, sign * row.score.mean if row.score else 0)
    )
    return ranked + ([comparison.baseline] if comparison.baseline else [])


def _table(comparison: Comparison) -> Table:
    rows = _rows(comparison)
    columns = {
        title: (measure, show)
        for title, (measure, show) in _COLUMNS.items()
        if any(getattr(row, measure) is not None for row in rows)
    }
    cells = [
        [
            row.name + "*" * bool(row.fallbacks or row.device_shared),
            *_score_cells(row),
            *(
                _NOT_MEASURED if (value := getattr(row, measure)) is None else show(value)
                for measure, show in columns.values()
            ),
        ]
        for row in rows
    ]
    table = plain_table(["candidate", comparison.metric.rpartition(":")[2], "95% interval", *columns], cells)
    for row, line in zip(rows, table.rows, strict=True):
        line.style = (
            "dim" if row is comparison.baseline else "bold" if row.name == comparison.verdict.pick else ""
        )
    return table


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> Table:
    """Every cell is text, never markup. Columns align right, except those numbered in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, title in enumerate(titles):
        table.add_column(
            Text(printable(title)), justify="left" if number in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _score_cells(row: CandidateSummary) -> tuple[str, str]:
    mean = f"{row.score.mean:.3f}" if row.score else _NOT_MEASURED
    if row.status != "done" or row.score is None:
        return mean, row.status.replace("_", " ")
    return mean, f"{row.score.low:.3f} to {row.score.high:.3f}"


def _notes(comparison: Comparison) -> Iterator[str]:
    if not comparison.higher_is_better:
        yield f"Lower {comparison.metric} is better."
    for row in _rows(comparison):
        if row.cause:
            yield f"{row.name}: {row.cause}"
        for reason in dict.fromkeys(row.fallbacks.values()):
            jobs = " and ".join(_JOBS.get(job, job) for job, why in row.fallbacks.items() if why == reason)
            yield f"* {row.name} {jobs} on the slower reference path: {reason}."
        shares = {"held no answer": row.unparsed, "were cut off by the length limit": row.cut_off}
        for fate, share in shares.items():
            if share and share >= _NOTABLE_SHARE and row is not comparison.baseline:
                yield f"{row.name}: {share:.0%} of the outputs {fate}."
    yield from comparison.warnings
