"""Which candidates are in the race, and in what order of cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from tuneoff.compare.comparison import COSTS, Preference
from tuneoff.compare.evidence import Entry
from tuneoff.compare.limits import Limits
from tuneoff.compare.race import Race, Runner, leads_of
from tuneoff.spec.study import FIRST_SEEDS

_REAL_DIFFERENCE: dict[Preference, float] = {"memory": 1.05, "size": 1.05, "time": 1.1}
"""The ratio up to which two costs count as equal."""


@dataclass(frozen=True)
class Standings:
    entries: Sequence[Entry]
    margin: float
    higher_is_better: bool
    prefer: Preference = "memory"
    limits: Limits = Limits()  # noqa: RUF009 (frozen)

    @cached_property
    def ranked(self) -> list[Entry]:
        """Those that can be picked and fit the limits, best mean first."""
        return self.best_first(
            [each for each in self.entries if each.can_be_picked and not each.over(self.limits)]
        )

    def best_first(self, entries: Sequence[Entry]) -> list[Entry]:
        sign = -1 if self.higher_is_better else 1
        return sorted(entries, key=lambda each: sign * each.sample.mean if each.sample else math.inf)

    @cached_property
    def race(self) -> Race | None:
        """None where nobody can be picked, or the candidates met different test items."""
        if not self.ranked or not all(self.ranked[0].pairs(each) for each in self.ranked):
            return None
        # At equal cost in the study's order, which neither scores nor a measurement's noise can change.
        entries = sorted(
            (each for each in self.entries if each in self.cost_ranks), key=self.cost_ranks.__getitem__
        )
        samples = [each.sample for each in entries if each.sample]
        runners = [
            Runner(
                each.name, len(sample.by_seed), self.cost_ranks[each], sample.seeded, each.kind == "trained"
            )
            for each, sample in zip(entries, samples, strict=True)
        ]
        return Race(runners, leads_of(samples, self.higher_is_better), self.margin)

    @cached_property
    def cost_ranks(self) -> dict[Entry, int]:
        """Each one's rank in cost. A rank holds all that are within measurement noise of its cheapest."""
        ranks: dict[Entry, int] = {}
        rank, ceiling = 0, -math.inf
        for entry in sorted(self.ranked, key=self.cost):
            if (cost := self.cost(entry)) > ceiling:
                rank, ceiling = rank + 1, cost * _REAL_DIFFERENCE[self.prefer]
            ranks[entry] = rank
        return ranks

    def cost(self, entry: Entry) -> float:
        """Its median cost over the first round, so later seeds reorder nobody. Infinite if unmeasured."""
        if entry.kind != "trained":
            return 0
        costs = [getattr(run.result, COSTS[self.prefer]) for run in entry.finished[:FIRST_SEEDS]]
        return float(median([cost for cost in costs if cost is not None] or [math.inf]))

    def is_cheaper(self, entry: Entry, other: Entry) -> bool:
        """Whether one costs less than another by a real difference."""
        if entry.kind != "trained":
            return other.kind == "trained"
        return self.cost(entry) * _REAL_DIFFERENCE[self.prefer] < self.cost(other) < math.inf
