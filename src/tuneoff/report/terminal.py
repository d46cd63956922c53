"""A Comparison for the terminal: the verdict, the table, then what to bear in mind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.compare.comparison import Cost
from tuneoff.report.text import format_count, format_duration, one_line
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
# On a narrow terminal these go, in this order, before a name of ordinary length is broken.
_DISPENSABLE = ("params", "forgetting", "rate", "saved", "train")
_LONGEST_UNBROKEN_NAME = 64
_FRONTS: dict[Cost, str] = {
    "peak_memory_bytes": "memory",
    "checkpoint_bytes": "saved size",
    "train_seconds": "training time",
}
_ROWS_ON_A_SCREEN = 20
_JOBS = {"train": "trained", "generate": "generated"}


def render_comparison(comparison: Comparison) -> Group:
    verdict = Text(one_line(comparison.verdict.text), "bold")
    paragraphs = [[Text(one_line(note), "dim") for note in _notes(comparison)]]
    if len(comparison.candidates) > _ROWS_ON_A_SCREEN:
        # Nobody finds the fronts by eye in so long a table, and the verdict has scrolled away.
        paragraphs = [[Text(one_line(front)) for front in _fronts(comparison)], *paragraphs, [verdict]]
    below = [line for paragraph in paragraphs if paragraph for line in (Text(), *paragraph)]
    return Group(verdict, Text(), _Ranking(comparison), *below)


@dataclass(frozen=True)
class _Ranking:
    """The table, laid out once the width of the terminal is known."""

    comparison: Comparison

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        comparison = self.comparison
        rows = _rows(comparison)
        columns = _columns(comparison, rows)
        dropped = []
        for title in _DISPENSABLE:
            if title in columns and _width(columns) > options.max_width:
                dropped.append(title)
                del columns[title]
        titles, *cells = zip(*columns.values(), strict=True)
        table = plain_table(titles, cells)
        for column in table.columns[1:]:
            column.no_wrap = True
        for row, line in zip(rows, table.rows, strict=True):
            picked = row.name == comparison.verdict.pick
            line.style = "dim" if row is comparison.baseline else "bold" if picked else ""
        yield table
        if dropped:
            yield Text(f"No room for {', '.join(dropped)}. Widen the terminal, or use --json.", "dim")


def _rows(comparison: Comparison) -> list[CandidateSummary]:
    sign = -1 if comparison.higher_is_better else 1
    ranked = sorted(
        comparison.candidates, key=lambda row: (not row.score, sign * row.score.mean if row.score else 0)
    )
    return ranked + ([comparison.baseline] if comparison.baseline else [])


def _columns(comparison: Comparison, rows: list[CandidateSummary]) -> dict[str, list[str]]:
    """Each column's cells, under its title. One in which nothing was measured is left out."""
    columns = {
        "name": ["candidate", *(row.name + "*" * bool(row.fallbacks or row.device_shared) for row in rows)],
        "score": [comparison.metric.rpartition(":")[2], *(_score_cells(row)[0] for row in rows)],
        "interval": ["95% interval", *(_score_cells(row)[1] for row in rows)],
    }
    for title, (measure, show) in _COLUMNS.items():
        values = [getattr(row, measure) for row in rows]
        if any(value is not None for value in values):
            columns[title] = [title, *(_NOT_MEASURED if value is None else show(value) for value in values)]
    return columns


def _width(columns: dict[str, list[str]]) -> int:
    widths = [max(cell_len(one_line(cell)) for cell in cells) for cells in columns.values()]
    return sum(min(width, _LONGEST_UNBROKEN_NAME) for width in widths) + 2 * (len(widths) - 1)


def _fronts(comparison: Comparison) -> Iterator[str]:
    for cost, names in comparison.pareto.items():
        if names:
            yield f"Best for their {_FRONTS[cost]}: {', '.join(names)}."


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> Table:
    """Every cell is text, never markup. Columns align right, except those numbered in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, title in enumerate(titles):
        table.add_column(
            Text(one_line(title)), justify="left" if number in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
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
            yield f"{row.name}: {' '.join(row.cause.split())}"
        for reason in dict.fromkeys(row.fallbacks.values()):
            jobs = " and ".join(_JOBS.get(job, job) for job, why in row.fallbacks.items() if why == reason)
            yield f"* {row.name} {jobs} on the slower reference path: {reason}."
        shares = {"held no answer": row.unparsed, "were cut off by the length limit": row.cut_off}
        for fate, share in shares.items():
            if share and share >= _NOTABLE_SHARE and row is not comparison.baseline:
                yield f"{row.name}: {share:.0%} of the outputs {fate}."
    yield from (" ".join(warning.splitlines()) for warning in comparison.warnings)
