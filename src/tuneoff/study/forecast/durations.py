"""How long a job takes at given timings. The forecast and the time left both rest on this."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tuneoff.spec import (
    CHECKPOINT_SECONDS,
    GenerateSettings,
    JobSpec,
    RunSpec,
    SearchSpec,
    SplitName,
    TrainSpec,
)
from tuneoff.store import Result, Timings
from tuneoff.tasks import Tokenized

# Starting a worker and loading a model take about as long as a forward pass over this many tokens.
_START_TOKENS = 1500
# The second is tried only if the first loses.
_FINER_RATES = 1.5


@dataclass(frozen=True)
class Durations:
    """The seconds that one candidate's jobs, and their parts, take."""

    timings: Timings
    tokens: Tokenized
    general_tokens: int = 0
    load_seconds: float = 0
    check_seconds: float = 0
    save_seconds: float = 0

    @classmethod
    def measured(cls, profile: Result, tokens: Tokenized, general_tokens: int) -> Self:
        assert profile.timings, "a profile that is done has its timings"
        seconds = {name: phase.seconds or 0 for name, phase in profile.phases.items()}
        return cls(
            profile.timings,
            tokens,
            general_tokens,
            *(seconds.get(name, 0) for name in ("load", "check", "save")),
        )

    @classmethod
    def relative(cls, spec: JobSpec, tokens: Tokenized) -> Self:
        """Durations in forward passes of one token, for comparing jobs before any has been timed."""
        length = float(tokens.splits["train"].lengths.mean())
        timings = Timings(
            start_seconds=_START_TOKENS,
            step_seconds=3 * length * (spec.training.train.batch_size if spec.training else 0),
            resume_seconds=0,
            resume_bytes=0,
            loss_seconds_per_token=1,
            prompt_seconds=length,
            token_seconds=2,
        )
        return cls(timings, tokens)

    def job(self, spec: JobSpec, test_rows: int | None = None) -> float:
        """A whole job, from the start of its process. A search is taken not to widen."""
        start = self.timings.start_seconds + self.load_seconds
        if isinstance(spec, SearchSpec):  # A candidate's first job checks its backends for all the others.
            return start + self.check_seconds + self._search(spec)
        if not isinstance(spec, RunSpec):
            return start
        return start + (self._training(spec.training) if spec.training else 0) + self.test(spec, test_rows)

    def test(self, spec: RunSpec, rows: int | None = None) -> float:
        rows = rows or len(self.tokens.splits["test"])
        if spec.predict.losses:
            return self._loss("test", rows)
        # An untrained model seldom stops before the limit.
        return self._generation("test", rows, spec.predict.generate, to_the_limit=spec.training is None)

    def _training(self, spec: TrainSpec) -> float:
        steps, every = spec.steps * self.timings.step_seconds, spec.train.checkpoint_every
        checkpoints = (spec.steps // every if every else steps // CHECKPOINT_SECONDS) + 0.5
        if spec.train.select == "best":  # The weights alone are a third of a checkpoint.
            checkpoints += (len(spec.validation_steps) - 1) / 3
        return (
            steps
            + checkpoints * self.timings.resume_seconds
            + len(spec.validation_steps) * self._validation(spec, len(self.tokens.splits["validation"]))
            + self.save_seconds
            + self.general_tokens * self.timings.general_seconds_per_token
        )

    def _search(self, spec: SearchSpec) -> float:
        from tuneoff.jobs.search import bracket_of, sample_size  # This loads torch.

        bracket, rows = bracket_of(spec), len(self.tokens.splits["validation"])

        def validation(step: int) -> float:
            return self._validation(spec.source, min(sample_size(spec, step), rows))

        step_seconds, last = self.timings.step_seconds, bracket.rungs[-1]
        ladder = sum(len(stretch) * step_seconds + validation(stretch.stop) for stretch in bracket.stretches)
        validated = bracket.rungs if spec.source.train.select == "best" else [last]
        return ladder + spec.refine * _FINER_RATES * (last * step_seconds + sum(map(validation, validated)))

    def _validation(self, spec: TrainSpec, rows: int) -> float:
        every_row = len(self.tokens.splits["validation"])
        generating = (
            self._generation("validation", every_row, spec.validation.generate) if spec.validation else 0
        )
        return self._loss("validation", rows) + generating

    def _loss(self, name: SplitName, rows: int) -> float:
        return float(rows * self.tokens.splits[name].lengths.mean() * self.timings.loss_seconds_per_token)

    def _generation(
        self, name: SplitName, rows: int, settings: GenerateSettings, *, to_the_limit: bool = False
    ) -> float:
        """Generating for so many rows, with outputs as long as their references."""
        split, timings, limit = self.tokens.splits[name], self.timings, settings.max_new_tokens or 1
        # The first token comes with the prompt. The last passes, with few rows, cost what a lone row's do.
        further = np.clip(split.lengths - split.prompt_lengths, limit if to_the_limit else 1, limit) - 1
        return float(
            timings.generation_start_seconds
            + rows * (timings.prompt_seconds + further.mean() * timings.token_seconds)
            + further.max() * timings.pass_seconds / 2
        )
