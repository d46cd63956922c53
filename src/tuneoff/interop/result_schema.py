"""What we read of a PEFT result file. Its six schemas differ in two renamed keys and in added ones."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from tuneoff.spec import MetricRef
from tuneoff.store import Status

Seconds = Annotated[float, Field(ge=0, le=1e12, strict=True, allow_inf_nan=False)]
Whole = Annotated[int, Field(ge=0, le=10**18)]


class Part(BaseModel):
    """A part of a result file. Unknown keys are let through, so that a later schema reads too."""

    model_config = ConfigDict(frozen=True)


class OptimizerKwargs(Part):
    lr: float | None = None


class TrainConfig(Part):
    model_config = ConfigDict(extra="allow")  # Runs are seeds of one candidate only if all of it agrees.

    model_id: str | None = None
    seed: int | None = Field(default=None, exclude=True)
    optimizer_kwargs: OptimizerKwargs = OptimizerKwargs()


class RunInfo(Part):
    experiment_name: str = Field(min_length=1, max_length=300)
    created_at: str | None = None
    total_time: Seconds | None = None
    train_config: TrainConfig = TrainConfig()
    error_msg: str | None = None


class MetricsRow(Part):
    """The figures of one validation, or in the last row those of the test."""

    step: Whole | None = None
    train_time: Seconds | None = Field(default=None, alias="train time")
    test_accuracy: Annotated[float, Field(ge=0, le=1, strict=True)] | None = Field(
        default=None, alias="test accuracy"
    )
    total_tokens: Whole | None = Field(default=None, alias="train total tokens")
    forgetting: float | None = None


class TrainInfo(Part):
    status: Literal["success", "canceled", "cancelled", "failed"]
    memory_max: Whole | None = Field(
        default=None, validation_alias=AliasChoices("accelerator_memory_max", "cuda_memory_max")
    )
    file_size: Whole | None = None
    num_trainable_params: Whole | None = None
    num_total_params: Whole | None = None
    metrics: list[MetricsRow] = []


class SystemInfo(Part):
    accelerator: str | None = Field(default=None, validation_alias=AliasChoices("accelerator", "gpu"))


class Revision(Part):
    sha: str | None = None


class Addendum(Part):
    """What PEFT's schema takes for granted, in a file that tuneoff wrote for any task."""

    status: Status
    metric: MetricRef
    test_digest: str
    test_items: Annotated[Whole, Field(gt=0)] | None
    device_shared: bool | None = None


class MetaInfo(Part):
    system_info: SystemInfo = SystemInfo()
    dataset_info: dict[str, Revision] = {}
    tuneoff: Addendum | None = None


class ResultFile(Part):
    run_info: RunInfo
    train_info: TrainInfo
    meta_info: MetaInfo = MetaInfo()
