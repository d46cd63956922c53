"""A candidate's search for its rate. One model serves every trial, and none sees the test split."""

from collections.abc import Collection

import numpy as np

from tuneoff.files import remove
from tuneoff.jobs.course import Course, apply_method, latest_checkpoint, start_training
from tuneoff.jobs.run import Run
from tuneoff.model.optimizers import warmup_steps
from tuneoff.spec import RunSpec
from tuneoff.store import Checkpoints, Progress, Search, Trial
from tuneoff.train import halving
from tuneoff.train.trainer import DivergedError

_LEAST_SAMPLE = 64


def _rungs(spec: RunSpec) -> list[int]:
    return halving.rungs(spec.steps, warmup_steps(spec.train, spec.steps))


def _trial(spec: RunSpec, lr: float) -> RunSpec:
    """It warms up as a final run does, and has decayed by the last rung.

    A high rate shows its worth only once it has decayed. Cut off before that, it would lose to a lower one.
    """
    return spec.with_training(lr=lr, steps=_rungs(spec)[-1], warmup=warmup_steps(spec.train, spec.steps))


def search_stretches(spec: RunSpec) -> list[range]:
    return halving.stretches(len(spec.rates), _rungs(spec))


def search_sample_size(spec: RunSpec, step: int) -> int:
    """How many validation examples judge a trial after this step.

    All of them could cost more than its training. Few suffice early on, when poor rates are far behind.
    """
    return max(step * spec.train.batch_size // 4, _LEAST_SAMPLE)


def run_search(run: Run) -> None:
    spec = run.spec
    run.load()
    apply_method(run, spec.rates[0])
    trials = _Trials(run)
    search = halving.halve(spec.rates, spec.reserve_rates, _rungs(spec), trials, spec.metric.higher_is_better)
    run.findings |= {"search": search, "steps": trials.steps_taken}
    if search.lr is None:
        lowest = min(trial.lr for trial in search.trials)
        raise DivergedError(f"Every rate that was kept diverged. The lowest tried was {lowest:g}.")


class _Trials:
    """Measurements are stored as they are made, so an interrupted search replays to the same decisions."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._stored = list(run.dist.broadcast(run.folder.read_search()).trials)
        self._reached: dict[float, int] = {}
        self._dropped_steps = 0
        self._planned = sum(map(len, search_stretches(run.spec)))
        self._shuffled = np.random.default_rng(0).permutation(len(run.data.splits["validation"]))
        self._start = run.folder.checkpoints("start")
        self._lr: float | None = None
        self._course = Course(run, start_training(run, _trial(run.spec, run.spec.rates[0])), self._start)
        self._course.save()

    @property
    def steps_taken(self) -> int:
        return self._dropped_steps + sum(self._reached.values())

    def measure(self, lr: float, step: int) -> Trial:
        trial = next((trial for trial in self._stored if (trial.lr, trial.step) == (lr, step)), None)
        if trial is None:
            trial = self._measure(lr, step)
            self._stored.append(trial)
            if self.run.dist.is_main:
                self.run.folder.write_search(Search(trials=tuple(self._stored)))
        self._reached[lr] = step
        return trial

    def _measure(self, lr: float, step: int) -> Trial:
        if lr != self._lr:
            self._switch_to(lr, step)
        others = self.steps_taken - self._reached.get(lr, 0)
        total = max(self._planned, others + step)
        sample = sorted(self._shuffled[: search_sample_size(self.run.spec, step)].tolist())
        try:
            with self._course.saving_when_interrupted():
                self._course.train(
                    step, lambda done: Progress(phase="search", done=others + done, total=total)
                )
                return Trial(lr=lr, step=step, **self.run.validate(sample))
        except DivergedError:
            return Trial(lr=lr, step=step)

    def _switch_to(self, lr: float, until: int) -> None:
        run, checkpoints = self.run, self._checkpoints(lr)
        for weight in self._course.training.weights.values():
            weight.requires_grad_()  # A method may have frozen some on its way.
        del self._course
        self._lr, self._course = lr, Course(run, start_training(run, _trial(run.spec, lr)), checkpoints)
        latest = latest_checkpoint(checkpoints, run.dist)
        if latest and latest.step <= until:  # It can be further on if the stored trials were lost.
            self._course.restore(checkpoints, latest.step)
        else:
            self._discard(lr)
            self._course.restore(self._start, 0)

    def keep(self, rates: Collection[float]) -> None:
        if self._lr in rates:
            self._course.save()
        for lr in self._reached.keys() - rates:
            self._dropped_steps += self._reached.pop(lr)
            self._discard(lr)

    def _discard(self, lr: float) -> None:
        if self.run.dist.is_main:
            remove(self._checkpoints(lr).path)

    def _checkpoints(self, lr: float) -> Checkpoints:
        return self.run.folder.checkpoints(f"lr-{lr}")
