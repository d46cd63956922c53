"""Examples as token ids, and which of them make up each step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from tuneoff.tasks import TokenizedSplit

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Tokens:
    """One example. `trained[i]` says that token i is a target, predicted from those before it."""

    ids: Ids
    trained: NDArray[np.bool_]

    @classmethod
    def of(cls, split: TokenizedSplit, index: int) -> "Tokens":
        return cls(np.array(split.tokens(index), dtype=np.int64), np.array(split.trained(index)))

    @classmethod
    def all_trained(cls, ids: list[int] | Ids) -> "Tokens":
        return cls(np.array(ids, dtype=np.int64), np.arange(len(ids)) > 0)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def trained_count(self) -> int:
        return int(self.trained.sum())

    def tail(self, length: int | None) -> "Tokens":
        """The last `length` tokens, for an example that the model's context cannot hold."""
        if length is None or len(self) <= length:
            return self
        return Tokens(self.ids[-length:], self.trained[-length:] & (np.arange(length) > 0))


def steps_per_epoch(examples: int, batch_size: int) -> int:
    return math.ceil(examples / batch_size)


def step_order(lengths: Ids, batch_size: int, seed: int, bucket_factor: int | None) -> Iterator[Ids]:
    """The indices of each step's examples, without end. Every epoch holds each example once.

    Nothing about the method or the backend enters, so candidates with one seed see the same steps.
    """
    for epoch in count():
        random = np.random.default_rng([seed, epoch])
        order = random.permutation(len(lengths))
        if bucket_factor is None:
            yield from _cut(order, batch_size)
            continue
        for bucket in _cut(order, batch_size * bucket_factor):
            steps = _cut(bucket[np.argsort(lengths[bucket], kind="stable")], batch_size)
            # Shuffled, or every bucket would run from its shortest examples to its longest.
            yield from (steps[index] for index in random.permutation(len(steps)))


def _cut(indices: Ids, size: int) -> list[Ids]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
