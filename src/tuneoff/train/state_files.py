"""Write and read a trainer's state as one file of a checkpoint. Reading it runs no code."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.serialization import default_restore_location

from tuneoff.distributed import Distributed
from tuneoff.model.sharding import mesh_of

_STATE = "state.pt"
# A tensor that FSDP had sharded is stored as {_SHARDED: the whole tensor}.
_SHARDED = "sharded_tensor"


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


def _was_sharded(value: Any) -> bool:
    return isinstance(value, dict) and _SHARDED in value


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict) and not _was_sharded(value):
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)
