"""Successive halving: which rate trains how far, and which one wins. It knows nothing of models."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Protocol

from tuneoff.store import Search, Trial

# Five rates become three and then two, for 46% of the steps that training all five would take. That leaves
# room within a half for a sixth rate to show itself.
_RUNG_SHARES = (0.2, 0.4, 0.75)


class Trials(Protocol):
    def measure(self, lr: float, step: int) -> Trial:
        """Train at this rate up to this step, and validate."""

    def keep(self, rates: Collection[float]) -> None:
        """Only these rates will go on from where they are. Any other starts afresh."""


def rungs(steps: int, warmup_steps: int) -> list[int]:
    """The steps after which rates are compared. Until warm-up is over, no rate has shown what it does."""
    first = min(warmup_steps + 1, steps)
    return sorted({max(math.floor(share * steps + 1e-9), first) for share in _RUNG_SHARES})


def stretches(rates: int, rung_steps: Sequence[int]) -> list[range]:
    """The steps between one validation and the next, over all trials of a search that does not widen."""
    found = []
    for start, end in pairwise([0, *rung_steps]):
        found += [range(start, end)] * rates
        rates = _survivors(rates)
    return found


def halve(
    rates: Sequence[float],
    reserve: Sequence[float],
    rung_steps: Sequence[int],
    trials: Trials,
    higher_is_better: bool,
) -> Search:
    """Whenever the best rate has an untried neighbour in `reserve`, that one is tried too."""
    ladder = sorted({*rates, *reserve})
    badness = partial(_badness, higher_is_better=higher_is_better)
    measured: list[Trial] = []
    bars: list[Trial] = []  # Of each rung so far, the worst trial that had a place in the next.

    def passes(lr: float, bar: Trial) -> bool:
        measured.append(trials.measure(lr, bar.step))
        return _is_finite(measured[-1]) and badness(measured[-1]) < badness(bar)

    alive = sorted(rates, key=lambda rate: abs(math.log(rate / ladder[len(ladder) // 2])))
    for step in rung_steps:
        places = _survivors(len(alive))
        ranked: list[Trial] = []
        waiting = list(alive)
        while waiting:
            lr = waiting.pop(0)
            # A latecomer faces the cuts that the others did, unless it is the only hope.
            if lr in alive or not _is_finite(ranked[0]) or all(passes(lr, bar) for bar in bars):
                measured.append(trials.measure(lr, step))
                ranked = sorted([*ranked, measured[-1]], key=badness)[:places]
            if not waiting:
                waiting = _worth_trying(ranked[0], ladder, measured)
            leading = [trial.lr for trial in ranked if _is_finite(trial)]
            trials.keep([*waiting, *([] if step == rung_steps[-1] else leading)])
        alive = leading
        if not alive:
            return Search(trials=tuple(measured))
        bars.append(ranked[-1])
    tried = sorted({trial.lr for trial in measured})
    at_edge = len(tried) > 2 and alive[0] in (tried[0], tried[-1])
    return Search(trials=tuple(measured), lr=alive[0], at_edge=at_edge)


def _survivors(count: int) -> int:
    """Two go to the last rung, since an early lead is no promise."""
    return min(max(math.ceil(count / 2), 2), count)


def _is_finite(trial: Trial) -> bool:
    return trial.validation_loss is not None


def _badness(trial: Trial, higher_is_better: bool) -> tuple[bool, float, float, float]:
    """Among equals, and so among rates that all diverged, the lowest is the safest."""
    score = trial.validation_score or 0.0
    return (
        not _is_finite(trial),
        -score if higher_is_better else score,
        trial.validation_loss or 0.0,
        trial.lr,
    )


def _worth_trying(best: Trial, ladder: list[float], measured: list[Trial]) -> list[float]:
    """The best rate's untried neighbours. If even it diverged, the next lower rate that has not."""
    place = ladder.index(best.lr)
    if not _is_finite(best):
        diverged = {trial.lr for trial in measured if not _is_finite(trial)}
        return [lr for lr in ladder[:place] if lr not in diverged][-1:]
    tried = {trial.lr for trial in measured}
    return [lr for lr in ladder[max(place - 1, 0) : place + 2] if lr not in tried]
