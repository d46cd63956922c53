"""Bars that the page draws without a script: intervals, where the time went, and what became of answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from tuneoff.report.answers import FATES, Answers, are_graded
from tuneoff.report.document import Subject
from tuneoff.report.table import Table
from tuneoff.report.text import format_duration

_COLOURS = 7
# Blue for right and vermilion for wrong stay apart for every common kind of colour blindness.
_FATE_SLOTS = {"right": 0, "partly right": 4, "wrong": 5, "unparsed": 6, "cut off": 1, "scored": 0}


@dataclass(frozen=True)
class Segment:
    label: str
    slot: int
    """Which of the page's colours it has."""
    start: float
    width: float
    """Like `start`, in percent."""
    text: str


@dataclass(frozen=True)
class Bar:
    name: str
    segments: tuple[Segment, ...]
    total: str


@dataclass(frozen=True)
class Bars:
    legend: dict[str, int]
    bars: tuple[Bar, ...]


@dataclass(frozen=True)
class Axis:
    """The scale that a table's intervals share."""

    low: float
    high: float
    ticks: tuple[float, ...]

    def percent(self, value: float) -> str:
        return f"{100 * (min(max(value, self.low), self.high) - self.low) / (self.high - self.low):.2f}%"


def score_axis(table: Table) -> Axis | None:
    scores = [row.score for row in table.rows if row.score]
    ends = [end for score in scores for end in (score.low, score.mean, score.high) if math.isfinite(end)]
    if not ends:
        return None
    span = max(ends) - min(ends) or 1
    decade = 10 ** math.floor(math.log10(span / 4))
    step = next(decade * factor for factor in (1, 2, 2.5, 5, 10) if span / (decade * factor) <= 4)
    first, last = math.floor(min(ends) / step), math.ceil(max(ends) / step)
    ticks = tuple(place * step for place in range(first, max(last, first + 1) + 1))
    return Axis(ticks[0], ticks[-1], ticks)


def time_bars(subjects: Sequence[Subject]) -> Bars | None:
    """Each phase's median over seeds. Beyond the colours at hand, the shortest phases join "other"."""
    rows = []
    for subject in subjects:
        if runs := [trace.seconds for trace in subject.traces if sum(trace.seconds.values()) > 0]:
            phases = dict.fromkeys(phase for run in runs for phase in run)
            rows.append(
                (subject.name, {phase: median(run.get(phase, 0) for run in runs) for phase in phases})
            )
    if not rows:
        return None
    totals = {phase: sum(row.get(phase, 0) for _, row in rows) for _, row in rows for phase in row}
    named = sorted(totals.keys() - {"other"}, key=lambda phase: (phase != "train", -totals[phase], phase))
    slots = {phase: slot for slot, phase in enumerate(named[:_COLOURS])} | {"other": _COLOURS}
    longest = max(sum(row.values()) for _, row in rows) or 1
    bars = []
    for name, row in rows:
        parts = {phase: row.get(phase, 0) for phase in named[:_COLOURS]}
        parts["other"] = sum(spent for phase, spent in row.items() if phase not in parts)
        total = format_duration(sum(row.values()))
        bars.append(Bar(name, _stacked(parts, slots, longest, format_duration), total))
    return _with_legend(bars, slots)


def fate_bars(everyone: Sequence[Answers], *, higher_is_better: bool) -> Bars | None:
    """Shares of all seeds' answers."""
    graded = are_graded(everyone, higher_is_better=higher_is_better)
    bars = []
    for answers in everyone:
        fates = answers.fates(graded=graded)
        shares = {fate: float((fates == place).mean()) for place, fate in enumerate(FATES)}
        lost = [f"{format_share(shares[fate])} {fate}" for fate in ("unparsed", "cut off") if shares[fate]]
        bars.append(Bar(answers.name, _stacked(shares, _FATE_SLOTS, 1, format_share), ", ".join(lost)))
    found = _with_legend(bars, _FATE_SLOTS)
    return found if found.legend.keys() - {"scored"} else None


def format_share(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.095 else f"{share:.1%}" if 0.99 < share < 1 else f"{share:.0%}"


def _stacked(
    parts: Mapping[str, float], slots: Mapping[str, int], full: float, spell: Callable[[float], str]
) -> tuple[Segment, ...]:
    segments, start = [], 0.0
    for label, value in parts.items():
        if value > 0:
            segments.append(Segment(label, slots[label], start, 100 * value / full, spell(value)))
            start += segments[-1].width
    return tuple(segments)


def _with_legend(bars: Sequence[Bar], slots: Mapping[str, int]) -> Bars:
    used = {segment.label for bar in bars for segment in bar.segments}
    return Bars({label: slot for label, slot in slots.items() if label in used}, tuple(bars))
