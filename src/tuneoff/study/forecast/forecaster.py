"""A study's memory, duration and disk space, worked out from a few measured steps of each candidate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tuneoff.files import size_bytes
from tuneoff.spec import Options, RunSpec, TrainSpec
from tuneoff.store import Result, Status, StudyFolder
from tuneoff.study.forecast.durations import Durations

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan

# A run keeps two checkpoints and writes a third. A search keeps one for each surviving rate beside those.
_CHECKPOINTS_AT_ONCE = {"run": 3, "search": 6}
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

    def schedule(self, spec: TrainSpec) -> Options:
        """The training settings that shorten this run. A warm-up that is given in steps shrinks with it."""
        warmup = {"warmup": self.steps(int(spec.train.warmup))} if spec.train.warmup >= 1 else {}
        return {"steps": self.steps(spec.steps), "epochs": None, **warmup}


class Forecaster:
    """Makes forecasts from `measured`, which holds each candidate's profile by its name."""

    def __init__(
        self, plan: "Plan", measured: Mapping[str, Result], folder: StudyFolder, at_once: int
    ) -> None:
        self._plan = plan
        self._measured = measured
        self._folder = folder
        self._at_once = at_once
        self.whole = Cuts(plan.study.certain_seeds, plan.data.splits["test"].rows)
        self._durations = {
            candidate.name: self._measure(candidate.run)
            for candidate in plan.candidates
            if measured[candidate.name].status == "done"
        }

    def _measure(self, run: RunSpec) -> Durations:
        passages = self._folder.read_general_text(run.general_text) if run.general_text else []
        return Durations.measured(
            self._measured[run.name], self._plan.tokens[run.token_files.folder], sum(map(len, passages))
        )

    def forecast(self, cuts: Cuts | None = None) -> Forecast:
        cuts = cuts or self.whole
        rows = [self._candidate(candidate, cuts) for candidate in self._plan.candidates]
        chains = [(row.search_seconds or 0, row.run_seconds or 0) for row in rows]
        # The untrained model is taken to be as quick as the quickest candidate.
        untrained = min(
            (each.job(self._plan.untrained, cuts.test_rows) for each in self._durations.values()), default=0
        )
        work = untrained + sum(search + cuts.seeds * run for search, run in chains)
        kept, passing = self._disk_bytes(cuts)
        seconds = max(work / self._at_once, *map(sum, chains), 0)
        return Forecast(tuple(rows), seconds, kept, kept + passing)

    def _candidate(self, candidate: "CandidatePlan", cuts: Cuts) -> CandidateForecast:
        result = self._measured[candidate.name]
        if result.status != "done":
            fits = False if result.status == "out_of_memory" else None
            return CandidateForecast(candidate.name, result.status, fits, result.cause)
        durations = self._durations[candidate.name]
        cut = replace(
            candidate, training=candidate.training.with_training(**cuts.schedule(candidate.training))
        )
        run = cut.runs()[0]
        return CandidateForecast(
            candidate.name,
            result.status,
            fits=True,
            retries=result.retries,
            peak_memory_bytes=result.peak_memory_bytes,
            train_seconds=cut.training.steps * durations.timings.step_seconds,
            test_seconds=durations.test(run, cuts.test_rows),
            run_seconds=durations.job(run, cuts.test_rows),
            search_seconds=durations.job(cut.search) if cut.search and cuts.search else None,
            checkpoint_bytes=result.checkpoint_bytes,
        )

    def _disk_bytes(self, cuts: Cuts) -> tuple[int, int]:
        """The bytes that stay, and the most that checkpoints take beside it."""
        study = self._plan.study
        copies = {"all": cuts.seeds, "best": 1, "none": 0}[study.keep]
        test = self._plan.data.splits["test"]
        predictions = cuts.test_rows * (
            _BYTES_PER_PREDICTION + 2 * _BYTES_PER_TOKEN * test.median_tokens * test.trained_share
        )
        kept, passing = size_bytes(self._folder.path / "data") + predictions, [0]
        for candidate in self._plan.candidates:
            if (result := self._measured[candidate.name]).timings:
                kept += copies * (result.checkpoint_bytes or 0) + cuts.seeds * predictions
                job = "search" if cuts.search and candidate.search else "run"
                passing.append(_CHECKPOINTS_AT_ONCE[job] * result.timings.resume_bytes)
        return int(kept), self._at_once * max(passing)
