"""A candidate's search for its learning rate. One model serves every trial, and none sees the test split."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tuneoff.jobs.cohort import Cohort
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import Validator, apply_method
from tuneoff.jobs.turns import Turns
from tuneoff.model.optimizers import warmup_steps
from tuneoff.spec import SearchSpec
from tuneoff.store import Progress, Result, Search, Trial
from tuneoff.train.halving import Bracket, choose_rate, rank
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
        self._cohort, self._turns = Cohort(runtime, self._bracket), Turns(runtime, self._bracket)
        self._stored = list(self._dist.broadcast(self._folder.read_search()).trials)
        self._reached: dict[float, int] = {}
        self._dropped_steps = 0
        self._shuffled = np.random.default_rng(0).permutation(len(runtime.tokens.splits["validation"]))

    @property
    def steps_taken(self) -> int:
        return self._dropped_steps + sum(self._reached.values())

    def expect(self, rates: Sequence[float], step: int) -> None:
        self._cohort.expect(rates, step)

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
            self._turns.discard(lr)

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
        sample = sorted(self._shuffled[: sample_size(self._spec, step)].tolist())
        try:
            with self._trained(lr, step):
                found = self._validate(sample)
        except DivergedError:
            return Trial(lr=lr, step=step)
        return Trial(lr=lr, step=step, validation_loss=found.loss, validation_score=found.score)

    @contextmanager
    def _trained(self, lr: float, step: int) -> Iterator[None]:
        """Within the block, the model has the weights that this rate gives after this step."""
        cohort = self._cohort
        if cohort.train(lr, step, self._progress(cohort.group(step), step)):
            with cohort.saving_when_interrupted(), cohort.in_the_model(lr):
                yield
        else:
            trainer = self._turns.switch_to(lr, step)
            with trainer.saving_when_interrupted():
                trainer.train(step, self._progress([lr], step))
                yield

    def _progress(self, rates: Sequence[float], step: int) -> Callable[[int], Progress]:
        """The search's progress, given how far these rates have come on their way to this step."""
        others = self.steps_taken - sum(self._reached.get(lr, 0) for lr in rates)
        total = max(self._bracket.planned_steps, others + len(rates) * step)
        return lambda done: Progress(phase="search", done=others + len(rates) * done, total=total)
