"""What is known about candidates, wherever it was read from."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

import numpy as np

from tuneoff.compare.comparison import CandidateSummary
from tuneoff.compare.intervals import Floats, Interval, Sample
from tuneoff.compare.limits import Limits
from tuneoff.spec import MetricRef
from tuneoff.store import AWAITED, Backend, BackendName, Result, Search


@dataclass(frozen=True)
class RunEvidence:
    path: str
    result: Result
    seed: int | None = None
    lr: float | None = None
    metric: MetricRef | None = None
    test_data: str | None = None
    """Equal for runs that were tested on the same items."""
    scores: Floats | None = None
    """One for each test item, in the order of their ids, where they are known."""
    unparsed: float | None = None
    cut_off: float | None = None
    truncated: int = 0
    """How many test prompts lost their start, to fit the context."""


@dataclass(frozen=True)
class Entry:
    """One candidate's runs, in seed order."""

    name: str
    runs: tuple[RunEvidence, ...]
    obstacle: Result | None = None
    """Why there are no final runs, where there are none."""
    search: Search | None = None

    @cached_property
    def finished(self) -> list[RunEvidence]:
        return [run for run in self.runs if run.result.status == "done"]

    @cached_property
    def ending(self) -> Result:
        """A single failed seed fails the candidate: leaving it out would flatter the rest."""
        unfinished = [run.result for run in self.runs if run.result.status != "done"]
        worst_first = sorted(unfinished, key=lambda result: result.status in AWAITED)
        return self.obstacle or (worst_first or [self.runs[0].result])[0]

    @property
    def is_awaited(self) -> bool:
        return self.ending.status in AWAITED

    @cached_property
    def sample(self) -> Sample | None:
        if not self.finished or not (self.ending.status == "done" or self.is_awaited):
            return None
        if known := [run for run in self.finished if run.scores is not None]:
            return Sample.of(np.array([run.scores for run in known]), [run.seed or 0 for run in known])
        shares = [run.result.score for run in self.finished if run.result.score is not None]
        items = self.finished[0].result.test_items
        return Sample(np.array(shares), items) if shares and items else None

    @cached_property
    def score(self) -> Interval | None:
        return self.sample.interval if self.sample else None

    @property
    def test_data(self) -> str | None:
        return self.finished[0].test_data if self.finished else None

    @property
    def hardware(self) -> list[str]:
        """Where each run that gives costs was measured."""
        return [run.result.hardware for run in self.finished if run.result.hardware]

    @cached_property
    def summary(self) -> CandidateSummary:
        results = [run.result for run in self.runs]
        return CandidateSummary(
            name=self.name,
            status=self.ending.status,
            cause=self.ending.cause,
            lr=next((run.lr for run in self.runs if run.lr is not None), None),
            seeds=tuple(run.seed for run in self.runs if run.seed is not None),
            score=self.score,
            unparsed=_mean([run.unparsed for run in self.finished]),
            cut_off=_mean([run.cut_off for run in self.finished]),
            forgetting=self._median("forgetting"),
            train_seconds=self._median("train_seconds"),
            test_seconds=self._median("test_seconds"),
            tokens_per_second=self._median("tokens_per_second"),
            peak_memory_bytes=_whole(self._median("peak_memory_bytes")),
            checkpoint_bytes=_whole(self._median("checkpoint_bytes")),
            trainable_parameters=next(
                filter(None, (result.trainable_parameters for result in results)), None
            ),
            total_parameters=next(filter(None, (result.total_parameters for result in results)), None),
            backend=Backend(
                train=_slowest([result.backend.train for result in results]),
                generate=_slowest([result.backend.generate for result in results]),
            ),
            fallbacks={job: why for result in results for job, why in result.fallbacks.items()},
            hardware=tuple(sorted({result.hardware for result in results if result.hardware})),
            device_shared=any(result.device_shared for result in results),
            runs=tuple(run.path for run in self.runs),
            search=self.search,
            retries=tuple(dict.fromkeys(retry for result in results for retry in result.retries)),
        )

    def over(self, limits: Limits) -> tuple[str, ...]:
        if not self.score:
            return ()
        row = self.summary
        return tuple(limits.exceeded(row.peak_memory_bytes, row.checkpoint_bytes, row.forgetting))

    def _median(self, measure: str) -> float | None:
        values = [value for run in self.finished if (value := getattr(run.result, measure)) is not None]
        return median(values) if values else None


@dataclass
class Evidence:
    entries: list[Entry] = field(default_factory=list)
    baselines: list[Entry] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _slowest(paths: list[BackendName | None]) -> BackendName | None:
    return "reference" if "reference" in paths else "fast" if "fast" in paths else None
