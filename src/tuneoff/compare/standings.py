"""Which candidates are in the race, and in what order of cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from tuneoff.compare.comparison import COSTS, Preference
from tuneoff.compare.decision import Round, rounds_of
from tuneoff.compare.evidence import Entry
from tuneoff.compare.limits import Limits
from tuneoff.compare.race import Race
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

    def named(self, name: str | None) -> Entry:
        return next(each for each in self.ranked if each.name == name)

    def best_first(self, entries: Sequence[Entry]) -> list[Entry]:
        sign = -1 if self.higher_is_better else 1
        return sorted(entries, key=lambda each: sign * each.sample.mean if each.sample else math.inf)

    @cached_property
    def race(self) -> Race | None:
        """None where nobody can be picked, or the candidates met different test items."""
        if not self.ranked or not all(self.ranked[0].pairs(each) for each in self.ranked):
            return None
        samples = [each.sample for each in self.by_cost if each.sample]
        return replace(
            Race.of(samples, self.margin, higher_is_better=self.higher_is_better),
            costs=np.array([self._cost_ranks[each] for each in self.by_cost]),
            trained=np.array([each.kind == "trained" for each in self.by_cost]),
        )

    @cached_property
    def rounds(self) -> tuple[Round, ...]:
        return rounds_of(self.race, [each.name for each in self.by_cost]) if self.race else ()

    def against_untrained(self, baselines: Sequence[Entry]) -> "Standings | None":
        """A lone candidate's race with the best untrained model, which it must beat outright."""
        if len(self.ranked) != 1:
            return None
        untrained = [each for each in baselines if each.kind == "untrained" and self.ranked[0].pairs(each)]
        entries = [*self.best_first(untrained)[:1], *self.ranked]
        return Standings(entries, 0, self.higher_is_better) if untrained else None

    def shortfall(self, entry: Entry, behind: Entry) -> float:
        """The most that one candidate may be below another."""
        assert self.race
        return float(self.race.bounds[-1, self.by_cost.index(behind), self.by_cost.index(entry)])

    @cached_property
    def by_cost(self) -> list[Entry]:
        """The cheapest first. At equal cost in the study's order, which no noise can change."""
        return sorted(
            (each for each in self.entries if each in self._cost_ranks), key=self._cost_ranks.__getitem__
        )

    @cached_property
    def _cost_ranks(self) -> dict[Entry, int]:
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
