"""The running totals of a run, from which both its state and its summary are made."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from tuneoff.errors import InputError
from tuneoff.telemetry.costs import MemoryStats, PhaseCost, Summary, in_sequence
from tuneoff.telemetry.state import TrainState
from tuneoff.telemetry.values import is_number
from tuneoff.telemetry.window import COUNTS


class Totals(NamedTuple):
    steps: int
    epoch: float
    # Only the counts that were ever given.
    counts: dict[str, int]
    train: PhaseCost
    # What a resumed state brought without the time it took, and which so must stay out of the rate.
    untimed_tokens: int

    @staticmethod
    def from_state(state: TrainState) -> "Totals":
        counts = {key: count for key, count in asdict(state).items() if key in COUNTS and count}
        train = PhaseCost(state.train_seconds, state.peak_memory_bytes, state.energy_joules)
        timed_tokens = state.tokens if state.train_seconds else 0
        if state.train_seconds and state.tokens_per_second:
            timed_tokens = round(state.train_seconds * state.tokens_per_second)
        return Totals(state.steps, state.epoch, counts, train, state.tokens - timed_tokens)

    def after(self, steps: int, values: Mapping[str, Any], cost: PhaseCost) -> "Totals":
        """The totals once a window with these reduced values is added."""
        counts = self.counts.copy()
        for key in COUNTS:
            if (count := values.get(key)) is None:
                continue
            if not (is_number(count) and 0 <= count < math.inf):
                raise InputError(f"{key} is how many there were in a step, not {count!r:.60}.")
            counts[key] = counts.get(key, 0) + round(count)
        epoch = values["epoch"] if is_number(values.get("epoch")) else self.epoch
        return Totals(self.steps + steps, epoch, counts, in_sequence(self.train, cost), self.untimed_tokens)

    def to_state(self) -> TrainState:
        return TrainState(
            steps=self.steps,
            epoch=self.epoch,
            tokens_per_second=self._tokens_per_second(),
            train_seconds=self.train.seconds,
            peak_memory_bytes=self.train.peak_memory_bytes,
            energy_joules=self.train.energy_joules,
            **self.counts,
        )

    def to_summary(self, phases: dict[str, PhaseCost], memory: MemoryStats | None) -> Summary:
        return Summary(
            steps=self.steps,
            samples=self.counts.get("samples"),
            tokens=self.counts.get("tokens"),
            trained_tokens=self.counts.get("trained_tokens"),
            computed_tokens=self.counts.get("computed_tokens"),
            tokens_per_second=self._tokens_per_second(),
            train=self.train,
            phases=phases,
            memory=memory,
        )

    def _tokens_per_second(self) -> float | None:
        if "tokens" not in self.counts:
            return None
        return per_second(self.counts["tokens"] - self.untimed_tokens, self.train.seconds)


def per_second(count: Any, seconds: float | None) -> float | None:
    return count / seconds if seconds and is_number(count) else None
