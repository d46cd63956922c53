"""Successive halving, then a finer look around its winner: which rate trains how far. It knows no models."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from tuneoff.spec import TrainSpec
from tuneoff.store import Search, Trial

# Five rates become three and then two. That takes 46% of the steps of five whole runs or, with the earlier
# rungs of a search that refines, 34%. Two finer rates add 22%, which leaves room for a sixth on the ladder.
_RUNG_SHARES = (0.2, 0.4, 0.75)
_RUNG_SHARES_BEFORE_REFINING = (0.15, 0.3, 0.55)
_MOST_SHARE_OF_STEPS = 0.6
# A rate whose loss is this many times the winner's has gone over the cliff.
_CLIFF = 1.15
# A whole run stays near its peak rate for longer than a trial, and with other seeds. So a step towards a
# cliff must gain this share of the loss, and this much: near zero, any share is within a seed's luck.
_GAIN_NEAR_A_CLIFF = 0.02
_LEAST_GAIN_NEAR_A_CLIFF = 0.05


class Trials(Protocol):
    def expect(self, rates: Sequence[float], step: int) -> None:
        """All these rates are about to be measured at this step, so they may train together."""

    def measure(self, lr: float, step: int) -> Trial:
        """Train at this rate up to this step, and validate."""

    def keep(self, rates: Collection[float]) -> None:
        """Only these rates will go on from where they are. Any other starts afresh."""


@dataclass(frozen=True)
class Bracket:
    """The plan of a search for runs of `steps` steps."""

    rates: Sequence[float]
    steps: int
    warmup_steps: int
    reserve: Sequence[float] = ()
    """Whenever the best rate has an untried neighbour among these, that one is tried too."""
    refine: bool = False

    @property
    def rungs(self) -> list[int]:
        """The steps after which rates are compared. Until warm-up is over, none has shown what it does."""
        first = min(self.warmup_steps + 1, self.steps)
        shares = _RUNG_SHARES_BEFORE_REFINING if self.refine else _RUNG_SHARES
        return sorted({max(math.floor(share * self.steps + 1e-9), first) for share in shares})

    def trial(self, run: TrainSpec, lr: float) -> TrainSpec:
        """A trial warms up as a final run does, and has decayed by the last rung.

        A high rate shows its worth only once it has decayed. Cut off before, it would lose to a lower one.
        """
        return run.with_training(lr=lr, steps=self.rungs[-1], warmup=self.warmup_steps)

    @property
    def stretches(self) -> list[range]:
        """The steps between one validation and the next, over all trials of the planned rates."""
        found, alive = [], len(self.rates)
        for start, end in pairwise([0, *self.rungs]):
            found += [range(start, end)] * alive
            alive = _survivors(alive)
        return found

    @property
    def planned_steps(self) -> int:
        """The most steps that the search takes if it does not widen."""
        return sum(map(len, self.stretches)) + 2 * self.refine * self.rungs[-1]

    @property
    def most_steps(self) -> float:
        """The steps within which it widens and refines. Only a long warm-up needs more than the share."""
        if not self.refine:
            return math.inf
        allowed = math.floor(_MOST_SHARE_OF_STEPS * len(self.rates) * self.steps + 1e-9)
        return max(allowed, self.planned_steps + self.rungs[0])


def choose_rate(bracket: Bracket, trials: Trials, higher_is_better: bool) -> Search:
    search = _Search(bracket, trials, higher_is_better)
    best = search.halve()
    if best and bracket.refine:
        best = search.refine(best)
    tried = sorted({trial.lr for trial in search.measured})
    at_edge = best is not None and len(tried) > 2 and best.lr in (tried[0], tried[-1])
    return Search(trials=tuple(search.measured), lr=best.lr if best else None, at_edge=at_edge)


def rank(trial: Trial, higher_is_better: bool) -> tuple[bool, float, float, float]:
    """Sorts the best trial first. Among equals, as among rates that all diverged, the lowest is safest."""
    score = trial.validation_score or 0.0
    return trial.diverged, -score if higher_is_better else score, trial.validation_loss or 0.0, trial.lr


class _Search:
    def __init__(self, bracket: Bracket, trials: Trials, higher_is_better: bool) -> None:
        self.measured: list[Trial] = []
        self._bracket, self._trials, self._higher_is_better = bracket, trials, higher_is_better
        self._ladder = sorted({*bracket.rates, *bracket.reserve})
        self._spare_steps = bracket.most_steps - sum(map(len, bracket.stretches))

    def halve(self) -> Trial | None:
        """The best rate of the ladder, as measured at the last rung. None if all diverged."""
        middle, rungs = self._ladder[len(self._ladder) // 2], self._bracket.rungs
        alive = sorted(self._bracket.rates, key=lambda rate: abs(math.log(rate / middle)))
        bars: list[Trial] = []  # Of each rung so far, the worst trial that had a place in the next.
        for step in rungs:
            ranked: list[Trial] = []
            waiting = list(alive)
            self._trials.expect(alive, step)
            while waiting:
                lr = waiting.pop(0)
                # A latecomer faces the cuts that the others did, unless it is the only hope.
                if lr in alive or ranked[0].diverged or all(self._passes(lr, bar) for bar in bars):
                    ranked = sorted([*ranked, self._measure(lr, step)], key=self._rank)
                    del ranked[_survivors(len(alive)) :]
                if lr not in alive:
                    self._spare_steps -= self.measured[-1].step
                waiting = waiting or self._worth_trying(ranked[0])
                leading = [trial.lr for trial in ranked if not trial.diverged]
                self._trials.keep([*waiting, *([] if step == rungs[-1] else leading)])
            if not (alive := leading):
                return None
            bars.append(ranked[-1])
        return ranked[0]

    def refine(self, best: Trial) -> Trial:
        """The best of this trial and those halfway to its neighbours on the ladder.

        The higher comes first, since the loss tends to fall with the rate right up to a cliff.
        """
        for neighbour in reversed(self._neighbours(best.lr)):
            if self._spare_steps < best.step:
                break
            self._spare_steps -= best.step
            trial = self._measure(float(f"{math.sqrt(best.lr * neighbour):.2g}"), best.step)
            self._trials.keep([])
            near_a_cliff = neighbour > best.lr and self._is_far_behind(neighbour, best.lr)
            if self._rank(_handicapped(trial) if near_a_cliff else trial) < self._rank(best):
                return trial
        return best

    def _measure(self, lr: float, step: int) -> Trial:
        self.measured.append(self._trials.measure(lr, step))
        return self.measured[-1]

    def _rank(self, trial: Trial) -> tuple[bool, float, float, float]:
        return rank(trial, self._higher_is_better)

    def _passes(self, lr: float, bar: Trial) -> bool:
        trial = self._measure(lr, bar.step)
        return not trial.diverged and self._rank(trial) < self._rank(bar)

    def _neighbours(self, lr: float) -> list[float]:
        place = self._ladder.index(lr)
        return [rate for rate in self._ladder[max(place - 1, 0) : place + 2] if rate != lr]

    def _worth_trying(self, best: Trial) -> list[float]:
        """An untried neighbour of the best rate. If even that diverged, the next lower rate that has not."""
        if best.diverged:
            diverged = {trial.lr for trial in self.measured if trial.diverged}
            return [lr for lr in self._ladder if lr < best.lr and lr not in diverged][-1:]
        tried = {trial.lr for trial in self.measured}
        untried = [lr for lr in self._neighbours(best.lr) if lr not in tried]
        return untried[:1] if self._spare_steps >= best.step else []

    def _is_far_behind(self, lr: float, leader: float) -> bool:
        """Whether a rate had diverged, or had a far higher loss than the leader, at any rung."""
        leading = {trial.step: trial.validation_loss for trial in self.measured if trial.lr == leader}
        return any(
            trial.validation_loss is None
            or trial.validation_loss > _CLIFF * (leading.get(trial.step) or math.inf)
            for trial in self.measured
            if trial.lr == lr
        )


def _survivors(count: int) -> int:
    """Two go to the last rung, since an early lead is no promise."""
    return min(max(math.ceil(count / 2), 2), count)


def _handicapped(trial: Trial) -> Trial:
    if (loss := trial.validation_loss) is None:
        return trial
    handicap = max(loss * _GAIN_NEAR_A_CLIFF, _LEAST_GAIN_NEAR_A_CLIFF)
    return trial.model_copy(update={"validation_loss": loss + handicap})
