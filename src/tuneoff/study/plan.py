"""A study, expanded into the specs of its jobs."""

from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from tuneoff import tasks
from tuneoff.spec import ProfileSpec, RunSpec, SearchSpec, Study, TrainSpec
from tuneoff.study.rates import Rates

if TYPE_CHECKING:
    from tuneoff.toolkit import ParameterCount

# Far from the usual seeds, so that adding a seed to a study does not repeat its searches.
_SEARCH_SEED = 1_000_003


@dataclass(frozen=True)
class TrainedPlan:
    """A candidate that is trained. Its runs follow from its search, and their number from the race."""

    run: RunSpec
    """The template for its jobs, with seed 0 and the middle learning rate."""
    training: TrainSpec
    """`run.source`, typed as a TrainSpec."""
    rates: Rates
    seeds: tuple[int, ...]
    """Every seed that it may come to run."""
    parameters: "ParameterCount | None"

    @property
    def name(self) -> str:
        return self.run.name

    def runs(self, lr: float | None = None, seeds: int | None = None) -> list[RunSpec]:
        """Its runs for the first so many seeds, or for all."""
        return [self.run.model_copy(update={"source": self._source(seed, lr)}) for seed in self.seeds[:seeds]]

    @property
    def search(self) -> SearchSpec | None:
        """The search for its learning rate, on a seed that no run uses. A single rate needs none."""
        if len(self.rates.tried) == 1:
            return None
        seed = next(seed for seed in count(_SEARCH_SEED) if seed not in self.seeds)
        return SearchSpec(
            name=self.name,
            source=self._source(seed, self.rates.tried[0]),
            tokens=self.run.token_files,
            items=self.run.items,
            origin=self.run.origin,
            rates=self.rates.tried,
            reserve_rates=self.rates.reserve,
            refine=bool(self.rates.reserve),
        )

    @property
    def profile(self) -> ProfileSpec:
        return ProfileSpec(
            **{key: value for key, value in self.run if key in ProfileSpec.model_fields and key != "job"}
        )

    def _source(self, seed: int, lr: float | None) -> TrainSpec:
        return self.training.with_training(lr=lr or self.training.lr).model_copy(update={"seed": seed})


@dataclass(frozen=True)
class ReadyPlan:
    """A candidate or baseline that trains no language model, so that its runs are known from the start."""

    runs: tuple[RunSpec, ...]
    """One, or one for each file of outputs."""
    task: tasks.Task
    """The rows as it gets them."""
    outputs: tuple[list[str], ...] = ()
    """What each of its files holds."""

    @property
    def run(self) -> RunSpec:
        return self.runs[0]

    @property
    def name(self) -> str:
        return self.run.name


CandidatePlan = TrainedPlan | ReadyPlan


@dataclass(frozen=True)
class Plan:
    study: Study
    task: tasks.Task
    metrics: tuple[tasks.Metric, ...]
    """The first decides."""
    candidates: tuple[CandidatePlan, ...]
    """Those that can run. Each of the others is an error among the problems."""
    baselines: tuple[ReadyPlan, ...]
    untrained: RunSpec | None
    """The run of the study's own model as it is, where it has one."""
    tokens: dict[str, tasks.Tokenized]
    """By the name of their folder."""
    data: tasks.DataAudit | None
    """Of the first tokens. None where no model runs here."""
    problems: tuple[tasks.Problem, ...]

    @property
    def metric(self) -> tasks.Metric:
        return self.metrics[0]

    @property
    def trained(self) -> list[TrainedPlan]:
        return [each for each in self.candidates if isinstance(each, TrainedPlan)]

    @property
    def ready(self) -> list[ReadyPlan]:
        """The baselines, and the candidates that train nothing."""
        return [each for each in (*self.baselines, *self.candidates) if isinstance(each, ReadyPlan)]

    @property
    def most_processes(self) -> int:
        return max(candidate.run.processes for candidate in self.candidates)
