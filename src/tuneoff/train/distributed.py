"""The processes that carry out one run together. Alone, every method here is free."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from tuneoff.backends.interface import within_budget
from tuneoff.errors import InputError
from tuneoff.model.examples import Tokens
from tuneoff.toolkit import best_device

T = TypeVar("T")

_BUCKET_BYTES = 64 << 20
# One process may generate long after the others are done. The study notices a real hang.
_TIMEOUT = timedelta(days=1)
_BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl", "xpu": "cpu:gloo,xpu:xccl"}


@dataclass(frozen=True)
class Distributed:
    """Every process must call the same methods in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the leader writes to the run's folder."""
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def gather(self, own: Sequence[T]) -> list[T]:
        """From one result for each item of this process's `share`, the results of all items in order."""
        shares = self._all_gather(own)
        return [shares[index % self.size][index // self.size] for index in range(sum(map(len, shares)))]

    def broadcast(self, value: T) -> T:
        """The leader's value, once every process has come this far."""
        return self._all_gather(value)[0]

    def barrier(self) -> None:
        self.any([False])

    def any(self, flags: Sequence[bool]) -> list[bool]:
        """Which flags are up in any process. They travel by the CPU, so no device is waited for."""
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(counts)
        return [count > 0 for count in counts.tolist()]

    def shard_step(self, examples: Sequence[Tokens], passes: int) -> list[list[Tokens]]:
        """This process's part of a step, in so many passes. All get about equally many tokens."""
        if self.size * passes == 1:
            return [list(examples)]
        parts: list[list[Tokens]] = [[] for _ in range(self.size * passes)]
        for example in sorted(examples, key=len, reverse=True):
            min(parts, key=lambda part: sum(map(len, part))).append(example)
        return list(self.shard(parts))

    def average_gradients(self, weights: Sequence[Tensor]) -> None:
        """Once a step, after all its passes. DDP's hooks would forbid the fast path's many backward calls."""
        if self.size == 1:
            return
        gradients: dict[torch.dtype, list[Tensor]] = {}
        used = self.any([weight.grad is not None for weight in weights])
        for weight in (weight for weight, anywhere in zip(weights, used, strict=True) if anywhere):
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.setdefault(weight.grad.dtype, []).append(weight.grad)
        for bucket in (bucket for alike in gradients.values() for bucket in _buckets(alike)):
            flat = torch.cat([gradient.reshape(-1) for gradient in bucket]).div_(self.size)
            distributed.all_reduce(flat)
            for gradient, mean in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
                gradient.copy_(mean.view(gradient.shape))

    def _all_gather(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values


SINGLE_PROCESS = Distributed()


def join() -> tuple[Distributed, torch.device]:
    """The team that torchrun started this process in, if it did, and this process's device."""
    device = best_device()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return SINGLE_PROCESS, device
    if device.type not in _BACKENDS:
        raise InputError(f"train.processes: {device.type} has one device. Use one process.")
    if device.type != "cpu":
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    distributed.init_process_group(_BACKENDS[device.type], timeout=_TIMEOUT)
    return Distributed(distributed.get_rank(), distributed.get_world_size()), device


def leave(dist: Distributed) -> None:
    if dist.size > 1:
        dist.barrier()
        distributed.destroy_process_group()


def _buckets(tensors: list[Tensor]) -> Iterable[list[Tensor]]:
    def fits(run: list[int]) -> bool:
        return ends[run[-1] + 1] - ends[run[0]] <= _BUCKET_BYTES

    ends = list(accumulate((tensor.nbytes for tensor in tensors), initial=0))
    return ([tensors[index] for index in run] for run in within_budget(range(len(tensors)), fits))
