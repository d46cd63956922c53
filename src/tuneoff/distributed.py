"""The one wrapper of `torch.distributed`. It loads torch only when there are several processes."""

import sys
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
SizedT = TypeVar("SizedT", bound=Sized)

_BUCKET_BYTES = 64 << 20


@dataclass(frozen=True)
class Distributed:
    """This process's place in a process group. All its processes must call the same methods in one order."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "Distributed":
        """The default process group, or a single process if none is running."""
        module = sys.modules.get("torch.distributed")
        if module and module.is_available() and module.is_initialized():
            return Distributed(module.get_rank(), module.get_world_size())
        return SINGLE_PROCESS

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the one process that writes files."""
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """This process's share of the items."""
        return items[self.rank :: self.size]

    def gather(self, own: Sequence[T]) -> list[T]:
        """Undo `shard`: from a result for each of this process's items, the results of all in order."""
        shards = self.all_gather(own)
        return [shards[index % self.size][index // self.size] for index in range(sum(map(len, shards)))]

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            _torch().distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The main process's value, once every process has come this far."""
        return self.all_gather(value)[0]

    def barrier(self) -> None:
        self.any([False])

    def any(self, flags: Sequence[bool]) -> list[bool]:
        """Which flags are set in any process. They are reduced on the CPU, so no device is waited for."""
        if self.size == 1:
            return list(flags)
        counts = _torch().tensor(flags).int()
        _torch().distributed.all_reduce(counts)
        return [count > 0 for count in counts.tolist()]

    def shard_step(self, examples: Sequence[SizedT], passes: int) -> list[list[SizedT]]:
        """This process's examples of a step, in so many passes. All passes get about equally many tokens."""
        if self.size * passes == 1:
            return [list(examples)]
        parts: list[list[SizedT]] = [[] for _ in range(self.size * passes)]
        for example in sorted(examples, key=len, reverse=True):
            min(parts, key=lambda part: sum(map(len, part))).append(example)
        return list(self.shard(parts))

    def average_gradients(self, weights: Sequence["Tensor"]) -> None:
        """All-reduce the gradients, once a step. DDP's hooks would forbid a pass's many backward calls."""
        if self.size == 1:
            return
        torch = _torch()
        by_dtype: dict[Any, list[Tensor]] = {}
        used = self.any([weight.grad is not None for weight in weights])
        for weight in (weight for weight, anywhere in zip(weights, used, strict=True) if anywhere):
            weight.grad = gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            by_dtype.setdefault(gradient.dtype, []).append(gradient)
        for bucket in (bucket for gradients in by_dtype.values() for bucket in _buckets(gradients)):
            flat = torch.cat([gradient.reshape(-1) for gradient in bucket]).div_(self.size)
            torch.distributed.all_reduce(flat)
            for gradient, mean in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
                gradient.copy_(mean.view(gradient.shape))


SINGLE_PROCESS = Distributed()


def _torch() -> Any:
    return import_module("torch")


def _buckets(tensors: list["Tensor"]) -> Iterator[list["Tensor"]]:
    start = size = 0
    for index, tensor in enumerate(tensors):
        if index > start and size + tensor.nbytes > _BUCKET_BYTES:
            yield tensors[start:index]
            start, size = index, 0
        size += tensor.nbytes
    yield tensors[start:]
