"""The candidates in rank order, and the measures shown for each, in every format."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tuneoff.compare import CandidateSummary, Comparison, Interval
from tuneoff.report.text import format_count, format_duration
from tuneoff.telemetry.console import format_bytes, format_rate

NOT_MEASURED = "-"
_FRONTS = {"peak_memory_bytes": "memory", "checkpoint_bytes": "saved size", "train_seconds": "training time"}


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    spell: Callable[[Any], str]

    def text(self, value: float | None) -> str:
        if value is None:
            return NOT_MEASURED
        return self.spell(value) if math.isfinite(value) else str(value)


MEASURES = {
    measure.key: measure
    for measure in (
        Measure("lr", "Learning rate", "{:.3g}".format),
        Measure("peak_memory_bytes", "Peak memory", format_bytes),
        Measure("train_seconds", "Training time", format_duration),
        Measure("checkpoint_bytes", "Saved size", format_bytes),
        Measure("trainable_parameters", "Trained parameters", format_count),
        Measure("forgetting", "Forgetting", "{:+.3f}".format),
        Measure("tokens_per_second", "Tokens/s", format_rate),
    )
}


@dataclass(frozen=True)
class Row:
    name: str
    kind: Literal["candidate", "baseline", "log"]
    values: Mapping[str, float | None]
    tags: tuple[str, ...] = ()
    score: Interval | None = None


@dataclass(frozen=True)
class Table:
    rows: tuple[Row, ...]
    measures: tuple[Measure, ...]
    metric: str | None = None
    """None where the rows have no score."""


def table_of(rows: Sequence[Row], measures: Sequence[Measure], metric: str | None = None) -> Table:
    """A table of these rows, without the columns in which nothing was measured."""
    used = [measure for measure in measures if any(row.values[measure.key] is not None for row in rows)]
    return Table(tuple(rows), tuple(used), metric)


def ranked(comparison: Comparison) -> list[CandidateSummary]:
    """The candidates, best first, then those without a score, then the untrained model."""
    sign = -1 if comparison.higher_is_better else 1
    candidates = sorted(
        comparison.candidates, key=lambda row: (not row.score, sign * row.score.mean if row.score else 0)
    )
    return candidates + ([comparison.baseline] if comparison.baseline else [])


def metric_name(comparison: Comparison) -> str:
    """The metric's short name, which for a scorer of the user's own is its function's."""
    return comparison.metric.rpartition(":")[2]


def ranking(comparison: Comparison) -> Table:
    rows = [
        Row(
            name=summary.name,
            kind="baseline" if summary is comparison.baseline else "candidate",
            values={key: getattr(summary, key) for key in MEASURES},
            tags=_tags(summary, comparison),
            score=summary.score,
        )
        for summary in ranked(comparison)
    ]
    return table_of(rows, list(MEASURES.values()), metric_name(comparison))


def fronts(comparison: Comparison) -> list[str]:
    return [
        f"Best for their {_FRONTS[cost]}: {', '.join(names)}."
        for cost, names in comparison.pareto.items()
        if names
    ]


def _tags(summary: CandidateSummary, comparison: Comparison) -> tuple[str, ...]:
    tags = {
        "pick": summary.name == comparison.verdict.pick and summary is not comparison.baseline,
        "contender": summary.name in comparison.verdict.contenders and summary is not comparison.baseline,
        summary.status.replace("_", " "): summary.status != "done",
        "over limit": summary.over_limits,
        "lr at edge": summary.search and summary.search.at_edge,
        "fallback": summary.fallbacks,
        "retried": summary.retries,
        "shared device": summary.device_shared,
        "other hardware": summary.unlike_hardware,
    }
    return tuple(tag for tag, applies in tags.items() if applies)
