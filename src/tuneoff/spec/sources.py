"""Sources: whatever answers the test prompts."""

from typing import Any, Literal, Self

from tuneoff.spec.candidate import EndpointSettings
from tuneoff.spec.ids import id_of, settings_of
from tuneoff.spec.section import Section
from tuneoff.spec.settings import GenerateSettings, ModelSettings, Options, TrainSettings

# Names, paths and logging: what can change without changing the answers.
_NOT_IN_ID: dict[str, Any] = {
    "model": {"name", "revision", "trust_remote_code"},
    "train": {"eval_every", "checkpoint_every", "epochs", "max_length"},
    "validation": {"metric": True, "generate": {"one_line", "grows_batch"}},
    "adapter": True,
    "file": True,
    "endpoint": {"key_env", "concurrency", "timeout_seconds", "retries"},
}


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


class GenerateSpec(GenerateSettings):
    """`generate` as planning has settled it."""

    one_line: bool = False
    """Whether an output ends at the first line break after its answer."""
    labels: tuple[tuple[int, ...], ...] = ()
    """Under `constrain: labels`, the tokens of each label, with the stop token that follows it."""
    grows_batch: bool = False
    """Whether the study left `batch_size` out, so that the fast backend may go beyond it."""


class _Source(Section):
    @property
    def id(self) -> str:
        return id_of(self.identity())

    def identity(self) -> dict[str, Any]:
        """The settings that decide what this source answers."""
        return settings_of(self, _NOT_IN_ID)


class Pretrained(_Source):
    """A base model, and how it is run. It is the simplest source of outputs."""

    model: ModelSettings
    model_digest: str
    """A Hub model's commit, or a hash of a folder's files."""
    backend: Literal["auto", "fast", "reference"]

    def in_float32(self) -> Self:
        """The same without 16-bit types, for a model that overflows in float16."""
        key = "compute_dtype" if self.model.is_quantized else "dtype"
        return self.model_copy(update={"model": self.model.model_copy(update={key: "float32"})})


class Adapter(Pretrained):
    """A base model with someone's trained adapter."""

    adapter: str
    """A folder, or a name on the Hub."""
    adapter_digest: str
    """The Hub's commit, or a hash of the folder's files."""


class ValidationByMetric(Section):
    """What a training depends on, beyond its tokens, when it generates and scores the validation split."""

    data_digest: str
    generate: GenerateSpec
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
        # Where the best validated weights are kept, it matters when they are validated.
        validated = {"validated": self.validation_steps} if self.train.select == "best" else {}
        return super().identity() | {"scorer": scorer} | validated

    @property
    def steps(self) -> int:
        assert self.train.steps is not None, "planning turns epochs into steps"
        return self.train.steps

    @property
    def lr(self) -> float:
        assert isinstance(self.train.lr, float), "planning gives a training one learning rate"
        return self.train.lr

    @property
    def has_masters(self) -> bool:
        """Whether the trained weights are updated in float32, whatever their type in the model."""
        return self.method.peft_type is not None and self.model.adapter_dtype == "float32"

    @property
    def validation_steps(self) -> list[int]:
        every = self.train.eval_every or max(self.steps // 10, 50)
        return [*range(every, self.steps, every), self.steps]

    def in_float32(self) -> Self:
        return super().in_float32().with_training(amp=False)

    def with_training(self, **settings: Any) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update=settings)})


class Classical(_Source):
    """A baseline that learns from the training text without a language model."""

    classical: Literal["majority", "tfidf"]
    data_digest: str
    """Of the training examples."""


class Outputs(_Source):
    """A file of outputs."""

    file: str
    outputs_digest: str
    seed: int | None = None
    """Its place among a candidate's several files."""


class Endpoint(_Source):
    """A model that a server runs."""

    endpoint: EndpointSettings


AnySource = TrainSpec | Adapter | Pretrained | Classical | Outputs | Endpoint
