"""A training's state as the files of a checkpoint. Reading them runs no code."""

import pickle
from pathlib import Path
from typing import IO, Any

import torch
from torch.distributed import tensor as distributed_tensor
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict_loader import load as load_shards
from torch.distributed.checkpoint.state_dict_saver import save as save_shards
from torch.distributed.tensor import DTensor, Shard
from torch.serialization import default_restore_location
from torch.utils._pytree import tree_map, tree_map_only

from tuneoff.model.sharding import mesh_of
from tuneoff.train.distributed import Distributed

_STATE = "state.pt"
# In the state file, a sharded tensor's place is taken by {_SHARDED: its key, "shape": ..., "dtype": ...}.
_SHARDED = "sharded_key"


def write_state(state: dict[str, Any], folder: Path, dist: Distributed) -> None:
    """Each process writes its own shards, and the leader everything else."""
    shards: dict[str, DTensor] = {}

    def set_aside(tensor: DTensor) -> dict[str, Any]:
        key = str(len(shards))
        shards[key] = tensor
        return {_SHARDED: key, "shape": tensor.shape, "dtype": tensor.dtype}

    rest = tree_map_only(DTensor, set_aside, state)
    if dist.is_main:
        with (folder / _STATE).open("wb") as file:
            torch.save(rest, file)
    if shards:
        try:
            save_shards(shards, storage_writer=filesystem.FileSystemWriter(folder))
        except CheckpointException as error:  # It is no Exception, and hides the one that caused it.
            raise next(iter(error.failures.values()))[0] from None


def read_state(folder: Path, dist: Distributed, device: torch.device) -> dict[str, Any]:
    """Read a checkpoint's state. The team need not have the size of the one that wrote it.

    What was saved from the CPU stays there, and the rest goes to `device`.
    """

    def place(storage: Any, location: str) -> Any:
        # Not `storage.to`, which needs a device context that MPS lacks.
        return default_restore_location(storage, "cpu" if location == "cpu" else str(device))

    rest = torch.load(folder / _STATE, map_location=place, weights_only=True)
    if not (folder / ".metadata").exists():
        return dict(rest)
    shards: dict[str, torch.Tensor] = {}
    mesh = mesh_of(device, dist.size) if dist.size > 1 else None

    def make_room(value: Any) -> Any:
        if not _stands_for_shards(value):
            return value
        shape, dtype = value["shape"], value["dtype"]
        shards[value[_SHARDED]] = (
            distributed_tensor.empty(shape, dtype=dtype, device_mesh=mesh, placements=[Shard(0)])
            if mesh
            else torch.empty(shape, dtype=dtype, device=device)
        )
        return shards[value[_SHARDED]]

    state = tree_map(make_room, rest, is_leaf=_stands_for_shards)
    load_shards(shards, storage_reader=_ShardReader(folder), no_dist=mesh is None)
    return dict(state)


def _stands_for_shards(value: Any) -> bool:
    return isinstance(value, dict) and _SHARDED in value


class _ShardReader(filesystem.FileSystemReader):
    """torch's own reader would unpickle whatever the index of the shards holds."""

    def read_metadata(self, *_: Any, **__: Any) -> metadata.Metadata:
        with (Path(self.path) / ".metadata").open("rb") as file:
            return _read_index(file)


def _read_index(file: IO[bytes]) -> metadata.Metadata:
    kinds: list[Any] = [value for value in vars(metadata).values() if isinstance(value, type)]
    kinds += [filesystem._StorageInfo, torch.Size, torch.serialization._get_layout, type(Path())]
    known = {(kind.__module__, kind.__name__): kind for kind in kinds}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
                return vars(torch)[name]
            if (module, name) not in known:
                raise pickle.UnpicklingError(f"A checkpoint's index has no use for {module}.{name}.")
            return known[module, name]

    return Unpickler(file).load()  # type: ignore[no-any-return]
