"""A Comparison for the terminal: the verdict, the table, then what to bear in mind."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Table
from rich.text import Text

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.errors import listed
from tuneoff.redaction import file_name
from tuneoff.report.caveats import caveats_of
from tuneoff.report.race import dropped_after
from tuneoff.report.table import NOT_MEASURED, fronts, metric_name, ranked, ranking
from tuneoff.report.text import one_line

_TITLES = {
    "seeds": "seeds",
    "training_rows": "rows",
    "examples_seen": "examples",
    "lr": "lr",
    "train_seconds": "train",
    "seconds_per_answer": "answer",
    "peak_memory_bytes": "memory",
    "checkpoint_bytes": "saved",
    "trainable_parameters": "params",
    "forgetting": "forgetting",
}
# On a narrow terminal these go, in this order, before a name of ordinary length is broken. Further metrics
# go after them, from the right.
_DISPENSABLE = (
    *("trainable_parameters", "forgetting", "lr", "checkpoint_bytes", "seeds", "train_seconds"),
    *("examples_seen", "seconds_per_answer", "model"),
)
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
        for key in (*_DISPENSABLE, *(key for key in reversed(columns) if key.startswith("scores."))):
            if key in columns and _width(columns) > options.max_width:
                dropped.append(columns.pop(key)[0])
        titles, *cells = zip(*columns.values(), strict=True)
        count = len(comparison.candidates)
        heading = [("baselines:", *[""] * (len(titles) - 1))] * bool(comparison.baselines)
        table = plain_table(titles, [*cells[:count], *heading, *cells[count:]])
        for column in table.columns[1:]:
            column.no_wrap = True
        for row, line in zip(rows[:count], table.rows, strict=False):
            line.style = "bold" if row.name == comparison.verdict.pick else ""
        for line in table.rows[count:]:
            line.style = "dim"
        yield table
        if dropped:
            yield Text(
                one_line(f"No room for {', '.join(dropped)}. Widen the terminal, or use --json."), "dim"
            )


def _columns(comparison: Comparison, rows: list[CandidateSummary]) -> dict[str, list[str]]:
    """Each column's title, and then its cells."""
    table = ranking(comparison)
    columns = {
        "name": ["candidate", *map(_marked_name, rows)],
        "score": [metric_name(comparison.metric), *(_score_cells(row)[0] for row in rows)],
        "interval": ["95% interval", *(_score_cells(row)[1] for row in rows)],
    }
    measures = {measure.key: measure for measure in table.measures}
    titles = {key: each.title for key, each in measures.items() if key.startswith("scores.")} | _TITLES
    for key, title in titles.items():
        if key in measures:
            columns[key] = [title, *(measures[key].text(row.values[key]) for row in table.rows)]
    if table.shows_models:
        columns["model"] = ["model", *(file_name(row.model or NOT_MEASURED) for row in table.rows)]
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
        yield f"Lower {metric_name(comparison.metric)} is better."
    if len(comparison.race) > 1:
        left = dropped_after(comparison)
        for seeds in sorted(set(left.values())):
            yield f"Dropped after {seeds} seeds: {listed([name for name in left if left[name] == seeds])}."
    for caveat in caveats_of(comparison):
        yield "* " * (caveat.kind == "fallback") + caveat.text
