"""Stacked bars: where the time went, and what became of answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from tuneoff.report.answers import OUTCOMES, Answers, are_graded
from tuneoff.report.text import format_duration
from tuneoff.report.traces import Subject

_COLOURS = 7
# Blue for right and vermilion for wrong stay apart for every common kind of colour blindness.
_OUTCOME_SLOTS = {"right": 0, "partly right": 4, "wrong": 5, "unparsed": 6, "cut off": 7, "scored": 0}


@dataclass(frozen=True)
class Segment:
    label: str
    slot: int
    """Which of the page's colours it has."""
    percent: float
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


def time_bars(subjects: Sequence[Subject]) -> Bars | None:
    """Bars of each phase's median time over seeds. When colours run out, the shortest join "other"."""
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


def outcome_bars(everyone: Sequence[Answers], *, higher_is_better: bool) -> Bars | None:
    """Bars of each outcome's share of all seeds' answers."""
    graded = are_graded(everyone, higher_is_better=higher_is_better)
    bars = []
    for answers in everyone:
        outcomes = answers.outcomes(graded=graded)
        shares = {outcome: float((outcomes == place).mean()) for place, outcome in enumerate(OUTCOMES)}
        lost = [
            f"{format_share(shares[outcome])} {outcome}"
            for outcome in ("unparsed", "cut off")
            if shares[outcome]
        ]
        bars.append(Bar(answers.name, _stacked(shares, _OUTCOME_SLOTS, 1, format_share), ", ".join(lost)))
    found = _with_legend(bars, _OUTCOME_SLOTS)
    return found if found.legend.keys() - {"scored"} else None


def format_share(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.095 else f"{share:.1%}" if 0.99 < share < 1 else f"{share:.0%}"


def _stacked(
    parts: Mapping[str, float], slots: Mapping[str, int], full: float, spell: Callable[[float], str]
) -> tuple[Segment, ...]:
    return tuple(
        Segment(label, slots[label], 100 * value / full, spell(value))
        for label, value in parts.items()
        if value
    )


def _with_legend(bars: Sequence[Bar], slots: Mapping[str, int]) -> Bars:
    used = {segment.label for bar in bars for segment in bar.segments}
    return Bars({label: slot for label, slot in slots.items() if label in used}, tuple(bars))
