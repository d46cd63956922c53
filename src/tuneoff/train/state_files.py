"""Put a trainer's state aside: in one file of a checkpoint, whose reading runs no code, or in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.serialization import default_restore_location

from tuneoff.backends.memory import free_bytes
from tuneoff.distributed import Distributed
from tuneoff.model.sharding import mesh_of

_STATE = "state.pt"
# A tensor that FSDP had sharded is stored as {_SHARDED: the whole tensor}.
_SHARDED = "sharded_tensor"
# Taking a state back copies it, and the training needs room too.
_HELD_SHARE_OF_FREE_MEMORY = 0.3


def write_state(state: dict[str, Any], folder: Path, dist: Distributed) -> None:
    """Save the state. Every process calls this, and the main one writes.

    Sharded tensors are gathered one at a time, into the main process's host memory.
    """

    def gathered(value: Any) -> Any:
        if not isinstance(value, DTensor):
            return value
        whole = value.full_tensor()
        return {_SHARDED: whole.cpu()} if dist.is_main else None

    state = _map_leaves(gathered, state)
    if dist.is_main:
        with (folder / _STATE).open("wb") as file:
            torch.save(state, file)


def read_state(folder: Path, dist: Distributed, device: torch.device) -> dict[str, Any]:
    """Load a state that any number of processes wrote. Each keeps only its shard of what was sharded.

    Other tensors stay on the CPU if they were saved from there, and else go to `device`.
    """

    def restore(storage: Any, location: str) -> Any:
        # Not `storage.to`, which needs a device context that MPS lacks.
        return default_restore_location(storage, "cpu" if location == "cpu" else str(device))

    mesh = cache(lambda: mesh_of(device, dist.size))

    def placed(value: Any) -> Any:
        """The value in memory of its own, since the mapped file will be deleted while training goes on."""
        if not _was_sharded(value):
            return value.clone() if isinstance(value, torch.Tensor) and value.is_cpu else value
        whole = value[_SHARDED].to(device, copy=True)
        return distribute_tensor(whole, mesh(), [Shard(0)], src_data_rank=None) if dist.size > 1 else whole

    state = torch.load(folder / _STATE, map_location=restore, weights_only=True, mmap=True)
    return dict(_map_leaves(placed, state))


@dataclass(frozen=True)
class _HeldTensor:
    on_host: torch.Tensor
    device: torch.device


def hold_state(state: dict[str, Any], dist: Distributed) -> dict[str, Any] | None:
    """A copy of the state in host memory, or None if any process lacks the room. Each holds its own shard."""
    leaves: list[Any] = []
    _map_leaves(leaves.append, state)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    size = sum((tensor.to_local() if isinstance(tensor, DTensor) else tensor).nbytes for tensor in tensors)
    room = free_bytes(torch.device("cpu")) * _HELD_SHARE_OF_FREE_MEMORY / dist.size
    if dist.any([size > room])[0]:
        return None

    def held(value: Any) -> Any:
        is_tensor = isinstance(value, torch.Tensor)
        return _HeldTensor(value.detach().to("cpu", copy=True), value.device) if is_tensor else value

    return dict(_map_leaves(held, state))


def held_state(held: dict[str, Any]) -> dict[str, Any]:
    """A copy of what `hold_state` returned, with each tensor back on its device."""

    def placed(value: Any) -> Any:
        return value.on_host.to(value.device, copy=True) if isinstance(value, _HeldTensor) else value

    return dict(_map_leaves(placed, held))


def _was_sharded(value: Any) -> bool:
    return isinstance(value, dict) and _SHARDED in value


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict) and not _was_sharded(value):
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)
