"""The rule that drops losers, bounds each survivor's regret, and says who should run another seed.

A candidate's regret is how far its true score lies below the best one's.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tuneoff.compare.gaps import Gaps, gaps_by_seed
from tuneoff.compare.intervals import Floats, Ints, Sample, numbered
from tuneoff.errors import InputError, suggest
from tuneoff.spec.study import FIRST_SEEDS

Kind = Literal["winner", "tie", "undecided"]
Flags = NDArray[np.bool_]

_TWO_SEEDS = 16
"""How many times their variance two seeds count. The later rounds spend most of the error."""
_LUCK = 1.3
"""The standard errors by which the seeds still to come may move a gap, before a race is called futile."""


@dataclass(frozen=True)
class Runner:
    """A candidate as the race sees it."""

    name: str
    seeds: int
    """How many it has run."""
    cost: int
    """Its rank in cost. Those that cost about the same share one."""
    seeded: bool = True
    """Whether another seed would give other scores."""
    trained: bool = True
    """Whether it can run another."""


@dataclass(frozen=True)
class Round:
    """How the race stood after so many seeds."""

    seeds: int
    kind: Kind
    pick: str
    regrets: dict[str, float]
    """For each survivor, the most that it may be below the best."""
    dropped: dict[str, str]
    """Those that left in this round, each with the rival that leads it most clearly."""


@dataclass(frozen=True)
class Decision:
    kind: Kind
    pick: str
    regret: float
    """The most that the pick may be below the best. Infinite while a survivor has a single seed."""
    needs_seed: tuple[str, ...]
    """Those that should run another seed. Empty when the race is over."""
    rounds: tuple[Round, ...]
    futile: bool = False
    """Whether the race ends before its cap because more seeds would change nothing."""


def decide(
    scores: Mapping[str, ArrayLike],
    margin: float = 0.03,
    max_seeds: int = 10,
    groups: ArrayLike | None = None,
    *,
    higher_is_better: bool = True,
    unseeded: Collection[str] = (),
) -> Decision:
    """Judge a race from its candidates' scores, each shaped [seeds, items], the cheapest candidate first.

    Args:
        margin: a difference that does not matter, in the scores' units.
        max_seeds: the most seeds that a candidate may get.
        groups: a label for each item. Items that share one count as one draw.
        unseeded: the candidates that seeds do not change, which have one row each.
    """
    validate_margin(margin)
    if not isinstance(max_seeds, Integral) or max_seeds < 1:
        raise InputError(f"max_seeds: {max_seeds!r} will not do. Give a count, such as 10.")
    if not isinstance(scores, Mapping) or not scores:
        raise InputError("Give the scores of at least one candidate, by its name.")
    numbers = numbered(groups)
    samples = {name: Sample.of(each, numbers, seeded=name not in unseeded) for name, each in scores.items()}
    for name in unseeded:
        if name not in samples:
            raise InputError(f"unseeded: there is no candidate {name!r}. {suggest(name, samples)}")
        if len(samples[name].by_seed) > 1:
            raise InputError(f"unseeded: {name} should have one row of scores.")
    runners = [
        Runner(name, len(each.by_seed), cost, each.seeded, each.seeded)
        for cost, (name, each) in enumerate(samples.items())
    ]
    leads = leads_of(list(samples.values()), higher_is_better)
    return Race(runners, leads, margin).decide(max_seeds)


def validate_margin(margin: float) -> None:
    if not isinstance(margin, Real) or not 0 <= margin < math.inf:
        raise InputError(f"margin: {margin} will not do. It should be 0 or more.")


def leads_of(samples: Sequence[Sample], higher_is_better: bool) -> Gaps:
    """Each row's lead over each column after each seed. It is positive where the row is better."""
    table = gaps_by_seed(samples)
    return table if higher_is_better else -table


@dataclass(frozen=True, eq=False)
class Race:
    """The rounds of a race, replayed. Each judges every pair on the seeds that the two have in common.

    So a dropped candidate stays out, unless it has later seeds all the same and they clear it.
    """

    runners: Sequence[Runner]
    """The cheapest first."""
    leads: Gaps
    margin: float

    def decide(self, max_seeds: int) -> Decision:
        last = self.rounds[-1]
        waiting = [
            each
            for each in self.runners
            if each.trained
            and each.seeds < max_seeds
            and (each.name in last.regrets or each.seeds < FIRST_SEEDS)
        ]
        fewest = min((each.seeds for each in waiting), default=max_seeds)
        costs = {each.name: each.cost for each in self.runners}
        is_settled = last.kind != "undecided" and costs[last.pick] == min(
            map(costs.__getitem__, last.regrets)
        )
        futile = False
        if waiting and fewest >= FIRST_SEEDS:
            futile = not is_settled and not self._may_improve(max_seeds)
            waiting = [] if is_settled or futile else waiting
        needs_seed = tuple(each.name for each in waiting if each.seeds == fewest)
        return Decision(last.kind, last.pick, last.regrets[last.pick], needs_seed, self.rounds, futile)

    @cached_property
    def rounds(self) -> tuple[Round, ...]:
        names, before = [each.name for each in self.runners], [True] * len(self.runners)
        rounds = []
        for seeds, alive, regrets, rivals, means in zip(
            self._looks.tolist(),
            self._alive.tolist(),
            _regrets(self._bounds, self._alive).tolist(),
            self._lows.argmax(axis=1).tolist(),
            self._tables.mean.sum(axis=2).tolist(),
            strict=True,
        ):
            survivors = [at for at, is_in in enumerate(alive) if is_in]
            kind, pick = self._pick(survivors, regrets, means)
            dropped = {names[at]: names[by] for at, by in enumerate(rivals) if before[at] and not alive[at]}
            rounds.append(
                Round(seeds, kind, names[pick], {names[at]: regrets[at] for at in survivors}, dropped)
            )
            before = alive
        return tuple(rounds)

    @cached_property
    def latest(self) -> Gaps:
        """The leads after the last round."""
        return self._tables[-1]

    @property
    def items_weigh_most(self) -> bool:
        """Whether the bound on the pick's regret owes more to the test items than to the seeds."""
        pick = [each.name for each in self.runners].index(self.rounds[-1].pick)
        rival = int(np.where(self._alive[-1], self._bounds[-1, :, pick], -math.inf).argmax())
        by_items, by_seeds = self.latest.squared_half_widths()
        return bool(by_items[rival, pick] >= by_seeds[rival, pick])

    def shortfall(self, name: str, behind: str) -> float:
        """The most that one candidate may be below another."""
        names = [each.name for each in self.runners]
        return float(self._bounds[-1, names.index(behind), names.index(name)])

    def would_decide(self, seeds: int, item_factor: float = 1.0) -> bool:
        """Whether so many seeds and times the items would give a verdict, if means and spreads held."""
        table = self.latest.projected(self._reachable(seeds), item_factor)
        lows, highs = self._ends(table)
        alive = _alive(lows) & self._alive[-1]
        return bool((alive & (_regrets(np.minimum(highs, self._bounds[-1]), alive) <= self.margin)).any())

    def _pick(self, survivors: list[int], regrets: list[float], means: list[float]) -> tuple[Kind, int]:
        seeds = min((self.runners[at].seeds for at in survivors if self.runners[at].seeded), default=math.inf)
        if len(survivors) == 1:
            return "winner" if seeds > 1 else "undecided", survivors[0]
        if good := [at for at in survivors if regrets[at] <= self.margin]:
            return "tie", min(good, key=lambda at: (self.runners[at].cost, -means[at]))
        # Under three seeds, a bound says more about how alike the seeds fell than about the score.
        return "undecided", min(
            survivors, key=lambda at: (regrets[at] if seeds >= FIRST_SEEDS else 0, -means[at])
        )

    def _may_improve(self, max_seeds: int) -> bool:
        """Whether the seeds up to the cap could give a winner, a tie or a cheaper pick, if they fell well."""
        now, seeds, alive, last = self.latest, self._reachable(max_seeds), self._alive[-1], self.rounds[-1]
        to_come = 1 - now.seeds / seeds
        luck = _LUCK * np.sqrt((now.seed_variance + now.residual_variance) * to_come)
        # A few seeds can overstate their variance many times over, so it is left out where more can come.
        lows, highs = self._ends(
            replace(now, seed_variance=now.seed_variance * (to_come == 0)).projected(seeds)
        )
        good = alive & (_regrets(np.minimum(highs - luck, self._bounds[-1]), alive) <= self.margin)
        if last.kind == "tie":
            costs = {each.name: each.cost for each in self.runners}
            good &= np.array(list(costs.values())) < costs[last.pick]
        beats_all = ((lows + luck > 0) | ~alive | self._itself).all(axis=1)
        return bool((good | (beats_all & alive)).any())

    def _reachable(self, seeds: int) -> Ints:
        """The seeds that each pair would have in common, if those that can went on to so many."""
        most = max(seeds, int(self._looks[-1]))
        counts = [
            max(each.seeds, seeds) if each.trained else each.seeds if each.seeded else most
            for each in self.runners
        ]
        reachable: Ints = np.minimum.outer(counts, counts)
        return reachable

    def _ends(self, table: Gaps) -> tuple[Floats, Floats]:
        """Each lead's low end, which drops its column, and its high end, which bounds its column's regret."""
        count = len(self.runners)
        # The cheapest is picked if it is good enough, and a dearer one only as the luckiest of several.
        claims = tuple(min(rank, max(count - 1, 1)) for rank in range(1, count + 1))
        few_seeds = table.seeds.min() < FIRST_SEEDS

        def half_width(claims: tuple[int, ...]) -> Floats:
            by_items, by_seeds = table.squared_half_widths(claims)
            if few_seeds:
                seeded = [each.seeded for each in self.runners]
                unknown = (table.seeds == 1) & np.logical_or.outer(seeded, seeded)
                by_seeds = np.where(unknown, math.inf, by_seeds * np.where(table.seeds == 2, _TWO_SEEDS, 1))
            return np.where(self._itself, 0, np.sqrt(by_items + by_seeds))

        return table.mean - half_width((1,)), table.mean + half_width(claims)

    @cached_property
    def _itself(self) -> Flags:
        return np.eye(len(self.runners), dtype=bool)

    @cached_property
    def _looks(self) -> Ints:
        """Each round's count of seeds."""
        most = max(each.seeds for each in self.runners)
        return np.arange(min(FIRST_SEEDS, most), most + 1)

    @cached_property
    def _tables(self) -> Gaps:
        return self.leads.after(np.minimum(self._reachable(0), self._looks[:, None, None]))

    @cached_property
    def _lows_and_highs(self) -> tuple[Floats, Floats]:
        return self._ends(self._tables)

    @property
    def _lows(self) -> Floats:
        return self._lows_and_highs[0]

    @cached_property
    def _bounds(self) -> Floats:
        """The least high end of all rounds so far, but never below the lead that the seeds now show."""
        bounds: Floats = np.maximum(np.minimum.accumulate(self._lows_and_highs[1]), self._tables.mean)
        return bounds

    @cached_property
    def _alive(self) -> Flags:
        return _alive(self._lows)


def _alive(lows: Floats) -> Flags:
    """Those that nobody is shown to lead. Pairs with unequal seeds can lead in a circle, which drops none."""
    unbeaten = (lows <= 0).all(axis=-2)
    return np.asarray(unbeaten | ~unbeaten.any(axis=-1, keepdims=True))


def _regrets(bounds: Floats, alive: Flags) -> Floats:
    """The most that a survivor may lead each candidate."""
    regrets: Floats = np.where(alive[..., :, None], bounds, 0).max(axis=-2, initial=0)
    return regrets
