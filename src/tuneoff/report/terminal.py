"""A Comparison for the terminal: the verdict, the table, then what to bear in mind."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.report.caveats import caveats_of
from tuneoff.report.table import MEASURES, NOT_MEASURED, fronts, metric_name, ranked
from tuneoff.report.text import one_line

_COLUMNS = {
    "lr": "lr",
    "train": "train_seconds",
    "memory": "peak_memory_bytes",
    "saved": "checkpoint_bytes",
    "params": "trainable_parameters",
    "forgetting": "forgetting",
}
# On a narrow terminal these go, in this order, before a name of ordinary length is broken.
_DISPENSABLE = ("params", "forgetting", "lr", "saved", "train")
_LONGEST_UNBROKEN_NAME = 64
_ROWS_ON_A_SCREEN = 20


def render_comparison(comparison: Comparison) -> Group:
    verdict = Text(one_line(comparison.verdict.text), "bold")
    paragraphs = [[Text(one_line(note), "dim") for note in _notes(comparison)]]
    if len(comparison.candidates) > _ROWS_ON_A_SCREEN:
        # Nobody finds the fronts by eye in so long a table, and the verdict has scrolled away.
        paragraphs = [[Text(one_line(front)) for front in fronts(comparison)], *paragraphs, [verdict]]
    below = [line for paragraph in paragraphs if paragraph for line in (Text(), *paragraph)]
    return Group(verdict, Text(), _Ranking(comparison), *below)


@dataclass(frozen=True)
class _Ranking:
    """The table, laid out once the width of the terminal is known."""

    comparison: Comparison

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        comparison = self.comparison
        rows = ranked(comparison)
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


def _columns(comparison: Comparison, rows: list[CandidateSummary]) -> dict[str, list[str]]:
    """Each column's cells, under its title. One in which nothing was measured is left out."""
    columns = {
        "name": ["candidate", *map(_marked_name, rows)],
        "score": [metric_name(comparison), *(_score_cells(row)[0] for row in rows)],
        "interval": ["95% interval", *(_score_cells(row)[1] for row in rows)],
    }
    for title, key in _COLUMNS.items():
        values = [getattr(row, key) for row in rows]
        if any(value is not None for value in values):
            columns[title] = [title, *map(MEASURES[key].text, values)]
    return columns


def _width(columns: dict[str, list[str]]) -> int:
    widths = [max(cell_len(one_line(cell)) for cell in cells) for cells in columns.values()]
    return sum(min(width, _LONGEST_UNBROKEN_NAME) for width in widths) + 2 * (len(widths) - 1)


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> Table:
    """A table whose cells are text, never markup. Columns align right, except those numbered in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, title in enumerate(titles):
        table.add_column(
            Text(one_line(title)), justify="left" if number in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    return table


def _marked_name(row: CandidateSummary) -> str:
    """The name, with a star for costs that do not compare with the others'."""
    return row.name + "*" * bool(row.fallbacks or row.device_shared or row.unlike_hardware)


def _score_cells(row: CandidateSummary) -> tuple[str, str]:
    mean = f"{row.score.mean:.3f}" if row.score else NOT_MEASURED
    if row.status != "done" or row.score is None:
        return mean, row.status.replace("_", " ")
    return mean, f"{row.score.low:.3f} to {row.score.high:.3f}"


def _notes(comparison: Comparison) -> Iterator[str]:
    if not comparison.higher_is_better:
        yield f"Lower {comparison.metric} is better."
    for caveat in caveats_of(comparison):
        yield "* " * (caveat.kind == "fallback") + caveat.text
