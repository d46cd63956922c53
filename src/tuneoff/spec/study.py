"""A study, as its file spells it. A key's description stands below it."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tuneoff.spec.candidate import BASELINES, BaselineName, Candidate
from tuneoff.spec.data import DataSettings
from tuneoff.spec.section import NonNegative, NotBoolean, Positive, Section
from tuneoff.spec.settings import (
    ForgettingSettings,
    GenerateSettings,
    ModelSettings,
    Options,
    Texts,
    TrainSettings,
    as_switch,
)

FIRST_SEEDS = 3
MOST_SEEDS = 100
DEFAULT_CANDIDATES = ("lora", "ia3", "full")
_MOST_METRICS = 20
Seed = Annotated[int, Field(ge=0, lt=2**32), NotBoolean]
Keep = Literal["all", "best", "none"]


class Race(Section):
    """Three seeds for every candidate, and then one more at a time for those that may be the best."""

    max: Annotated[int, Field(ge=FIRST_SEEDS, le=MOST_SEEDS), NotBoolean] = 10
    """The most seeds that a candidate gets."""


class Study(Section):
    model: ModelSettings | None = None
    """The model to fine-tune. A study of outputs and endpoints needs none."""
    data: DataSettings
    """What to train, validate and test on."""
    metric: Texts = Field(default=(), max_length=_MOST_METRICS)
    """A built-in metric or `file.py:function`. Of several, the first decides. By default the data chooses."""
    train: TrainSettings = TrainSettings()
    """How every candidate trains."""
    generate: GenerateSettings = GenerateSettings()
    """How outputs are generated."""
    forgetting: ForgettingSettings | Literal[False] = ForgettingSettings()
    """The general text on which forgetting is measured, or `false` to leave it unmeasured."""
    candidates: tuple[Candidate, ...] = Field(
        default=tuple(Candidate(name=name, method=name) for name in DEFAULT_CANDIDATES), min_length=1
    )
    """What to compare."""
    baselines: Literal["auto"] | tuple[BaselineName, ...] = "auto"
    """What the candidates must beat: a list, `false` for none, or `auto` for all that suit the task."""
    grid: Options = {}
    """Lists of values to try for every candidate, as if each had them in its own `grid`."""
    seeds: Race | Annotated[tuple[Seed, ...], Field(min_length=1, max_length=MOST_SEEDS)] = Race()
    """`auto` adds seeds until the verdict is decided. Or a count for each candidate, or a list of seeds."""
    margin: NonNegative = 0.03
    """A difference that does not matter, in the metric's own units."""
    keep: Keep = "all"
    """Whose weights stay on disk: every final run's, each candidate's best on validation, or none.

    Weights that were trained under another `keep` are deleted only by `run --prune`."""
    backend: Literal["auto", "fast", "reference"] = "auto"
    """`auto` takes the fast backend where it passes the start-up check; `fast` fails where it does not."""
    hang_seconds: Positive = 120
    """A worker is ended once it has been idle for this long, or busy without progress for 30 times that."""
    sinks: Texts = ()
    """Where else each run's telemetry goes: `console`, `wandb`, `tensorboard` or `mlflow`."""

    @field_validator("forgetting", mode="before")
    @classmethod
    def _forgetting_from_switch(cls, given: Any) -> Any:
        return as_switch(given)

    @field_validator("baselines", mode="before")
    @classmethod
    def _baselines_from_switch(cls, given: Any) -> Any:
        if isinstance(switch := as_switch(given), bool):
            return "auto" if switch else ()
        return [given] if given in BASELINES else given

    @field_validator("seeds", mode="before")
    @classmethod
    def _seeds_from_count(cls, given: Any) -> Any:
        if isinstance(given, list | tuple | range | dict | Race):
            return given
        if given == "auto":
            return Race()
        if isinstance(given, str) and given.isdecimal() and len(given) < 9:
            given = int(given)
        if type(given) is not int or not 1 <= given <= MOST_SEEDS:
            raise ValueError(f"give auto, a count from 1 to {MOST_SEEDS}, or a list of seeds such as [4, 5]")
        return tuple(range(given))

    @field_validator("seeds")
    @classmethod
    def _seeds_differ(cls, seeds: Race | tuple[int, ...]) -> Race | tuple[int, ...]:
        if isinstance(seeds, tuple) and len(set(seeds)) < len(seeds):
            raise ValueError("a repeated seed repeats its run and would understate the noise; list each once")
        return seeds

    @field_validator("candidates", mode="before")
    @classmethod
    def _candidates_from_one(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("candidates")
    @classmethod
    def _names_differ(cls, candidates: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
        for name, count in Counter(candidate.name for candidate in candidates).items():
            if count > 1:
                raise ValueError(f"{count} candidates are called {name!r}; give each its own name")
        return candidates

    @model_validator(mode="after")
    def _has_what_candidates_need(self) -> Self:
        for candidate in self.candidates:
            has_model = self.model or candidate.model.get("name") or candidate.adapter
            # A grid may name the models. The study is checked again once that is expanded.
            if candidate.takes("model") and not (has_model or self.grid or candidate.grid):
                raise ValueError("model: this key is required")
            if candidate.kind in ("trained", "few-shot", "majority", "tfidf") and not self.data.train:
                raise ValueError("data.train: this key is required")
        return self

    @property
    def possible_seeds(self) -> tuple[int, ...]:
        """Every seed that a candidate may come to run, in their order."""
        return tuple(range(self.seeds.max)) if isinstance(self.seeds, Race) else tuple(sorted(self.seeds))

    @property
    def certain_seeds(self) -> int:
        """How many seeds each candidate runs, whatever its scores."""
        return FIRST_SEEDS if isinstance(self.seeds, Race) else len(self.seeds)
