"""A study's memory, duration and disk space, worked out from a few measured steps of each candidate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from tuneoff.files import size_bytes
from tuneoff.report import format_duration
from tuneoff.spec import Options, RunSpec, TrainSpec
from tuneoff.store import Result, Status, StudyFolder
from tuneoff.study.forecast.durations import Durations
from tuneoff.study.plan import Plan, ReadyPlan, TrainedPlan

# A run keeps two checkpoints and its best weights, and writes another. A search that is short of memory
# keeps one for each surviving rate.
_CHECKPOINTS_AT_ONCE = {"run": 4, "search": 6}
_BYTES_PER_PREDICTION = 120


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
    """The whole study, without the candidates that cannot run, if a race is decided in its first round."""
    most_seconds: float
    """If a race takes every candidate to its cap. With fixed seeds, the same as `seconds`."""
    disk_bytes: int
    """What stays when the study is done, after `seconds`."""
    peak_disk_bytes: int
    """The most that it may need at any time, up to `most_seconds`."""

    @property
    def duration(self) -> str:
        least, most = format_duration(self.seconds), format_duration(self.most_seconds)
        return f"about {least}" + (f", or up to {most} if the race is close" if most != least else "")


@dataclass(frozen=True)
class Cuts:
    """What is left of a study, for every candidate alike."""

    seeds: int
    """The most that a candidate gets."""
    test_rows: int
    step_share: float = 1.0
    search: bool = True

    def steps(self, planned: int) -> int:
        return max(math.floor(planned * self.step_share), 1)

    def schedule(self, spec: TrainSpec) -> Options:
        """The training settings that shorten this run. What else is given in steps shrinks with it."""
        train = spec.train
        shorter: Options = {"steps": self.steps(spec.steps), "epochs": None}
        if train.warmup >= 1:
            shorter["warmup"] = self.steps(int(train.warmup))
        if train.select == "best" and train.eval_every:
            shorter["eval_every"] = math.ceil(train.eval_every * self.step_share)
        return shorter | {"select": train.select}


class Forecaster:
    """Makes forecasts from each trained candidate's profile and each endpoint's seconds, by their names."""

    def __init__(
        self,
        plan: Plan,
        measured: Mapping[str, Result],
        folder: StudyFolder,
        at_once: int,
        endpoint_seconds: Mapping[str, float] | None = None,
    ) -> None:
        self._plan = plan
        self._measured = measured
        self._folder = folder
        self._at_once = at_once
        self._endpoint_seconds = endpoint_seconds or {}
        self.whole = Cuts(len(plan.study.possible_seeds), len(plan.task.splits["test"]))
        self._durations = {
            candidate.name: self._measure(candidate.run)
            for candidate in plan.trained
            if measured[candidate.name].status == "done"
        }

    def _measure(self, run: RunSpec) -> Durations:
        passages = self._folder.read_general_text(run.general_text) if run.general_text else []
        return Durations.measured(
            self._measured[run.name], self._plan.tokens[run.token_files.folder], sum(map(len, passages))
        )

    def forecast(self, cuts: Cuts | None = None) -> Forecast:
        plan, cuts = self._plan, cuts or self.whole
        trained = {each.name: self._candidate(each, cuts) for each in plan.trained}
        ready = {each.name: self._ready(each, cuts) for each in plan.ready}
        chains = [(row.search_seconds or 0, row.run_seconds or 0) for row in trained.values()]
        in_workers = sum(ready[each.name].run_seconds or 0 for each in plan.ready if each.run.tokens)
        beforehand = sum(row.run_seconds or 0 for row in ready.values()) - in_workers
        first = min(plan.study.certain_seeds, cuts.seeds)
        work = in_workers + sum(search + first * run for search, run in chains)
        seconds = beforehand + max(work / self._at_once, *map(sum, chains), 0)
        # Each further round waits for its slowest run.
        runs = [run for _, run in chains]
        most_seconds = seconds + (cuts.seeds - first) * max(sum(runs) / self._at_once, *runs, 0)
        rows = tuple((trained | ready)[each.name] for each in plan.candidates)
        kept, _ = self._disk_bytes(replace(cuts, seeds=first))
        return Forecast(rows, seconds, most_seconds, kept, sum(self._disk_bytes(cuts)))

    def _ready(self, ready: ReadyPlan, cuts: Cuts) -> CandidateForecast:
        """A model is taken to be as quick as the quickest trained candidate on it, or else on any model."""
        if not ready.run.tokens:
            seconds = self._endpoint_seconds.get(ready.name, 0) * cuts.test_rows / self.whole.test_rows
            return CandidateForecast(ready.name, "done", fits=True, test_seconds=seconds, run_seconds=seconds)
        if not self._durations:
            return CandidateForecast(ready.name, "pending", None, "It is not timed, as nothing is trained.")
        digest = ready.run.pretrained.model_digest
        same = [each.name for each in self._plan.trained if each.training.model_digest == digest]
        alike = [self._durations[name] for name in same if name in self._durations]
        seconds = min(each.job(ready.run, cuts.test_rows) for each in alike or self._durations.values())
        return CandidateForecast(ready.name, "done", fits=True if alike else None, run_seconds=seconds)

    def _candidate(self, candidate: TrainedPlan, cuts: Cuts) -> CandidateForecast:
        result = self._measured[candidate.name]
        if result.status != "done":
            fits = False if result.status == "out_of_memory" else None
            return CandidateForecast(candidate.name, result.status, fits, result.cause)
        durations = self._durations[candidate.name]
        cut = replace(
            candidate, training=candidate.training.with_training(**cuts.schedule(candidate.training))
        )
        run = cut.runs(seeds=1)[0]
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
        plan = self._plan
        copies = {"all": cuts.seeds, "best": 1, "none": 0}[plan.study.keep]
        answer_bytes = fmean(len(each.reference.encode()) for each in plan.task.splits["test"])
        predictions = cuts.test_rows * (_BYTES_PER_PREDICTION + 2 * answer_bytes)
        kept, passing = size_bytes(self._folder.path / "data") + len(plan.ready) * predictions, [0]
        for candidate in plan.trained:
            if (result := self._measured[candidate.name]).timings:
                kept += copies * (result.checkpoint_bytes or 0) + cuts.seeds * predictions
                job = "search" if cuts.search and candidate.search else "run"
                passing.append(_CHECKPOINTS_AT_ONCE[job] * result.timings.resume_bytes)
        return int(kept), self._at_once * max(passing)
