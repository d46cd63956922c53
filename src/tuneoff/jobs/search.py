"""A candidate's search for its learning rate. One model serves every trial, and none sees the test split."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tuneoff.files import remove
from tuneoff.jobs.resuming import ResumableTrainer, latest_checkpoint
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import Validator, apply_method, make_trainer
from tuneoff.model.optimizers import warmup_steps
from tuneoff.spec import SearchSpec
from tuneoff.store import Checkpoints, Progress, Result, Search, Trial
from tuneoff.train.halving import Bracket, choose_rate, rank
from tuneoff.train.state_files import held_state, hold_state
from tuneoff.train.trainer import DivergedError

_LEAST_SAMPLE = 64


def bracket_of(spec: SearchSpec) -> Bracket:
    steps = spec.source.steps
    return Bracket(spec.rates, steps, warmup_steps(spec.source.train, steps), spec.reserve_rates, spec.refine)


def sample_size(spec: SearchSpec, step: int) -> int:
    """How many validation examples judge a trial after this step.

    All of them could cost more than its training. Few suffice early on, when poor rates are far behind. But
    where a trial's best rung counts, all its rungs need the same.
    """
    settings = spec.source.train
    step = bracket_of(spec).rungs[-1] if settings.select == "best" else step
    return max(step * settings.batch_size // 4, _LEAST_SAMPLE)


def search(spec: SearchSpec, runtime: Runtime) -> Result:
    """Choose the learning rate. No costs are reported: the trials share a process."""
    apply_method(runtime)
    validate = Validator(runtime)
    trials = _Trials(spec, runtime, validate)
    found = choose_rate(bracket_of(spec), trials, validate.higher_is_better)
    result = Result(search=found, steps=trials.steps_taken)
    if found.lr is not None:
        return result
    lowest = min(trial.lr for trial in found.trials)
    cause = f"Every learning rate that was kept diverged. The lowest tried was {lowest:g}."
    return result + Result(status="diverged", cause=cause)


class _Trials:
    """Measures trials. Each is stored at once, so an interrupted search replays its decisions."""

    def __init__(self, spec: SearchSpec, runtime: Runtime, validate: Validator) -> None:
        self._spec, self._bracket, self._runtime = spec, bracket_of(spec), runtime
        self._folder, self._dist = runtime.monitor.folder, runtime.dist
        self._validate = validate
        self._trainers = _Trainers(runtime, self._bracket)
        self._stored = list(self._dist.broadcast(self._folder.read_search()).trials)
        self._reached: dict[float, int] = {}
        self._dropped_steps = 0
        self._shuffled = np.random.default_rng(0).permutation(len(runtime.tokens.splits["validation"]))

    @property
    def steps_taken(self) -> int:
        return self._dropped_steps + sum(self._reached.values())

    def measure(self, lr: float, step: int) -> Trial:
        trial = next((trial for trial in self._stored if (trial.lr, trial.step) == (lr, step)), None)
        if trial is None:
            trial = self._best_so_far(lr, step)
            self._stored.append(trial)
            if self._dist.is_main:
                self._folder.write_search(Search(trials=tuple(self._stored)))
        self._reached[lr] = step
        return trial

    def keep(self, rates: Collection[float]) -> None:
        for lr in self._reached.keys() - rates:
            self._dropped_steps += self._reached.pop(lr)
            self._trainers.discard(lr)

    def _best_so_far(self, lr: float, step: int) -> Trial:
        """The measures of the weights that a run would keep, if it validated at the rungs up to this step."""
        earlier = [rung for rung in self._bracket.rungs if rung < step and self._validate.may_keep(rung)]
        if not earlier:
            return self._train_and_validate(lr, step)
        before = self.measure(lr, earlier[-1]).model_copy(update={"step": step})
        now = before if before.diverged else self._train_and_validate(lr, step)
        higher = self._validate.higher_is_better
        return now if now.diverged else min(before, now, key=lambda trial: rank(trial, higher))

    def _train_and_validate(self, lr: float, step: int) -> Trial:
        trainer = self._trainers.switch_to(lr, step)
        others = self.steps_taken - self._reached.get(lr, 0)
        total = max(self._bracket.planned_steps, others + step)
        sample = sorted(self._shuffled[: sample_size(self._spec, step)].tolist())
        try:
            with trainer.saving_when_interrupted():
                trainer.train(step, lambda done: Progress(phase="search", done=others + done, total=total))
                found = self._validate(sample)
        except DivergedError:
            return Trial(lr=lr, step=step)
        return Trial(lr=lr, step=step, validation_loss=found.loss, validation_score=found.score)


class _Trainers:
    """Lets the rates take turns on one model. The others wait in memory or, if that is short, on disk.

    A rate whose state was lost with its process is trained again from the start, through the same steps.
    """

    def __init__(self, runtime: Runtime, bracket: Bracket) -> None:
        self._runtime, self._bracket, self._dist = runtime, bracket, runtime.dist
        self._held: dict[float | None, dict[str, Any]] = {}
        self._lr: float | None = None  # None stands for the weights that all rates start from.
        self._current = self._new_trainer(None)
        self._is_needed = True

    def switch_to(self, lr: float, until: int) -> ResumableTrainer:
        """The trainer of this rate, as far on as it has come but not beyond this step."""
        if lr == self._lr:
            self._is_needed = True
            return self._current
        if self._is_needed:
            self._put_aside()
        for weight in self._current.trainer.weights.values():
            weight.requires_grad_()  # A method may have frozen some on its way.
        del self._current
        self._current = self._new_trainer(lr)
        if lr in self._held:
            self._current.trainer.load_state_dict(held_state(self._held.pop(lr)))
        # A checkpoint can be further on if the stored trials were lost.
        elif (latest := latest_checkpoint(self._checkpoints(lr), self._dist)) and latest.step <= until:
            self._current.restore(self._checkpoints(lr), latest.step)
        else:
            self.discard(lr)
            self._start_afresh()
        self._lr, self._is_needed = lr, True
        return self._current

    def discard(self, lr: float) -> None:
        self._held.pop(lr, None)
        self._is_needed &= lr != self._lr
        if self._dist.is_main:
            remove(self._checkpoints(lr).path)

    def _put_aside(self) -> None:
        if held := hold_state(self._current.trainer.state_dict(), self._dist):
            self._held[self._lr] = held
        else:
            self._current.save()

    def _start_afresh(self) -> None:
        if None in self._held:
            self._current.trainer.load_state_dict(held_state(self._held[None]))
        else:
            self._current.restore(self._checkpoints(None), 0)

    def _new_trainer(self, lr: float | None) -> ResumableTrainer:
        """A trial warms up as a final run does, and has decayed by the last rung.

        A high rate shows its worth only once it has decayed. Cut off before, it would lose to a lower one.
        """
        runtime, bracket = self._runtime, self._bracket
        spec = runtime.training.with_training(
            lr=lr or bracket.rates[0], steps=bracket.rungs[-1], warmup=bracket.warmup_steps
        )
        # Every few minutes, a whole model and its optimizer would be hundreds of gigabytes in one search.
        timed = spec.method.peft_type is not None
        return ResumableTrainer(make_trainer(runtime, spec), self._checkpoints(lr), runtime.monitor, timed)

    def _checkpoints(self, lr: float | None) -> Checkpoints:
        return self._runtime.monitor.folder.checkpoints(f"lr-{lr}" if lr else "start")
