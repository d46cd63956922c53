"""The running totals of a training, and its history by epoch. Both can go into a checkpoint."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from tuneoff.errors import InputError, suggest
from tuneoff.files import StrPath, read_json, write_json
from tuneoff.telemetry.costs import PhaseCost, in_sequence, per_second
from tuneoff.telemetry.values import is_number, plain

COUNTS = ("samples", "tokens", "trained_tokens", "computed_tokens", "accumulation_steps")
_VERSION = 1
# A TrainState's fields while a Recorder adds to them. A count that was never given is absent, and not 0.
Totals = dict[str, Any]


class _Stored:
    """Converts a data class to and from plain dicts and versioned JSON files."""

    def to_dict(self: Any) -> dict[str, Any]:
        return {key: plain(value) for key, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        known = [item.name for item in fields(cls)]  # type: ignore[arg-type]
        for key in values:
            if key not in known:
                raise InputError(f"{cls.__name__} has no field {key!r}. {suggest(key, known)}")
        return cls(**plain(values))

    def save(self, path: StrPath) -> None:
        """Write JSON to exactly this path, atomically."""
        write_json(path, {"version": _VERSION, **self.to_dict()})

    @classmethod
    def load(cls, path: StrPath) -> Self:
        try:
            values = read_json(path)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read a {cls.__name__} from {path}: {error}") from error
        if not isinstance(values, dict) or type(values.get("version")) is not int:
            raise InputError(f"{path} does not hold a {cls.__name__}.")
        if values.pop("version") > _VERSION:
            raise InputError(f"{path} was written by a newer tuneoff. Upgrade tuneoff to read it.")
        return cls.from_dict(values)


@dataclass(frozen=True)
class TrainState(_Stored):
    """Running totals. `steps` counts optimizer steps, and `accumulation_steps` the micro-batches in them."""

    steps: int = 0
    accumulation_steps: int = 0
    epoch: float = 0
    samples: int = 0
    tokens: int = 0
    tokens_per_second: float | None = None
    trained_tokens: int = 0
    computed_tokens: int = 0
    train_seconds: float | None = None
    peak_memory_bytes: int | None = None
    energy_joules: float | None = None

    def __post_init__(self) -> None:
        for item in fields(self):
            value = plain(getattr(self, item.name))
            if not (value is item.default or (is_number(value) and value >= 0)):
                raise InputError(f"TrainState.{item.name} is a number that is not negative, not {value!r}.")
            if item.type is int and type(value) is not int:
                raise InputError(f"TrainState.{item.name} is a whole number, not {value!r}.")
            object.__setattr__(self, item.name, value)


def train_cost(totals: Totals) -> PhaseCost:
    return PhaseCost(totals["train_seconds"], totals["peak_memory_bytes"], totals["energy_joules"])


def add_window(before: Totals, steps: int, values: Mapping[str, Any], cost: PhaseCost) -> Totals:
    """The totals after a window of so many steps, with these reduced values and this cost."""
    after = before | vars(in_sequence(train_cost(before), cost))
    after["steps"] += steps
    after["train_seconds"] = after.pop("seconds")
    if is_number(values.get("epoch")):
        after["epoch"] = values["epoch"]
    for key in COUNTS:
        if (count := values.get(key)) is None:
            continue
        if not (is_number(count) and 0 <= count < math.inf):
            raise InputError(f"{key} is how many there were in a step, not {count!r:.60}.")
        after[key] = before.get(key, 0) + round(count)
    if "tokens" in after:
        timed = after["tokens"] - _untimed_tokens(before)
        after["tokens_per_second"] = per_second(timed, after["train_seconds"])
    return after


def _untimed_tokens(totals: Totals) -> int:
    """The tokens that a resumed state brought without their time, which stay out of the throughput."""
    tokens, seconds, speed = totals.get("tokens", 0), totals["train_seconds"], totals["tokens_per_second"]
    return 0 if seconds and speed is None else int(tokens - round((seconds or 0) * (speed or 0)))


@dataclass(frozen=True)
class EpochHistory(_Stored):
    """Lists with one entry an epoch, ready to plot."""

    train_loss: list[float] = field(default_factory=list)
    validation_loss: list[float | None] = field(default_factory=list)
    seconds: list[float | None] = field(default_factory=list)
    lr: list[float | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len({len(getattr(self, item.name)) for item in fields(self)}) > 1:
            raise InputError("The lists of an EpochHistory must be equally long. Use None for a gap.")

    def __len__(self) -> int:
        return len(self.train_loss)

    def append(
        self,
        train_loss: float,
        validation_loss: float | None = None,
        seconds: float | None = None,
        lr: float | None = None,
    ) -> None:
        """Add an epoch. Tensors are read at once, so no graph is kept."""
        self.train_loss.append(plain(train_loss))
        self.validation_loss.append(plain(validation_loss))
        self.seconds.append(plain(seconds))
        self.lr.append(plain(lr))
