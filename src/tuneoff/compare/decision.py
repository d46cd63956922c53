"""A race's outcome by its candidates' names, and `decide`, which races plain scores."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Real
from typing import Literal

from numpy.typing import ArrayLike

from tuneoff.compare.intervals import Sample, numbered
from tuneoff.compare.race import Race
from tuneoff.errors import InputError, suggest

Kind = Literal["winner", "tie", "undecided"]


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
    race = Race.of(list(samples.values()), margin, higher_is_better=higher_is_better)
    rounds = rounds_of(race, list(samples))
    last, waiting = rounds[-1], race.needs_seed(max_seeds)
    needs_seed = tuple(name for name, waits in zip(samples, waiting, strict=True) if waits)
    futile = bool(race.is_futile(max_seeds))
    return Decision(last.kind, last.pick, last.regrets[last.pick], needs_seed, rounds, futile)


def rounds_of(race: Race, names: Sequence[str]) -> tuple[Round, ...]:
    rounds, before = [], set(names)
    for at, alive in enumerate(race.alive):
        regrets = dict(compress(zip(names, race.regrets[at].tolist(), strict=True), alive))
        rivals = zip(names, race.lows[at].argmax(axis=0).tolist(), strict=True)
        dropped = {name: names[rival] for name, rival in rivals if name in before and name not in regrets}
        kind: Kind = "undecided" if not race.is_decided[at] else "winner" if len(regrets) == 1 else "tie"
        rounds.append(Round(int(race.looks[at]), kind, names[race.picks[at]], regrets, dropped))
        before = set(regrets)
    return tuple(rounds)


def validate_margin(margin: float) -> None:
    if not isinstance(margin, Real) or not 0 <= margin < math.inf:
        raise InputError(f"margin: {margin} will not do. It should be 0 or more.")
