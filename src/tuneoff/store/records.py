"""The records that a study's folder holds."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Literal

from pydantic import AliasChoices, Field, JsonValue

from tuneoff.store.search import Search
from tuneoff.store.versioned import Record
from tuneoff.telemetry.costs import UNMEASURED, PhaseCost, in_sequence, plus

Status = Literal["done", "diverged", "out_of_memory", "failed", "canceled", "pending"]
AWAITED: frozenset[Status] = frozenset({"pending", "canceled"})
"""Of a run that has no outcome yet, and is taken up when its study next runs."""
BackendName = Literal["fast", "reference"]


class Backend(Record):
    train: BackendName | None = None
    generate: BackendName | None = None


class TokenCounts(Record):
    real: int
    """Every token of every example, padding aside."""
    trained: int
    computed: int
    """What went through the model, padding included and a shared prefix counted once."""


class Timings(Record):
    """How fast a candidate works, as a profile measured it."""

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


class Result(Record):
    """What a job, or one stage of a run, measured. A run's result is the sum of its stages'."""

    status: Status = "done"
    cause: str | None = None
    """Why the run is not `done`."""
    bad_input: bool = False
    """Whether the cause lies in what the user gave, such as unreadable weights or a full disk."""
    started_at: str | None = None
    total_seconds: float | None = None
    processes: int = 1
    resumed_from_step: int | None = None
    steps: int | None = None
    selected_step: int | None = None
    """The step whose weights were kept, where that was chosen on validation."""
    still_improving: bool | None = None
    """Whether validation was still getting clearly better when the training ended."""
    backend: Backend = Backend()
    fallbacks: dict[str, str] = {}
    """Why `train` or `generate` left the fast backend, or why the run did without `float16` or a speed-up."""
    retries: tuple[str, ...] = ()
    """What was made smaller for lack of memory, as sentences."""
    search: Search | None = None
    """What a search tried and chose. Other runs have none."""
    timings: Timings | None = Field(default=None, validation_alias=AliasChoices("timings", "pace"))
    """What a profile measured. Format 1 calls it `pace`."""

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
    weights_digest: str | None = None
    trainable_parameters: int | None = None
    total_parameters: int | None = None
    tokens: TokenCounts | None = None
    phases: dict[str, PhaseCost] = {}

    hardware: str | None = None
    device_shared: bool | None = None
    """Whether another process used the GPU, which makes the costs unreliable."""
    provenance: dict[str, JsonValue] = {}

    def __add__(self, later: "Result") -> "Result":
        """Follow this result with a later one. Costs add up, and the later status counts."""
        phases = {
            name: in_sequence(self.phases.get(name, UNMEASURED), phase)
            for name, phase in later.phases.items()
        }
        return self.model_copy(
            update={key: value for key, value in later if getattr(self, key) is None}
            | {key: getattr(later, key) for key in ("status", "cause", "bad_input")}
            | {
                "total_seconds": plus(self.total_seconds, later.total_seconds),
                "processes": self.processes if self.started_at else later.processes,
                "backend": Backend(**later.backend.model_dump() | self.backend.model_dump(exclude_none=True)),
                "fallbacks": later.fallbacks | self.fallbacks,
                "retries": tuple(dict.fromkeys(self.retries + later.retries)),
                "phases": self.phases | phases,
                "device_shared": self.device_shared
                if later.device_shared is None
                else self.device_shared or later.device_shared,
                "provenance": later.provenance | self.provenance,
            }
        )

    @property
    def diverged_in_training(self) -> bool:
        """Whether the training itself diverged, as it would again in any run that has it."""
        return self.status == "diverged" and self.checkpoint_bytes is None

    @staticmethod
    def combined(results: Iterable["Result"]) -> "Result":
        return reduce(add, results, Result())


class Progress(Record):
    phase: str
    done: int = 0
    total: int = 0
