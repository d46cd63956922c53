"""What steps and phases cost. Whatever was not measured is None."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tuneoff.telemetry.values import is_number


@dataclass(frozen=True)
class PhaseCost:
    """The cost of some work. Memory is what is reserved on a GPU, and resident in the process on a CPU."""

    seconds: float | None = None
    peak_memory_bytes: int | None = None
    energy_joules: float | None = None


@dataclass(frozen=True)
class MemoryStats:
    """Statistics over the peak memory of each window of steps."""

    mean_bytes: float
    p99_bytes: int
    max_bytes: int


@dataclass(frozen=True)
class Summary:
    """A run so far. `train` is the cost of the steps alone; it and the counts carry on across a resume."""

    steps: int
    samples: int | None
    tokens: int | None
    trained_tokens: int | None
    computed_tokens: int | None
    tokens_per_second: float | None
    train: PhaseCost
    phases: dict[str, PhaseCost]
    memory: MemoryStats | None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        nested = {
            "train": PhaseCost(**values["train"]),
            "phases": {name: PhaseCost(**cost) for name, cost in values["phases"].items()},
            "memory": values["memory"] and MemoryStats(**values["memory"]),
        }
        return cls(**{**values, **nested})


UNMEASURED = PhaseCost()


def in_sequence(first: PhaseCost, second: PhaseCost) -> PhaseCost:
    """The cost of one piece of work and then another."""
    if first is UNMEASURED:
        return second
    return PhaseCost(
        plus(first.seconds, second.seconds),
        max(first.peak_memory_bytes or 0, second.peak_memory_bytes or 0) or None,
        plus(first.energy_joules, second.energy_joules),
    )


def in_parallel(ranks: Sequence[PhaseCost]) -> PhaseCost:
    """The cost of ranks that work at once: the slowest's time, the fullest's memory and the energy of all."""
    joules = [cost.energy_joules for cost in ranks if cost.energy_joules is not None]
    return PhaseCost(
        max(cost.seconds or 0.0 for cost in ranks),
        max(cost.peak_memory_bytes or 0 for cost in ranks) or None,
        sum(joules) if len(joules) == len(ranks) else None,
    )


def per_second(count: Any, seconds: float | None) -> float | None:
    return count / seconds if seconds and is_number(count) else None


def plus(first: float | None, second: float | None) -> float | None:
    return second if first is None else first + (second or 0.0)


class MemoryHistogram:
    """Counts memory sizes, rounded up to ten significant bits, for a percentile in bounded memory."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._total = self._largest = 0

    def add(self, size: int) -> None:
        spare_bits = max(size.bit_length() - 10, 0)
        self._counts[-(-size >> spare_bits) << spare_bits] += 1
        self._total += size
        self._largest = max(self._largest, size)

    def stats(self) -> MemoryStats | None:
        count = self._counts.total()
        remaining = math.ceil(0.99 * count)
        for size in sorted(self._counts):
            remaining -= self._counts[size]
            if remaining <= 0:
                return MemoryStats(self._total / count, min(size, self._largest), self._largest)
        return None
