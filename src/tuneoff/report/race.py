"""The race, round by round: who was dropped after which seed, and how the bound closed."""

import math

from tuneoff.compare import Comparison, Round
from tuneoff.errors import listed
from tuneoff.report.charts import Chart, Level, Series
from tuneoff.report.table import NOT_MEASURED, Listing, ranked

EXPLANATION = (
    "A candidate is dropped once another is shown to lead it. A bound is the most that a survivor may be "
    "worse than the best. There is a verdict when one is left, or when the pick's bound is within the margin."
)
_MOST_NAMES = 20


def rounds(comparison: Comparison) -> Listing | None:
    """One row for each round. None where no rivals ran several seeds, and so there was no race."""
    race = comparison.race
    if not race or race[-1].seeds < 2 or len(race[0].regrets) + len(race[0].dropped) < 2:
        return None
    rows: list[tuple[str, ...]] = []
    for each in race:
        bound = _bound(each, each.pick, comparison)
        behind: dict[str, list[str]] = {}
        for name, leader in each.dropped.items():
            behind.setdefault(leader, []).append(name)
        dropped = [f"{listed(names, _MOST_NAMES)} (behind {leader})" for leader, names in behind.items()]
        shown = NOT_MEASURED if bound is None else f"{bound:.3f}"
        left = str(len(each.regrets))
        rows.append((str(each.seeds), shown, left, "; ".join(dropped) or NOT_MEASURED, each.pick, each.kind))
    return Listing(("Seeds", "Bound", "Left", "Dropped", "Pick", "Verdict"), rows)


def bounds(comparison: Comparison) -> list[Chart]:
    """The chart of each survivor's bound over the rounds, if there were several."""
    series = []
    for who, row in enumerate(ranked(comparison)[: len(comparison.candidates)]):
        known = {each.seeds: _bound(each, row.name, comparison) for each in comparison.race}
        if line := {seeds: round(bound, 5) for seeds, bound in known.items() if bound is not None}:
            series.append(Series(who, list(line), list(line.values())))
    if not any(len(each.x) > 1 for each in series):
        return []
    margin = Level(f"margin {comparison.margin:g}", comparison.margin)
    return [Chart("The race", "Seeds", "Bound", series, from_zero=True, whole_x=True, levels=[margin])]


def dropped_after(comparison: Comparison) -> dict[str, int]:
    """For each candidate that is out of the race, how many seeds it had run when it left."""
    race = comparison.race
    return {name: each.seeds for each in race for name in each.dropped if name not in race[-1].regrets}


def _bound(round_: Round, name: str, comparison: Comparison) -> float | None:
    if not math.isfinite(bound := round_.regrets.get(name, math.inf)):
        return None
    return min(bound, 1.0) if all(each.bounded for each in comparison.samples.values()) else bound
