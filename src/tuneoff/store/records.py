"""The records that a study's folder holds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from tuneoff.spec import MetricRef

Status = Literal["done", "diverged", "out_of_memory", "failed", "canceled", "pending"]
AWAITED: frozenset[Status] = frozenset({"pending", "canceled"})
"""Of a run that has no outcome yet, and is taken up when its study next runs."""
BackendName = Literal["fast", "reference"]


class Record(BaseModel):
    """What was not measured is None, never 0."""

    model_config = ConfigDict(frozen=True)


class Backend(Record):
    train: BackendName | None = None
    generate: BackendName | None = None


class Phase(Record):
    seconds: float | None = None
    peak_memory_bytes: int | None = None
    energy_joules: float | None = None


class TokenCounts(Record):
    real: int
    """Every token of every example, padding aside."""
    trained: int
    computed: int
    """What went through the model, padding included and a shared prefix counted once."""


class Trial(Record):
    """One rate, measured on validation after `step` steps. Without a loss, it had diverged by then."""

    lr: float
    step: int
    validation_loss: float | None = None
    validation_score: float | None = None
    """Measured only where the search chooses by the metric."""


class Search(Record):
    trials: tuple[Trial, ...] = ()
    """In the order in which they were measured."""
    lr: float | None = None
    """The chosen rate."""
    at_edge: bool = False
    """Whether no rate beyond the chosen one was tried, so that a better one may lie there."""


class Timings(Record):
    """How fast a candidate works, as a forecast measured it."""

    start_seconds: float
    """For the worker's process to start and import what it needs."""
    step_seconds: float
    resume_seconds: float
    """To write one checkpoint with the optimizer's state, which takes `resume_bytes`."""
    resume_bytes: int
    loss_seconds_per_token: float
    general_seconds_per_token: float = 0
    """For the loss on general text, where no token is shared and each is a target."""
    generation_start_seconds: float = 0
    prompt_seconds: float = 0
    pass_seconds: float = 0
    """To generate one token of a lone output."""
    token_seconds: float = 0
    """To generate one token of one output in a full batch."""
    validates_by_metric: bool = False
    """Whether each validation generates, as the study or the method may demand."""


class Result(Record):
    status: Status
    cause: str | None = None
    """Why the run is not `done`."""
    bad_input: bool = False
    """Whether the cause lies in what the user gave, such as unreadable weights or a full disk."""
    started_at: str | None = None
    total_seconds: float | None = None
    processes: int = 1
    resumed_from_step: int | None = None
    steps: int | None = None
    backend: Backend = Backend()
    fallbacks: dict[str, str] = {}
    """Why `train` or `generate` left the fast path, or why the run did without `float16` or a speed-up."""
    retries: tuple[str, ...] = ()
    """What was made smaller for lack of memory, as sentences."""
    search: Search | None = None
    """What a search tried and chose. Other runs have none."""
    pace: Timings | None = None
    """What a forecast measured."""

    score: float | None = None
    test_items: int | None = None
    validation_loss: float | None = None
    validation_score: float | None = None
    forgetting: float | None = None

    train_seconds: float | None = None
    test_seconds: float | None = None
    tokens_per_second: float | None = None
    peak_memory_bytes: int | None = None
    checkpoint_bytes: int | None = None
    trainable_parameters: int | None = None
    total_parameters: int | None = None
    tokens: TokenCounts | None = None
    phases: dict[str, Phase] = {}

    hardware: str | None = None
    device_shared: bool | None = None
    """Whether another process used the GPU, which makes the costs unreliable."""
    provenance: dict[str, JsonValue] = {}


class Prediction(Record):
    id: str
    split: str
    output: str | None
    """None where the metric is the loss, and nothing is generated."""
    reference: str
    score: float
    parsed: bool = True
    """False where the scorer found no answer in the output."""
    cut_off: bool = False
    """True where the length limit ended the output."""


class Rescored(Record):
    """The test outputs of a run under another metric, in the order of its predictions."""

    metric: MetricRef
    scores: tuple[float, ...]
    parsed: tuple[bool, ...]


class Progress(Record):
    phase: str
    done: int = 0
    total: int = 0


class PlannedCandidate(Record):
    name: str
    runs: tuple[str, ...] = ()
    """The folder names of its final runs, in seed order. Empty until its rate is chosen."""
    search: str | None = None
    """The folder name of the run that chooses its rate, unless the study gives one."""


class Manifest(Record):
    """The study that last ran in a folder, and which of the folder's runs belong to it."""

    study: dict[str, JsonValue]
    metric: MetricRef
    margin: float
    baseline: str
    candidates: tuple[PlannedCandidate, ...]
    warnings: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """The arguments of the `tuneoff` command that runs this study, where it came from a file."""
