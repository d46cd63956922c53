"""The candidates and baselines in rank order, and the measures shown for each, in every format."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tuneoff.compare import CandidateSummary, Comparison, Interval
from tuneoff.compare.frames import best_first, metric_titles
from tuneoff.report.text import format_count, format_duration, format_latency
from tuneoff.tasks.scoring import display_name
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
        Measure("seeds", "Seeds", str),
        Measure("training_rows", "Training rows", "{:,}".format),
        Measure("examples_seen", "Examples seen", "{:,}".format),
        Measure("lr", "Learning rate", "{:.3g}".format),
        Measure("peak_memory_bytes", "Peak memory", format_bytes),
        Measure("train_seconds", "Training time", format_duration),
        Measure("seconds_per_answer", "Answer time", format_latency),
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
    model: str | None = None
    """Its base model, in a table where those differ."""


@dataclass(frozen=True)
class Table:
    rows: tuple[Row, ...]
    measures: tuple[Measure, ...]
    metric: str | None = None
    """None where the rows have no score."""

    @property
    def shows_models(self) -> bool:
        return any(row.model for row in self.rows)


@dataclass(frozen=True)
class Listing:
    """A small table that is already text."""

    titles: tuple[str, ...]
    rows: list[tuple[str, ...]]


def table_of(rows: Sequence[Row], measures: Sequence[Measure], metric: str | None = None) -> Table:
    """A table of these rows, without the columns in which nothing was measured."""
    used = [measure for measure in measures if any(row.values[measure.key] is not None for row in rows)]
    return Table(tuple(rows), tuple(used), metric)


def ranked(comparison: Comparison) -> list[CandidateSummary]:
    """The candidates and then the baselines, each best first, and those without a score last."""
    return [row for row, _ in best_first(comparison)]


def is_baseline(row: CandidateSummary, comparison: Comparison) -> bool:
    """Whether the row is a baseline's. Among several studies, a candidate may have a baseline's name."""
    return any(row is each for each in comparison.baselines)


def pick_of(comparison: Comparison) -> CandidateSummary | None:
    return next((row for row in comparison.candidates if row.name == comparison.verdict.pick), None)


def metric_name(metric: str) -> str:
    """What tables call a metric. A scorer of the user's own goes by its function's name."""
    return display_name(metric).rpartition(":")[2]


def other_metrics(comparison: Comparison) -> list[str]:
    """The metrics that are reported beside the one that decides."""
    names = dict.fromkeys(name for row in ranked(comparison) for name in row.scores)
    return [name for name in names if name != comparison.metric]


def ranking(comparison: Comparison) -> Table:
    summaries, metrics = ranked(comparison), other_metrics(comparison)
    models_differ = len({each.model for each in summaries if each.model}) > 1
    rows = [
        Row(
            name=each.name,
            kind="baseline" if is_baseline(each, comparison) else "candidate",
            values={key: getattr(each, key) for key in MEASURES}
            | {"seeds": len(each.seeds) or None}
            | {f"scores.{name}": each.scores[name].mean if name in each.scores else None for name in metrics},
            tags=_tags(each, comparison),
            score=each.score,
            model=each.model if models_differ else None,
        )
        for each in summaries
    ]
    titles = metric_titles(comparison)
    scores = [Measure(f"scores.{name}", display_name(titles[name]), "{:.3f}".format) for name in metrics]
    dull = set(_alike(comparison))
    measures = [measure for key, measure in MEASURES.items() if key not in dull]
    return table_of(rows, scores + measures, metric_name(comparison.metric))


def fronts(comparison: Comparison) -> list[str]:
    return [
        f"Best for their {_FRONTS[cost]}: {', '.join(names)}."
        for cost, names in comparison.pareto.items()
        if names
    ]


def _alike(comparison: Comparison) -> Iterator[str]:
    """The measures that earn a column only where candidates differ in them, and do not."""
    scored = [row for row in comparison.candidates if row.score]
    if len({len(row.seeds) for row in scored}) < 2:
        yield "seeds"
    if len({(row.training_rows, row.examples_seen) for row in scored if row.training_rows}) < 2:
        yield from ("training_rows", "examples_seen")


def _tags(row: CandidateSummary, comparison: Comparison) -> tuple[str, ...]:
    verdict, baseline = comparison.verdict, is_baseline(row, comparison)
    kinds = {each.kind for each in comparison.candidates}
    tags = {
        "pick": not baseline and row.name == verdict.pick,
        "contender": not baseline and row.name in verdict.contenders,
        # Among candidates of other kinds, this explains its empty cells.
        row.kind: not baseline and row.kind != "trained" and row.kind not in row.name and len(kinds) > 1,
        "baseline": baseline,
        "unbeaten": baseline and row.name in verdict.unbeaten_baselines,
        row.status.replace("_", " "): row.status != "done",
        "over limit": row.over_limits,
        "other training data": has_other_data(row, comparison),
        "still improving": row.still_improving,
        "lr at edge": row.search and row.search.at_edge,
        "fallback": row.fallbacks,
        "retried": row.retries,
        "shared device": row.device_shared,
        "other hardware": row.unlike_hardware,
    }
    return tuple(tag for tag, applies in tags.items() if applies)


def has_other_data(row: CandidateSummary, comparison: Comparison) -> bool:
    """Whether it had as many training rows as the pick, or else an earlier candidate, but not the same."""
    rivals = (pick_of(comparison) or row, *comparison.candidates)
    first = next((each for each in rivals if each.training_rows == row.training_rows), row)
    return first.training_digest != row.training_digest
