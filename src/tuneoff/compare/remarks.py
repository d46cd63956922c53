"""The sentences after a verdict that say what it rests on, and what it leaves out."""

from collections.abc import Iterator, Sequence

from tuneoff.compare.comparison import Verdict
from tuneoff.compare.evidence import Entry
from tuneoff.compare.limits import Limits
from tuneoff.compare.standings import Standings
from tuneoff.errors import listed

_ABOUT_AS_MANY = 1.05


def remarks(standings: Standings, verdict: Verdict) -> Iterator[str]:
    pick = standings.named(verdict.pick)
    yield from _about_hardware(standings, verdict)
    yield from _about_training_data([pick, *(each for each in standings.ranked if each is not pick)])
    yield from _about_length([pick, *map(standings.named, verdict.contenders)])
    yield from _about_limits(standings)
    yield from left_out(standings.entries)


def excesses(standings: Standings) -> list[str]:
    ranked = standings.best_first([entry for entry in standings.entries if entry.can_be_picked])
    return [f"{each.name} ({', '.join(over)})" for each in ranked if (over := each.over(standings.limits))]


def left_out(entries: Sequence[Entry]) -> Iterator[str]:
    if failed := [entry for entry in entries if entry.ending.status != "done" and not entry.is_awaited]:
        yield f"This leaves out {names_of(failed)}, which did not finish."
    if waiting := [entry for entry in entries if entry.is_awaited]:
        yield f"This may change with {names_of(waiting)}, which did not finish yet."


def names_of(entries: Sequence[Entry]) -> str:
    return listed([entry.name for entry in entries])


def _about_hardware(standings: Standings, verdict: Verdict) -> Iterator[str]:
    """Warn where the verdict rests on costs that were measured on different hardware."""
    others = verdict.contenders if verdict.kind == "tie" else [each.name for each in verdict.cheaper]
    names = {verdict.pick, *others} if others and standings.prefer != "size" else set()
    weighed = [each for each in standings.ranked if each.name in names and each.kind == "trained"]
    if len({name for entry in weighed for name in entry.hardware}) > 1:
        yield f"Their {standings.prefer} was measured on different hardware, so the order may not hold."


def _about_training_data(entries: Sequence[Entry]) -> Iterator[str]:
    """Name those that learnt from other rows than the first did, or from more or fewer examples."""
    known = [(entry.name, entry.seen) for entry in entries if entry.seen]
    if not known:
        return
    ours = known[0][1]
    unlike = [
        (name, seen)
        for name, seen in known
        if seen.digest != ours.digest
        or max(seen.examples, ours.examples) > _ABOUT_AS_MANY * min(seen.examples, ours.examples)
    ]
    if unlike:
        other_rows = any(seen.digest != ours.digest for _, seen in unlike)
        what = "different training data" if other_rows else "different amounts of training data"
        amounts = [
            f"{name} {seen.examples:,} examples from {seen.rows:,} rows" for name, seen in known[:1] + unlike
        ]
        yield f"The candidates saw {what}: {listed(amounts)}."


def _about_length(leaders: Sequence[Entry]) -> Iterator[str]:
    if improving := [entry for entry in leaders if entry.summary.still_improving]:
        verb = "was" if len(improving) == 1 else "were"
        yield f"{names_of(improving)} {verb} still improving at the end, so longer training may change this."


def _about_limits(standings: Standings) -> Iterator[str]:
    if over := excesses(standings):
        yield f"This is among those that fit the limits, which rule out {listed(over)}."
    elif standings.limits != Limits():
        yield "Every finished candidate fits the limits."
