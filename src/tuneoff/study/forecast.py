"""A study's memory, duration and disk space, worked out from a few measured steps of each candidate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tuneoff.files import size_bytes
from tuneoff.spec import CHECKPOINT_SECONDS, Options, RunSpec, SplitName
from tuneoff.store import Result, Status, StudyFolder, Timings
from tuneoff.tasks import Tokenized, TokenizedSplit

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan

# A run keeps two checkpoints and writes a third. A search keeps one for each surviving rate beside those.
_CHECKPOINTS_AT_ONCE = {"final": 3, "search": 6}
_BYTES_PER_PREDICTION = 120
_BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class CandidateForecast:
    name: str
    status: Status
    """Of the few steps that were taken."""
    fits: bool | None
    """In memory. None where they failed for another reason."""
    cause: str | None = None
    retries: tuple[str, ...] = ()
    peak_memory_bytes: int | None = None
    train_seconds: float | None = None
    test_seconds: float | None = None
    run_seconds: float | None = None
    """One final run, from the start of its process to the end."""
    search_seconds: float | None = None
    checkpoint_bytes: int | None = None


@dataclass(frozen=True)
class Forecast:
    candidates: tuple[CandidateForecast, ...]
    seconds: float
    """The whole study, without the candidates that cannot run."""
    disk_bytes: int
    """What stays when the study is done."""
    peak_disk_bytes: int


@dataclass(frozen=True)
class Cuts:
    """What is left of a study, for every candidate alike."""

    seeds: int
    test_rows: int
    step_share: float = 1.0
    search: bool = True

    def steps(self, planned: int) -> int:
        return max(math.floor(planned * self.step_share), 1)

    def schedule(self, spec: RunSpec) -> Options:
        """The training settings that shorten this run. A warm-up that is given in steps shrinks with it."""
        warmup = {"warmup": self.steps(int(spec.train.warmup))} if spec.train.warmup >= 1 else {}
        return {"steps": self.steps(spec.steps), "epochs": None, **warmup}


class Forecaster:
    """`measured` holds the result of each candidate's forecast run, by its name."""

    def __init__(
        self, plan: "Plan", measured: Mapping[str, Result], folder: StudyFolder, at_once: int
    ) -> None:
        self._plan = plan
        self._measured = measured
        self._folder = folder
        self._at_once = at_once
        self._candidates = [candidate for candidate in plan.candidates if candidate.spec]
        self.whole = Cuts(len(plan.study.seeds), plan.data.splits["test"].rows)

    def forecast(self, cuts: Cuts | None = None) -> Forecast:
        cuts = cuts or self.whole
        rows = [self._candidate(candidate, cuts) for candidate in self._candidates]
        chains = [(row.search_seconds or 0, row.run_seconds or 0) for row in rows]
        work = self._baseline_seconds(cuts) + sum(search + cuts.seeds * run for search, run in chains)
        kept, passing = self._disk_bytes(cuts)
        seconds = max(work / self._at_once, *map(sum, chains), 0)
        return Forecast(tuple(rows), seconds, kept, kept + passing)

    def _candidate(self, candidate: "CandidatePlan", cuts: Cuts) -> CandidateForecast:
        result = self._measured[candidate.name]
        if result.status != "done":
            fits = False if result.status == "out_of_memory" else None
            return CandidateForecast(candidate.name, result.status, fits, result.cause)
        schedule = cuts.schedule(candidate.template)
        costs = self._costs(candidate.template.with_training(**schedule), result)
        search = candidate.search(self._plan.study.seeds) if cuts.search else None
        test_seconds = costs.examination("test", cuts.test_rows)
        return CandidateForecast(
            candidate.name,
            result.status,
            fits=True,
            retries=result.retries,
            peak_memory_bytes=result.peak_memory_bytes,
            train_seconds=costs.spec.steps * costs.pace.step_seconds,
            test_seconds=test_seconds,
            run_seconds=costs.before_the_test() + test_seconds,
            search_seconds=costs.search(search.with_training(**schedule)) if search else None,
            checkpoint_bytes=result.checkpoint_bytes,
        )

    def _baseline_seconds(self, cuts: Cuts) -> float:
        """At the pace of the quickest candidate. An untrained model seldom stops before the limit."""
        costs = [
            self._costs(self._plan.baseline, result) for result in self._measured.values() if result.pace
        ]
        return min(
            (
                each.start_up(trains=False) + each.examination("test", cuts.test_rows, rambling=True)
                for each in costs
            ),
            default=0,
        )

    def _costs(self, spec: RunSpec, result: Result) -> "_Costs":
        assert result.pace, "a forecast that is done has measured its pace"
        passages = self._folder.read_general_text(spec.general_text) if spec.general_text else []
        data = Tokenized.load(self._folder.data(spec.data.folder))
        return _Costs(spec, result, result.pace, data, sum(map(len, passages)))

    def _disk_bytes(self, cuts: Cuts) -> tuple[int, int]:
        """What stays, and the most that checkpoints take beside it."""
        study = self._plan.study
        copies = {"all": cuts.seeds, "best": 1, "none": 0}[study.keep]
        test = self._plan.data.splits["test"]
        predictions = cuts.test_rows * (
            _BYTES_PER_PREDICTION + 2 * _BYTES_PER_TOKEN * test.median_tokens * test.trained_share
        )
        kept, passing = size_bytes(self._folder.path / "data") + predictions, [0]
        for candidate in self._candidates:
            if (result := self._measured[candidate.name]).pace:
                kept += copies * (result.checkpoint_bytes or 0) + cuts.seeds * predictions
                role = "search" if cuts.search and len(candidate.rates) > 1 else "final"
                passing.append(_CHECKPOINTS_AT_ONCE[role] * result.pace.resume_bytes)
        return int(kept), self._at_once * max(passing)


@dataclass(frozen=True)
class _Costs:
    """The seconds that the parts of one candidate's runs take."""

    spec: RunSpec
    result: Result
    pace: Timings
    data: Tokenized
    general_tokens: int

    def start_up(self, *, trains: bool = True) -> float:
        return self.pace.start_seconds + self._phase("load") + (self._phase("check") if trains else 0)

    def before_the_test(self) -> float:
        training = self.spec.steps * self.pace.step_seconds
        every = self.spec.train.checkpoint_every
        checkpoints = (self.spec.steps // every if every else training // CHECKPOINT_SECONDS) + 0.5
        return (
            self.start_up()
            + training
            + checkpoints * self.pace.resume_seconds
            + len(self.spec.validation_steps) * self._validation(len(self.data.splits["validation"]))
            + self._phase("save")
            + self.general_tokens * self.pace.general_seconds_per_token
        )

    def search(self, search: RunSpec) -> float:
        """Of one that does not widen."""
        from tuneoff.jobs.search import search_sample_size, search_stretches

        pace, rows = self.pace, len(self.data.splits["validation"])
        return self.start_up() + sum(
            len(stretch) * pace.step_seconds
            + self._validation(min(search_sample_size(search, stretch.stop), rows))
            + pace.resume_seconds
            for stretch in search_stretches(search)
        )

    def examination(self, name: SplitName, rows: int, *, rambling: bool = False) -> float:
        """Outputs are taken to be as long as their references."""
        split, pace, limit = self.data.splits[name], self.pace, self.spec.generate.max_new_tokens or 1
        if not pace.token_seconds:
            return self._loss(split, rows)
        lengths = np.clip(split.lengths - split.prompt_lengths, limit if rambling else 1, limit)
        # The first token comes with the prompt. The last passes, with few rows, cost what a lone row's do.
        further = lengths - 1
        together = rows * further.mean() * pace.token_seconds
        return float(
            pace.generation_start_seconds
            + rows * pace.prompt_seconds
            + together
            + further.max() * pace.pass_seconds / 2
        )

    def _validation(self, rows: int) -> float:
        split = self.data.splits["validation"]
        generating = self.examination("validation", len(split)) if self.pace.validates_by_metric else 0
        return self._loss(split, rows) + generating

    def _loss(self, split: TokenizedSplit, rows: int) -> float:
        return float(rows * split.lengths.mean() * self.pace.loss_seconds_per_token)

    def _phase(self, name: str) -> float:
        return (self.result.phases[name].seconds or 0) if name in self.result.phases else 0
