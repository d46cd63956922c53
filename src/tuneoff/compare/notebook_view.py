"""How a comparison shows itself in a notebook: the verdict, a short table and the warnings.

The HTML sets no colours, so it follows the notebook's theme. The full page is the report's job.
"""

from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, Any

from tuneoff.compare.frames import best_first, metric_titles
from tuneoff.compare.intervals import Interval
from tuneoff.tasks.scoring import display_name
from tuneoff.telemetry.console import format_bytes, format_seconds

if TYPE_CHECKING:
    from tuneoff.compare.comparison import CandidateSummary, Comparison

_COSTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "lr": ("Learning rate", "{:.3g}".format),
    "peak_memory_bytes": ("Peak memory", format_bytes),
    "train_seconds": ("Training time", format_seconds),
    "checkpoint_bytes": ("Saved size", format_bytes),
    "forgetting": ("Forgetting", "{:+.3f}".format),
}
_BLANK = "-"


def as_html(comparison: "Comparison") -> str:
    def line(tag: str, cells: tuple[str, ...]) -> str:
        name, *figures = map(escape, cells)
        right = "".join(f'<{tag} style="text-align:right;white-space:nowrap">{x}</{tag}>' for x in figures)
        return f'<tr><{tag} style="text-align:left">{name}</{tag}>{right}</tr>'

    titles, *rows = _table(comparison)
    body = "".join(line("td", row) for row in rows)
    notes = "".join(f"<li>{escape(note)}</li>" for note in _notes(comparison))
    # Without these classes, Jupyter would typeset whatever stands between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(comparison.verdict.text)}</strong></p>"
        f'<div style="overflow-x:auto"><table class="dataframe"><thead>{line("th", titles)}</thead>'
        f"<tbody>{body}</tbody></table></div>{notes and f'<ul>{notes}</ul>'}</div>"
    )


def as_text(comparison: "Comparison") -> str:
    table = _table(comparison)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    lines = [comparison.verdict.text, "", *rows, "", *_notes(comparison)]
    spelt = ("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines)
    return "\n".join(spelt).rstrip()


def _table(comparison: "Comparison") -> list[tuple[str, ...]]:
    """The titles and then the rows, without the costs that nothing has."""
    ranked = best_first(comparison)
    rows = [row for row, _ in ranked]
    (_, deciding), *others = metric_titles(comparison).items()
    columns = [
        ["Candidate", *(_label(row, is_baseline, comparison) for row, is_baseline in ranked)],
        [display_name(deciding), *(_mean(row.score) for row in rows)],
        ["Interval", *(_bounds(row.score) for row in rows)],
        *([display_name(title), *(_mean(row.scores.get(name)) for row in rows)] for name, title in others),
        ["Seeds", *(str(len(row.seeds) or _BLANK) for row in rows)],
    ]
    for key, (title, spell) in _COSTS.items():
        values = [getattr(row, key) for row in rows]
        if any(value is not None for value in values):
            columns.append([title, *(_BLANK if value is None else spell(value) for value in values)])
    return list(zip(*columns, strict=True))


def _label(row: "CandidateSummary", is_baseline: bool, comparison: "Comparison") -> str:
    tags = {
        "baseline": is_baseline,
        "pick": row.name == comparison.verdict.pick and not is_baseline,
        row.status.replace("_", " "): row.status != "done",
        "over limit": row.over_limits,
    }
    said = ", ".join(tag for tag, applies in tags.items() if applies)
    return f"{row.name} ({said})" if said else row.name


def _mean(score: Interval | None) -> str:
    return f"{score.mean:.3f}" if score else _BLANK


def _bounds(score: Interval | None) -> str:
    return f"{score.low:.3f} to {score.high:.3f}" if score else _BLANK


def _notes(comparison: "Comparison") -> list[str]:
    causes = [f"{row.name}: {row.cause}" for row, _ in best_first(comparison) if row.cause]
    return [*causes, *comparison.warnings]
