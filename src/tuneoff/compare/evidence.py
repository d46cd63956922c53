"""What is known about candidates, wherever it was read from."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

import numpy as np

from tuneoff.compare.comparison import CandidateSummary
from tuneoff.compare.intervals import Floats, Interval, Ints, Sample
from tuneoff.compare.limits import Limits
from tuneoff.spec import MetricRef, RunSpec, Seen
from tuneoff.spec.candidate import Kind
from tuneoff.spec.sources import Adapter, Classical, Endpoint, Outputs, Pretrained
from tuneoff.spec.study import FIRST_SEEDS
from tuneoff.store import AWAITED, Backend, BackendName, Manifest, Result


@dataclass(frozen=True)
class TestData:
    digests: frozenset[str | None]
    items: int

    def pairs(self, other: "TestData | None") -> bool:
        """Whether both are the same items, whatever the prompts."""
        return other is not None and self.items == other.items and bool(self.digests & other.digests)


@dataclass(frozen=True, eq=False)
class Scores:
    """One run's scores under one metric, in the order of the items' ids."""

    whole: float
    by_item: Floats
    groups: Ints | None
    left_out: Floats | None = None
    """Under a corpus metric, the score without each group."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.by_item), 0 if self.left_out is None else len(self.left_out)


@dataclass(frozen=True)
class RunEvidence:
    path: str
    result: Result
    seed: int | None = None
    lr: float | None = None
    metric: MetricRef | None = None
    test_data: TestData | None = None
    spec: RunSpec | None = None
    """None for PEFT's result files, which have no `scores` either."""
    scores: Scores | None = None
    unparsed: float | None = None
    cut_off: float | None = None
    truncated: int = 0
    """How many test prompts lost their start, to fit the context."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One candidate's runs, in seed order."""

    name: str
    runs: tuple[RunEvidence, ...]
    obstacle: Result | None = None
    """Why there are no final runs, where there are none."""
    searched: Result | None = None
    """The result of its search, if it has one."""
    is_untrained: bool = False
    """Whether it is its study's own model, untrained."""
    groups: Ints | None = None
    """Each test item's group, where some share one."""

    @cached_property
    def spec(self) -> RunSpec | None:
        return next((run.spec for run in self.runs if run.spec), None)

    @property
    def kind(self) -> Kind:
        match source := self.spec and not self.spec.training and self.spec.source:
            case Classical():
                return source.classical
            case Outputs():
                return "outputs"
            case Endpoint():
                return "endpoint"
            case Adapter():
                return "adapter"
            case Pretrained():
                return "few-shot" if self.seen else "untrained"
        return "untrained" if self.is_untrained else "trained"

    @property
    def model(self) -> str | None:
        source = self.spec and self.spec.source
        if isinstance(source, Endpoint):
            return source.endpoint.model
        return source.model.name if isinstance(source, Pretrained) else None

    @property
    def seen(self) -> Seen | None:
        return self.spec.seen if self.spec else None

    @property
    def is_seeded(self) -> bool:
        return self.spec.is_seeded if self.spec else True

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
        if not (known := [run.scores for run in self.finished if run.scores]):
            shares = [run.result.score for run in self.finished if run.result.score is not None]
            items = self.finished[0].result.test_items
            return Sample(np.array(shares), items) if shares and items else None
        if known[0].left_out is None:
            return Sample.of([each.by_item for each in known], self.groups, seeded=self.is_seeded)
        wholes, left_out = (
            np.array([each.whole for each in known]),
            np.array([each.left_out for each in known]),
        )
        return Sample.of_corpus(
            wholes, left_out, len(known[0].by_item), known[0].groups, seeded=self.is_seeded
        )

    @property
    def can_be_picked(self) -> bool:
        """Whether it has finished, or waits only for a further seed of the race."""
        return self.sample is not None and (not self.is_awaited or len(self.finished) >= FIRST_SEEDS)

    def pairs(self, other: "Entry") -> bool:
        """Whether both have scores on the same test items, in as many groups."""
        if not (self.sample and other.sample and self.test_data):
            return False
        return self.test_data.pairs(other.test_data) and self.sample.draw_count == other.sample.draw_count

    @cached_property
    def score(self) -> Interval | None:
        return self.sample.interval if self.sample else None

    @property
    def test_data(self) -> TestData | None:
        return self.finished[0].test_data if self.finished else None

    @property
    def hardware(self) -> list[str]:
        """Where each run that gives costs was measured."""
        return [run.result.hardware for run in self.finished if run.result.hardware]

    @cached_property
    def summary(self) -> CandidateSummary:
        results = [run.result for run in self.runs]
        test_seconds = self._median("test_seconds")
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
            test_seconds=test_seconds,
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
            search=self.searched.search if self.searched else None,
            retries=tuple(dict.fromkeys(retry for result in results for retry in result.retries)),
            kind=self.kind,
            model=self.model,
            training_rows=self.seen.rows if self.seen else None,
            training_digest=self.seen.digest if self.seen else None,
            examples_seen=self.seen.examples if self.seen else None,
            seconds_per_answer=test_seconds / self.sample.items if test_seconds and self.sample else None,
            still_improving=2 * sum(bool(run.result.still_improving) for run in self.finished)
            > len(self.finished),
        )

    def over(self, limits: Limits) -> tuple[str, ...]:
        if not self.score:
            return ()
        row, unmeasured = self.summary, None if self.kind == "trained" else 0
        memory, size = (
            unmeasured if cost is None else cost for cost in (row.peak_memory_bytes, row.checkpoint_bytes)
        )
        return tuple(limits.exceeded(memory, size, unmeasured if row.forgetting is None else row.forgetting))

    def _median(self, measure: str) -> float | None:
        values = [value for run in self.finished if (value := getattr(run.result, measure)) is not None]
        return median(values) if values else None


@dataclass
class Evidence:
    entries: list[Entry] = field(default_factory=list)
    baselines: list[Entry] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _slowest(backends: list[BackendName | None]) -> BackendName | None:
    return "reference" if "reference" in backends else "fast" if "fast" in backends else None
