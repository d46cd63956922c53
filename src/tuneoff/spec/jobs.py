"""What a worker is told to do. The ids of a run's later stages include its source's."""

import math
import re
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from tuneoff.spec.ids import id_of, settings_of
from tuneoff.spec.section import Section
from tuneoff.spec.sources import AnySource, GenerateSpec, MetricRef, Pretrained, TrainSpec
from tuneoff.spec.study import Keep

Stage = Literal["train", "forgetting", "predict"]
"""The stages that need a source. Scoring does not."""


class TokensRef(Section):
    folder: str
    """Its name under the study's `data`."""
    digest: str


class PredictSpec(Section):
    """The predict stage: what a source is asked, and how its answers are decoded."""

    data_digest: str
    """Of the test prompts and references: as tokens, or as text for a source without a tokenizer."""
    items_digest: str
    """Of the test examples under the study's own prompt: as text, or as tokens for a loss."""
    rows_digest: str | None = None
    """Of the test rows and their references, whatever the prompt. Scores pair if they share either digest."""
    generate: GenerateSpec
    losses: bool = False
    """Whether each example's loss is measured in place of an output."""

    @property
    def id(self) -> str:
        left_out = {"items_digest": True, "rows_digest": True, "generate": self.losses or {"grows_batch"}}
        return id_of(settings_of(self, left_out))


class Seen(Section):
    """The training data that a source has learnt from."""

    rows: int
    """How many rows it could draw on."""
    examples: int
    """How many it was shown, counting each pass."""
    digest: str
    """Of those rows, under the study's own prompt."""

    @staticmethod
    def examples_in(steps: int, batch_size: int, rows: int) -> int:
        """How many examples so many steps hold. The last step of each pass may be short."""
        passes, further_steps = divmod(steps, math.ceil(rows / batch_size))
        return passes * rows + further_steps * batch_size


class _Job(Section):
    """The work of one worker, in one folder."""

    name: str
    """The candidate's name."""
    source: AnySource
    tokens: TokensRef | None = None
    """None for a source without a model, which needs no worker."""
    items: str | None = None
    """The digest of the stored `Items`: what scoring knows of the rows, beyond their references."""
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
    def pretrained(self) -> Pretrained:
        """The source of a job that needs a worker."""
        assert isinstance(self.source, Pretrained)
        return self.source

    @property
    def token_files(self) -> TokensRef:
        """The tokens of a job that needs a worker."""
        assert self.tokens
        return self.tokens

    @property
    def is_seeded(self) -> bool:
        """Whether another seed would give other outputs."""
        return getattr(self.source, "seed", None) is not None

    @property
    def seed(self) -> int:
        return getattr(self.source, "seed", None) or 0

    @property
    def processes(self) -> int:
        return self.training.train.processes if self.training else 1


class RunSpec(_Job):
    """One source on the test split: train it if it needs that, predict, and score."""

    job: Literal["run"] = "run"
    predict: PredictSpec
    metric: MetricRef
    """The one that decides."""
    other_metrics: tuple[MetricRef, ...] = ()
    baseline: bool = False
    seen: Seen | None = None
    """None where it is unknown, or nothing."""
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
        return id_of(self.source.id, self.predict.id)

    @property
    def stages(self) -> dict[Stage, str]:
        """The id of each stage that this run has, in their order."""
        ids: dict[Stage, str | None] = {
            "train": self.source.id if self.training else None,
            "forgetting": self.general_text and id_of(self.source.id, self.general_text),
            "predict": self.id,
        }
        return {stage: id_ for stage, id_ in ids.items() if id_}

    @property
    def candidate_id(self) -> str:
        """What the runs of one candidate share: everything but the seed."""
        return id_of(self.source.identity() | {"seed": None}, self.predict.id)

    @property
    def label(self) -> str:
        return f"{self.name} seed {self.seed}" if self.is_seeded else self.name


class SearchSpec(_Job):
    """The choice of a candidate's learning rate. It never sees the test split."""

    job: Literal["search"] = "search"
    source: TrainSpec
    tokens: TokensRef
    rates: tuple[float, ...]
    reserve_rates: tuple[float, ...] = ()
    """Further learning rates, which it may add if the best lies at an end of `rates`."""
    refine: bool = False
    """Whether it also tries learning rates between those."""

    @property
    def id(self) -> str:
        return id_of(self.source.id, self.rates, self.reserve_rates, *["refined"] * self.refine)

    @property
    def label(self) -> str:
        return f"{self.name} search"


class ProfileSpec(_Job):
    """A few timed steps and generations of a run, from which a forecast follows."""

    job: Literal["profile"] = "profile"
    source: TrainSpec
    tokens: TokensRef
    predict: PredictSpec
    general_text: str | None = None

    @property
    def id(self) -> str:
        return id_of(self.job, self.source.id, self.predict.id, self.general_text)

    @property
    def label(self) -> str:
        return f"{self.name} forecast"


JobSpec = Annotated[RunSpec | SearchSpec | ProfileSpec, Field(discriminator="job")]
