"""The rule that drops losers, bounds each survivor's regret, and says who should run another seed.

A candidate's regret is how far its true score lies below the best one's. An array's last axes are
[rounds, candidates] or [rounds, leader, candidate]. Simulations put an axis of studies before them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuneoff.compare.gaps import Gaps, gaps_by_seed
from tuneoff.compare.intervals import Floats, Ints, Sample
from tuneoff.spec.study import FIRST_SEEDS

Flags = NDArray[np.bool_]

_TWO_SEEDS = 16
"""How many times their variance two seeds count. The later rounds spend most of the error."""
_LUCK = 1.3
"""The standard errors by which the seeds still to come may move a gap, before a race is called futile."""
_LAST = np.s_[..., -1, :]
_LAST_TABLE = np.s_[..., -1, :, :]


@dataclass(frozen=True, eq=False)
class Race:
    """The rounds of a race, replayed. Each judges every pair on the seeds that the two have in common.

    So a dropped candidate stays out, unless it has later seeds all the same and they clear it.
    """

    leads: Gaps
    """Each row's lead over each column after each seed. It is positive where the row is better."""
    margin: float
    seeds: Ints
    """How many each candidate has run."""
    costs: Ints
    """Each one's rank in cost, ascending. Those that cost about the same share a rank."""
    seeded: Flags
    """Whether another seed would give other scores."""
    trained: Flags
    """Whether it can run another."""

    @classmethod
    def of(cls, samples: Sequence[Sample], margin: float, *, higher_is_better: bool = True) -> "Race":
        """The race of these candidates, the cheapest first."""
        gaps, seeded = gaps_by_seed(samples), np.array([each.seeded for each in samples])
        seeds = np.array([len(each.by_seed) for each in samples])
        return cls(
            gaps if higher_is_better else -gaps, margin, seeds, np.arange(len(samples)), seeded, seeded
        )

    # Round by round

    @cached_property
    def looks(self) -> Ints:
        """Each round's count of seeds."""
        most = int(self.seeds.max())
        return np.arange(min(FIRST_SEEDS, most), most + 1)

    @cached_property
    def tables(self) -> Gaps:
        return self.leads.after(np.minimum(self._common_seeds(0)[..., None, :, :], self.looks[:, None, None]))

    @cached_property
    def lows(self) -> Floats:
        """The low end of each lead, which drops the column if it is above zero."""
        return self._lows(self.tables)

    @cached_property
    def bounds(self) -> Floats:
        """The least high end of each lead in any round so far, but no less than the lead that is now seen."""
        return np.maximum(np.minimum.accumulate(self._highs(self.tables), axis=-3), self.tables.mean)

    @cached_property
    def alive(self) -> Flags:
        return _unbeaten(self.lows)

    @cached_property
    def regrets(self) -> Floats:
        """The most that a survivor may lead each candidate."""
        return _regrets(self.bounds, self.alive)

    @cached_property
    def is_decided(self) -> Flags:
        """Whether there is a winner, or a survivor that is good enough."""
        return np.asarray(self._good.any(axis=-1) & (self._fewest_seeds > 1))

    @cached_property
    def picks(self) -> Ints:
        """The cheapest that is good enough, or else the least regret. The best mean settles the rest."""
        decided = self.is_decided[..., None]
        # Under three seeds, a bound says more about how alike the seeds fell than about the score.
        regrets = np.where(self._fewest_seeds[..., None] < FIRST_SEEDS, 0, self.regrets)
        eligible = np.where(decided, self._good, self.alive)
        keys = np.where(eligible, np.where(decided, self.costs, regrets), math.inf)
        means = (self.tables.mean * self.alive[..., None, :]).sum(axis=-1)
        return np.asarray(
            np.where(eligible & (keys == keys.min(axis=-1, keepdims=True)), means, -math.inf).argmax(axis=-1)
        )

    # After the last round

    def needs_seed(self, max_seeds: int) -> Flags:
        """Who should run another seed. Those that lag behind catch up first."""
        is_open = ~self._is_settled & self._may_improve(max_seeds)
        waiting = (self.alive[_LAST] & is_open[..., None]) | (self.seeds < FIRST_SEEDS)
        waiting &= self.trained & (self.seeds < max_seeds)
        fewest = np.where(waiting, self.seeds, max_seeds).min(axis=-1, keepdims=True)
        return np.asarray(waiting & (self.seeds == fewest))

    def is_futile(self, max_seeds: int) -> Flags:
        """Whether the race ends before its cap because more seeds would change nothing."""
        has_room = (self.alive[_LAST] & self.trained & (self.seeds < max_seeds)).any(axis=-1)
        return np.asarray(has_room & ~self._is_settled & ~self.needs_seed(max_seeds).any(axis=-1))

    def would_decide(self, seeds: int, item_factor: float = 1.0) -> bool:
        """Whether so many seeds and times the items would give a verdict, if means and spreads held."""
        table = self.tables[-1].projected(self._common_seeds(seeds), item_factor)
        alive = _unbeaten(self._lows(table)) & self.alive[-1]
        regrets = _regrets(np.minimum(self._highs(table), self.bounds[-1]), alive)
        return bool((alive & (regrets <= self.margin)).any())

    def items_weigh_most(self, seeds: int) -> bool:
        """Whether, with so many seeds, the bound on the pick's regret would owe more to the test items."""
        pick = self.picks[-1]
        rival = np.where(self.alive[-1], self.bounds[-1, :, pick], -math.inf).argmax()
        by_items, by_seeds = self.tables[-1].projected(self._common_seeds(seeds)).squared_half_widths()
        return bool(by_items[rival, pick] >= by_seeds[rival, pick])

    @cached_property
    def _cost_of_pick(self) -> Floats:
        """Infinite while there is no verdict."""
        return np.asarray(np.where(self._good[_LAST], self.costs, math.inf).min(axis=-1, keepdims=True))

    @property
    def _is_settled(self) -> Flags:
        return np.asarray(~(self.alive[_LAST] & (self.costs < self._cost_of_pick)).any(axis=-1))

    def _may_improve(self, max_seeds: int) -> Flags:
        """Whether the seeds up to the cap could give a winner, a tie or a cheaper pick, if they fell well."""
        now, seeds, alive = self.tables[_LAST_TABLE], self._common_seeds(max_seeds), self.alive[_LAST]
        to_come = 1 - now.seeds / seeds
        luck = _LUCK * np.sqrt((now.seed_variance + now.residual_variance) * to_come)
        # A few seeds can overstate their variance many times over, so it is left out where more can come.
        at_cap = replace(now, seed_variance=now.seed_variance * (to_come == 0)).projected(seeds)
        regrets = _regrets(np.minimum(self._highs(at_cap) - luck, self.bounds[_LAST_TABLE]), alive)
        may_tie = (regrets <= self.margin) & (self.costs < self._cost_of_pick)
        may_win = ((self._lows(at_cap) + luck > 0) | ~alive[..., None, :] | self._itself).all(axis=-1)
        return np.asarray((alive & (may_tie | may_win)).any(axis=-1))

    # The parts

    @cached_property
    def _good(self) -> Flags:
        return self.alive & (self.regrets <= self.margin)

    @cached_property
    def _fewest_seeds(self) -> Any:
        return np.where(self.alive & self.seeded, self.seeds[..., None, :], math.inf).min(axis=-1)

    @cached_property
    def _itself(self) -> Flags:
        return np.eye(len(self.costs), dtype=bool)

    def _common_seeds(self, seeds: int) -> Ints:
        """The seeds that each pair would have in common, if those that can went on to so many."""
        counts = np.where(self.trained, np.maximum(self.seeds, seeds), self.seeds)
        counts = np.where(self.seeded, counts, max(seeds, self.looks[-1]))
        return np.minimum(counts[..., :, None], counts[..., None, :])

    def _lows(self, table: Gaps) -> Floats:
        return table.mean - self._half_width(table, (1,))

    def _highs(self, table: Gaps) -> Floats:
        # The cheapest is picked if it is good enough, and a dearer one only as the luckiest of several.
        count = len(self.costs)
        return table.mean + self._half_width(table, (*range(1, count), max(count - 1, 1)))

    def _half_width(self, table: Gaps, claims: tuple[int, ...]) -> Floats:
        by_items, by_seeds = table.squared_half_widths(claims)
        if table.seeds.min() < FIRST_SEEDS:
            unknown = (table.seeds == 1) & np.logical_or.outer(self.seeded, self.seeded)
            by_seeds = np.where(unknown, math.inf, by_seeds * np.where(table.seeds == 2, _TWO_SEEDS, 1))
        return np.where(self._itself, 0, np.sqrt(by_items + by_seeds))


def _unbeaten(lows: Floats) -> Flags:
    """Those that nobody is shown to lead. Pairs with unequal seeds can lead in a circle, which drops none."""
    unbeaten = (lows <= 0).all(axis=-2)
    return np.asarray(unbeaten | ~unbeaten.any(axis=-1, keepdims=True))


def _regrets(bounds: Floats, alive: Flags) -> Floats:
    return np.asarray(np.where(alive[..., :, None], bounds, 0).max(axis=-2, initial=0))
