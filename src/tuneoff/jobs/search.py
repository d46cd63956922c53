"""A candidate's search for its learning rate. One model serves every trial, and none sees the test split."""

from collections.abc import Collection

import numpy as np

from tuneoff.files import remove
from tuneoff.jobs.resuming import ResumableTrainer, latest_checkpoint
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import Validator, apply_method, make_trainer
from tuneoff.model.optimizers import warmup_steps
from tuneoff.spec import SearchSpec, TrainSpec
from tuneoff.store import Checkpoints, Progress, Result, Search, Trial
from tuneoff.train import halving
from tuneoff.train.trainer import DivergedError

_LEAST_SAMPLE = 64


def _rungs(spec: TrainSpec) -> list[int]:
    return halving.rungs(spec.steps, warmup_steps(spec.train, spec.steps))


def _trial(spec: TrainSpec, lr: float) -> TrainSpec:
    """The training of one trial. It warms up as a final run does, and has decayed by the last rung.

    A high rate shows its worth only once it has decayed. Cut off before that, it would lose to a lower one.
    """
    return spec.with_training(lr=lr, steps=_rungs(spec)[-1], warmup=warmup_steps(spec.train, spec.steps))


def search_stretches(spec: SearchSpec) -> list[range]:
    """The steps between one validation and the next, over all trials of a search that does not widen."""
    return halving.stretches(len(spec.rates), _rungs(spec.source))


def search_sample_size(spec: TrainSpec, step: int) -> int:
    """How many validation examples judge a trial after this step.

    All of them could cost more than its training. Few suffice early on, when poor rates are far behind.
    """
    return max(step * spec.train.batch_size // 4, _LEAST_SAMPLE)


def search(spec: SearchSpec, runtime: Runtime) -> Result:
    """Choose the learning rate by successive halving. No costs are reported: the trials share a process."""
    apply_method(runtime)
    trials, by_metric = _Trials(spec, runtime), spec.source.validation
    higher_is_better = by_metric is None or by_metric.metric.higher_is_better
    found = halving.halve(spec.rates, spec.reserve_rates, _rungs(spec.source), trials, higher_is_better)
    result = Result(search=found, steps=trials.steps_taken)
    if found.lr is not None:
        return result
    lowest = min(trial.lr for trial in found.trials)
    cause = f"Every learning rate that was kept diverged. The lowest tried was {lowest:g}."
    return result + Result(status="diverged", cause=cause)


class _Trials:
    """Trains and measures trials. Each is stored at once, so an interrupted search replays its decisions."""

    def __init__(self, spec: SearchSpec, runtime: Runtime) -> None:
        self._runtime, self._folder, self._dist = runtime, runtime.monitor.folder, runtime.dist
        self._validate = Validator(runtime)
        self._stored = list(self._dist.broadcast(self._folder.read_search()).trials)
        self._reached: dict[float, int] = {}
        self._dropped_steps = 0
        self._planned = sum(map(len, search_stretches(spec)))
        self._shuffled = np.random.default_rng(0).permutation(len(runtime.tokens.splits["validation"]))
        self._start = self._folder.checkpoints("start")
        self._lr: float | None = None
        self._trainer = self._new_trainer(spec.rates[0], self._start)
        self._trainer.save()

    def _new_trainer(self, lr: float, checkpoints: Checkpoints) -> ResumableTrainer:
        runtime = self._runtime
        return ResumableTrainer(
            make_trainer(runtime, _trial(runtime.training, lr)), checkpoints, runtime.monitor
        )

    @property
    def steps_taken(self) -> int:
        return self._dropped_steps + sum(self._reached.values())

    def measure(self, lr: float, step: int) -> Trial:
        trial = next((trial for trial in self._stored if (trial.lr, trial.step) == (lr, step)), None)
        if trial is None:
            trial = self._measure(lr, step)
            self._stored.append(trial)
            if self._dist.is_main:
                self._folder.write_search(Search(trials=tuple(self._stored)))
        self._reached[lr] = step
        return trial

    def _measure(self, lr: float, step: int) -> Trial:
        if lr != self._lr:
            self._switch_to(lr, step)
        others = self.steps_taken - self._reached.get(lr, 0)
        total = max(self._planned, others + step)
        sample = sorted(self._shuffled[: search_sample_size(self._runtime.training, step)].tolist())
        try:
            with self._trainer.saving_when_interrupted():
                self._trainer.train(
                    step, lambda done: Progress(phase="search", done=others + done, total=total)
                )
                return Trial(lr=lr, step=step, **self._validate(sample))
        except DivergedError:
            return Trial(lr=lr, step=step)

    def _switch_to(self, lr: float, until: int) -> None:
        checkpoints = self._checkpoints(lr)
        for weight in self._trainer.trainer.weights.values():
            weight.requires_grad_()  # A method may have frozen some on its way.
        del self._trainer
        self._lr, self._trainer = lr, self._new_trainer(lr, checkpoints)
        latest = latest_checkpoint(checkpoints, self._dist)
        if latest and latest.step <= until:  # It can be further on if the stored trials were lost.
            self._trainer.restore(checkpoints, latest.step)
        else:
            self._discard(lr)
            self._trainer.restore(self._start, 0)

    def keep(self, rates: Collection[float]) -> None:
        if self._lr in rates:
            self._trainer.save()
        for lr in self._reached.keys() - rates:
            self._dropped_steps += self._reached.pop(lr)
            self._discard(lr)

    def _discard(self, lr: float) -> None:
        if self._dist.is_main:
            remove(self._checkpoints(lr).path)

    def _checkpoints(self, lr: float) -> Checkpoints:
        return self._folder.checkpoints(f"lr-{lr}")
