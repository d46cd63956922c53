"""What a worker is told to do, and the id of each stage.

An id hashes only what changes its stage's result. The forgetting and predict ids include the source's.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue

from tuneoff.files import digest
from tuneoff.spec.section import Section
from tuneoff.spec.study import GenerateSettings, Keep, ModelSettings, Options, TrainSettings

Stage = Literal["train", "forgetting", "predict"]
"""The stages that need a model. Scoring does not."""

_ID_LENGTH = 12
# Names, paths and logging: what can change without changing the weights.
_NOT_IN_SOURCE_ID: dict[str, Any] = {
    "model": {"name", "revision", "trust_remote_code"},
    "train": {"eval_every", "checkpoint_every", "epochs", "max_length"},
    "validation": {"metric"},
}


def _id(*parts: Any) -> str:
    return digest(parts)[:_ID_LENGTH]


def _settings(section: Section, exclude: Any) -> dict[str, Any]:
    """Defaults are left out, so that a setting added in a later release keeps existing ids."""
    return section.model_dump(mode="json", exclude=exclude, exclude_defaults=True)


class Method(Section):
    peft_type: str | None = None
    """None trains the model's own weights."""
    options: Options = {}

    @property
    def sees_later_tokens(self) -> bool:
        """Whether the method's loss is too good to be true, so that only its outputs can be judged."""
        return self.peft_type == "LILY"


class MetricRef(Section):
    name: str
    fingerprint: str
    higher_is_better: bool


class TokensRef(Section):
    folder: str
    """Its name under the study's `data`."""
    digest: str


class Pretrained(Section):
    """A base model, and how it is run. It is the simplest source of outputs."""

    model: ModelSettings
    model_digest: str
    """A Hub model's commit, or a hash of a folder's files."""
    backend: Literal["auto", "fast", "reference"]

    @property
    def id(self) -> str:
        return _id(self.identity())

    def identity(self) -> dict[str, Any]:
        """The settings that decide what this source answers."""
        return _settings(self, _NOT_IN_SOURCE_ID)

    def in_float32(self) -> Self:
        """The same without 16-bit types, for a model that overflows in float16."""
        key = "compute_dtype" if self.model.is_quantized else "dtype"
        return self.model_copy(update={"model": self.model.model_copy(update={key: "float32"})})


class ValidationByMetric(Section):
    """What a training depends on, beyond its tokens, when it generates and scores the validation split."""

    data_digest: str
    generate: GenerateSettings
    metric: MetricRef


class TrainSpec(Pretrained):
    """The train stage, whose weights are a source of outputs."""

    seed: int
    method: Method
    train: TrainSettings
    data_digest: str
    """Of the training and validation tokens."""
    validation: ValidationByMetric | None = None

    def identity(self) -> dict[str, Any]:
        # Without a built-in scorer's revision, as in `exact-2`: an upgrade should train nothing again.
        scorer = self.validation.metric.fingerprint.partition("-")[0] if self.validation else None
        return super().identity() | {"scorer": scorer}

    @property
    def steps(self) -> int:
        assert self.train.steps is not None, "planning turns epochs into steps"
        return self.train.steps

    @property
    def lr(self) -> float:
        assert isinstance(self.train.lr, float), "planning gives a training one learning rate"
        return self.train.lr

    @property
    def validation_steps(self) -> list[int]:
        every = self.train.eval_every or max(self.steps // 10, 50)
        return [*range(every, self.steps, every), self.steps]

    def in_float32(self) -> Self:
        return super().in_float32().with_training(amp=False)

    def with_training(self, **settings: Any) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=settings)})


class PredictSpec(Section):
    """The predict stage: what a source is asked, and how its answers are decoded."""

    data_digest: str
    """Of the test split's tokens and references."""
    items_digest: str
    """Of the test examples: as text, or as tokens for a loss. Only scores that share it are paired."""
    generate: GenerateSettings
    losses: bool = False
    """Whether each example's loss is measured in place of an output."""

    @property
    def id(self) -> str:
        return _id(_settings(self, {"items_digest", "generate"} if self.losses else {"items_digest"}))


class _Job(Section):
    """The work of one worker, in one folder."""

    name: str
    """The candidate's name."""
    source: TrainSpec | Pretrained
    tokens: TokensRef
    origin: dict[str, JsonValue] = {}
    """Where the model and the data came from."""

    @property
    def id(self) -> str:
        raise NotImplementedError

    @property
    def label(self) -> str:
        """What progress and trackers call this job."""
        raise NotImplementedError

    @property
    def folder_name(self) -> str:
        readable = re.sub(r"[^a-z0-9+.]+", "-", self.label.lower())[-60:].strip("-.")
        return f"{readable}-{self.id}"

    @property
    def training(self) -> TrainSpec | None:
        return self.source if isinstance(self.source, TrainSpec) else None

    @property
    def seed(self) -> int:
        return self.training.seed if self.training else 0

    @property
    def processes(self) -> int:
        return self.training.train.processes if self.training else 1


class RunSpec(_Job):
    """One source on the test split: train it if it needs that, predict, and score."""

    job: Literal["run"] = "run"
    predict: PredictSpec
    metric: MetricRef
    general_text: str | None = None
    """The digest of the tokenised text on which forgetting is measured."""
    keep: Keep = "all"
    """The study's `keep` when the weights were trained."""
    sinks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What the audit found in the data."""

    @property
    def id(self) -> str:
        """A hash of the source and what it is asked. Another metric or general text keeps the folder."""
        return _id(self.source.id, self.predict.id)

    @property
    def stages(self) -> dict[Stage, str]:
        """The id of each stage that this run has, in their order."""
        ids: dict[Stage, str | None] = {
            "train": self.source.id if self.training else None,
            "forgetting": self.general_text and _id(self.source.id, self.general_text),
            "predict": self.id,
        }
        return {stage: id_ for stage, id_ in ids.items() if id_}

    @property
    def candidate_id(self) -> str:
        """What the runs of one candidate share: everything but the seed."""
        return _id(self.source.identity() | {"seed": None}, self.predict.id)

    @property
    def label(self) -> str:
        return f"{self.name} seed {self.seed}" if self.training else self.name


class SearchSpec(_Job):
    """The choice of a candidate's learning rate. It never sees the test split."""

    job: Literal["search"] = "search"
    source: TrainSpec
    rates: tuple[float, ...]
    reserve_rates: tuple[float, ...] = ()
    """The rates into which it may widen."""

    @property
    def id(self) -> str:
        return _id(self.source.id, self.rates, self.reserve_rates)

    @property
    def label(self) -> str:
        return f"{self.name} search"


class ProfileSpec(_Job):
    """A few timed steps and generations of a run, from which a forecast follows."""

    job: Literal["profile"] = "profile"
    source: TrainSpec
    predict: PredictSpec
    general_text: str | None = None

    @property
    def id(self) -> str:
        return _id(self.job, self.source.id, self.predict.id, self.general_text)

    @property
    def label(self) -> str:
        return f"{self.name} forecast"


JobSpec = Annotated[RunSpec | SearchSpec | ProfileSpec, Field(discriminator="job")]
