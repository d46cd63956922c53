"""One run, with every setting resolved: all that a worker needs."""

import re
from typing import Any, Literal

from pydantic import JsonValue

from tuneoff.files import digest
from tuneoff.spec.section import Section
from tuneoff.spec.study import GenerateSettings, ModelSettings, Options, TrainSettings

_ID_LENGTH = 12
# Names, paths and logging: what can change without changing a result.
_NOT_IDENTITY: dict[str, Any] = {
    "name": True,
    "model": {"name", "revision", "trust_remote_code"},
    "train": {"eval_every", "checkpoint_every", "epochs", "max_length"},
    "data": {"folder"},
    "metric": {"name"},
    "origin": True,
    "sinks": True,
}


class Method(Section):
    peft_type: str | None = None
    """None trains the model's own weights."""
    options: Options = {}


class DataRef(Section):
    folder: str
    """The name of the tokenised data's folder, under the study's `data`."""
    digest: str
    test_digest: str
    """Of the test examples: as text, or as tokens for a loss. Only scores that share it are paired."""


class MetricRef(Section):
    name: str
    fingerprint: str
    higher_is_better: bool


class RunSpec(Section):
    name: str
    """The candidate's name."""
    role: Literal["baseline", "search", "final", "forecast"]
    """A baseline is not trained. A search chooses a rate and never sees the test split."""
    seed: int
    model: ModelSettings
    model_digest: str
    """A Hub model's commit, or a hash of a folder's files."""
    method: Method = Method()
    train: TrainSettings = TrainSettings()
    reserve_rates: tuple[float, ...] = ()
    """The rates beyond `train.lr` into which a search may widen."""
    generate: GenerateSettings
    data: DataRef
    general_text: str | None = None
    """The digest of the tokenised text on which forgetting is measured."""
    metric: MetricRef
    backend: Literal["auto", "fast", "reference"]
    origin: dict[str, JsonValue] = {}
    """Where the model and the data came from."""
    sinks: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self._digest(_NOT_IDENTITY)

    @property
    def candidate_id(self) -> str:
        """What the runs of one candidate share: everything but the seed."""
        return self._digest(_NOT_IDENTITY | {"seed": True})

    def _digest(self, left_out: dict[str, Any]) -> str:
        # Defaults are left out so that a setting added in a later release keeps existing ids.
        return digest(self.model_dump(mode="json", exclude=left_out, exclude_defaults=True))[:_ID_LENGTH]

    @property
    def label(self) -> str:
        """How progress and trackers call this run."""
        details = {"baseline": "", "final": f" seed {self.seed}"}
        return self.name + details.get(self.role, f" {self.role}")

    @property
    def folder_name(self) -> str:
        readable = re.sub(r"[^a-z0-9+.]+", "-", self.label.lower())[-60:].strip("-.")
        return f"{readable}-{self.id}"

    @property
    def steps(self) -> int:
        assert self.train.steps is not None, "planning turns epochs into steps"
        return self.train.steps

    @property
    def lr(self) -> float:
        assert isinstance(self.train.lr, float), "planning gives a run one rate"
        return self.train.lr

    @property
    def rates(self) -> tuple[float, ...]:
        assert isinstance(self.train.lr, tuple), "planning gives a search several rates"
        return self.train.lr

    @property
    def validation_steps(self) -> list[int]:
        every = self.train.eval_every or max(self.steps // 10, 50)
        return [*range(every, self.steps, every), self.steps]

    def in_float32(self) -> "RunSpec":
        """The same run without 16-bit types, for a model that overflows in float16."""
        key = "compute_dtype" if self.model.is_quantized else "dtype"
        model = self.model.model_copy(update={key: "float32"})
        return self.with_training(amp=False).model_copy(update={"model": model})

    def with_training(self, **settings: Any) -> "RunSpec":
        return self.model_copy(update={"train": self.train.model_copy(update=settings)})
