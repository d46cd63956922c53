"""The points of the page's charts, in the units shown. `assets/charts.js` draws them.

`who` is a place in `Document.subjects`.
"""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from statistics import fmean, median

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.compare.pareto import pareto_front
from tuneoff.report.table import MEASURES, is_baseline, metric_name, ranked
from tuneoff.report.text import one_line
from tuneoff.report.traces import Subject

_MOST_POINTS_A_CURVE = 160
_MOST_POINTS_A_CHART = 4000
_MOST_CURVE_CHARTS = 14
_MOST_CANDIDATES_AS_LEVELS = 4
_COSTS = (
    *("peak_memory_bytes", "train_seconds", "seconds_per_answer"),
    *("checkpoint_bytes", "forgetting", "trainable_parameters"),
)
_CURVES = {
    "loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_score": "Validation score",
    "peak_memory_bytes": "Peak memory",
    "mean_memory_bytes": "Mean reserved memory",
    "tokens_per_second": "Tokens a second",
}
_CURVES_OF_LOGS = {"step_seconds": "Time a step", "lr": "Learning rate", "mfu": "MFU"}
# On an axis that fitted them closely, a steady cost's jitter would look like a change.
_FROM_ZERO = ("_bytes", "_seconds", "_per_second", "mfu", "lr")
_UNITS = {
    "_bytes": (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)),
    "_seconds": (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)),
    "seconds_per_answer": (("s", 1), ("ms", 1e-3)),
}


@dataclass(frozen=True)
class Series:
    who: int
    x: list[float]
    y: list[float | None]
    """None where the run had diverged."""
    low: list[float | None] | None = None
    high: list[float | None] | None = None
    note: str | None = None
    """A single point's x, as people read it."""
    chosen: float | None = None
    """The learning rate that its search chose."""


@dataclass(frozen=True)
class Level:
    """A named line across a chart."""

    name: str
    y: float


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    from_zero: bool = False
    whole_x: bool = False
    """Whether x is a small count, with a tick at whole numbers only."""
    paths: list[list[int]] | None = None
    """The indices in `series` to join by lines, where each series is one point: a Pareto front, or
    candidates that differ only in x."""
    levels: list[Level] = field(default_factory=list)


def tradeoffs(comparison: Comparison) -> Iterator[Chart]:
    sign = 1 if comparison.higher_is_better else -1
    for cost in _COSTS:
        points = {
            who: (row, row.score.mean, spent)
            for who, row in finished(comparison)
            if row.score and (spent := getattr(row, cost)) is not None and math.isfinite(spent)
        }
        if len(points) < 2:
            continue
        measure, costs = MEASURES[cost], [spent for _, _, spent in points.values()]
        unit, size = _unit(cost, costs)
        front = pareto_front({row.name: (sign * mean, spent) for row, mean, spent in points.values()})
        names = [row.name for row, _, _ in points.values()]
        yield Chart(
            title=measure.title,
            x_title=measure.title + unit,
            y_title=metric_name(comparison.metric),
            series=[
                scored(who, row, spent / size, measure.text(spent)) for who, (row, _, spent) in points.items()
            ],
            log_x=cost != "forgetting" and _spans_decades(costs),
            paths=[[names.index(name) for name in front]],
            levels=levels(comparison, points.keys()),
        )


def learning_rates(comparison: Comparison, subjects: Sequence[Subject]) -> Iterator[Chart]:
    """One chart for each step at which searches measured, since different steps do not compare."""
    searches = {who: row.search for who, row in enumerate(ranked(comparison)) if row.search}
    steps = sorted({trial.step for search in searches.values() for trial in search.trials})
    for key in ("validation_loss", "validation_score"):
        for step in steps:
            series = []
            for who, search in searches.items():
                found = {each.lr: _rounded(getattr(each, key)) for each in search.trials if each.step == step}
                diverged = all(each.validation_loss is None for each in search.trials if each.step == step)
                if any(value is not None for value in found.values()) or (
                    found and diverged and key == "validation_loss"
                ):
                    tried = sorted(found)
                    series.append(Series(who, tried, [found[lr] for lr in tried], chosen=search.lr))
            if series:
                title = f"{_CURVES[key]} after {step:,} steps"
                log_y = key == "validation_loss" and _spans_decades([y for each in series for y in each.y])
                yield Chart(title, "Learning rate", _CURVES[key], series, log_x=True, log_y=log_y)
    yield from _scores_by_lr(comparison, subjects, searched=bool(steps))


def curves(subjects: Sequence[Subject], *, every_key: bool) -> list[Chart]:
    """One chart for each usual measure over the steps. `every_key` adds whatever else the logs hold."""
    titles = dict(_CURVES)
    if every_key:
        keys = (key for subject in subjects for trace in subject.traces for key in trace.curves)
        titles |= _CURVES_OF_LOGS
        titles |= {key: key for key in keys if key not in titles}
    most = max(min(_MOST_POINTS_A_CURVE, _MOST_POINTS_A_CHART // max(len(subjects), 1)), 20)
    charts = []
    for key, title in titles.items():
        runs = {
            who: found
            for who, subject in enumerate(subjects)
            if (found := [trace.curves[key] for trace in subject.traces if key in trace.curves])
        }
        values = [v for found in runs.values() for run in found for v in run.values() if math.isfinite(v)]
        if values:
            unit, size = _unit(key, values)
            series = [_curve(who, found, size, most, peaks="peak" in key) for who, found in runs.items()]
            log_y = key.endswith("loss") and _spans_decades(values)
            charts.append(
                Chart(title + unit, "Step", "", series, log_y=log_y, from_zero=key.endswith(_FROM_ZERO))
            )
    return charts[:_MOST_CURVE_CHARTS]


def _scores_by_lr(comparison: Comparison, subjects: Sequence[Subject], *, searched: bool) -> Iterator[Chart]:
    """Test score against learning rate, if there was no search or candidates differ in nothing else."""
    points = sorted((row.lr, who, row) for who, row in finished(comparison) if row.lr and row.lr > 0)
    families: dict[str, list[int]] = {}
    for place, (_, who, _) in enumerate(points):
        if recipe := subjects[who].traces[0].recipe:
            families.setdefault(recipe, []).append(place)
    paths = [family for family in families.values() if points[family[0]][0] != points[family[-1]][0]]
    if paths or (not searched and len({lr for lr, _, _ in points}) > 1):
        series = [scored(who, row, lr, f"{lr:.3g}") for lr, who, row in points]
        metric, lines = metric_name(comparison.metric), levels(comparison, {who for _, who, _ in points})
        yield Chart("Test score", "Learning rate", metric, series, log_x=True, paths=paths, levels=lines)


def _curve(who: int, runs: list[dict[int, float]], size: float, most: int, *, peaks: bool) -> Series:
    """The mean and range over seeds. A long curve is averaged in equal stretches, but keeps its peaks."""
    steps = sorted({step for run in runs for step in run})
    stride = math.ceil(len(steps) / most)
    stretches = [steps[start : start + stride] for start in range(0, len(steps), stride)]
    columns = []
    for stretch in stretches:
        seeds = [found for run in runs if (found := [run[step] / size for step in stretch if step in run])]
        finite = all(abs(value) < 1e100 for seed in seeds for value in seed)
        columns.append([max(seed) if peaks else fmean(seed) for seed in seeds] if finite else [math.nan])
    mean, low, high = ([_rounded(of(column)) for column in columns] for of in (fmean, min, max))
    x = [float(stretch[-1]) for stretch in stretches]
    return Series(who, x, mean, low, high) if len(runs) > 1 else Series(who, x, mean)


def scored(who: int, row: CandidateSummary, x: float, note: str) -> Series:
    """A candidate's score as one point, with its interval."""
    assert row.score
    mean, low, high = ([_rounded(value)] for value in (row.score.mean, row.score.low, row.score.high))
    return Series(who, [x], mean, low, high, note)


def finished(comparison: Comparison) -> Iterator[tuple[int, CandidateSummary]]:
    """The candidates that ran to their end."""
    for who, row in enumerate(ranked(comparison)):
        if not is_baseline(row, comparison) and row.status == "done" and row.score:
            yield who, row


def levels(comparison: Comparison, drawn: Set[int]) -> list[Level]:
    """The scores of the baselines, and of the candidates that train nothing and are not `drawn` as points."""
    others = [row for who, row in finished(comparison) if row.kind != "trained" and who not in drawn]
    rows = (*others[:_MOST_CANDIDATES_AS_LEVELS], *comparison.baselines)
    return [Level(one_line(row.name), row.score.mean) for row in rows if row.score]


def _unit(key: str, values: Sequence[float]) -> tuple[str, float]:
    """The words to add to an axis's title, and what to divide its values by."""
    for suffix, units in _UNITS.items():
        if key.endswith(suffix):
            name, size = next((unit for unit in units if median(values) >= unit[1]), units[-1])
            return f" ({name})", size
    return "", 1


def _spans_decades(values: Sequence[float | None]) -> bool:
    known = [value for value in values if value is not None]
    return bool(known) and min(known) > 0 and max(known) / min(known) > 30


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None
