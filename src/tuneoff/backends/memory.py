"""How much memory is free, and how large a micro-batch, a cache or a copy of the weights it can hold."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from tuneoff.backends.interface import BudgetedLoss
from tuneoff.model.loaded import LoadedModel

# The rest is for the backward pass's own tensors, and for gaps between the allocator's blocks.
_STEP_SHARE_OF_FREE_MEMORY = 0.8
_MEASURED_LENGTHS = (16, 48)
# Beside its gradient. Most optimizers keep two, as Adam does.
_STATES_PER_WEIGHT = {"Adafactor": 0, "SGD": 1, "Muon": 1}
# A 16-bit logit, and three float32 ones in the loss and its gradient.
_BYTES_PER_LOGIT = 14
_COPY_SHARE_OF_FREE_MEMORY = 0.3
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def affordable_tokens(
    loaded: LoadedModel, backend: BudgetedLoss, optimizer: str, shards: int = 1, copies: int = 1
) -> int:
    """The most tokens, up to the backend's own budget, that a training pass can hold in the free memory.

    Args:
        shards: how many devices will share the layers' weights, their gradients and the optimizer's state.
        copies: how many copies of the trainable weights will train together.
    """
    few, many = _MEASURED_LENGTHS
    for_few, for_many = (activation_bytes(loaded, length) for length in _MEASURED_LENGTHS)
    per_token = (for_many - for_few) / (many - few)
    trained = sum(weight.numel() for weight in loaded.trainable.values())
    # A copy exists twice: for its optimizer, and stacked with the others for the pass.
    per_weight = 1 + _STATES_PER_WEIGHT.get(optimizer, 2) + (2 if copies > 1 else 0)
    state = trained * torch.float32.itemsize * per_weight * copies / shards
    sharded_away = sum(w.nbytes for layer in loaded.layers for w in layer.parameters()) * (1 - 1 / shards)
    room = free_bytes(loaded.device) + sharded_away - state - (for_few - few * per_token)

    def needed(tokens: int) -> float:
        return tokens * per_token + backend.within(tokens).logits_at_once * _BYTES_PER_LOGIT

    sizes = range(1, backend.micro_batch_tokens + 1)
    return bisect_right(sizes, room * _STEP_SHARE_OF_FREE_MEMORY, key=needed)


@torch.enable_grad()
def activation_bytes(loaded: LoadedModel, length: int) -> int:
    """The size of what a forward pass over so many tokens keeps for its backward pass, without weights."""
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        if tensor.layout == torch.strided:  # A sparse one is a method's weight, and has no single storage.
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)), loaded.autocast():
        loaded.model(input_ids=loaded.tensor(np.zeros((1, length), np.int64)), use_cache=False)
    weights = {weight.untyped_storage().data_ptr() for weight in loaded.model.parameters()}
    return sum(storage.nbytes() for address, storage in kept.items() if address not in weights)


def has_room_to_copy(layers: Sequence[Any], device: torch.device) -> bool:
    """Whether there are layers, and memory for the copy of their weights that merging or prepacking makes."""
    return 0 < sum(layer.weight.nbytes for layer in layers) < free_bytes(device) * _COPY_SHARE_OF_FREE_MEMORY


def free_bytes(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device)
        unreserved, total = module.mem_get_info(device)
        allowed = total * module.get_per_process_memory_fraction(device.index)
        within_reach = min(unreserved + module.memory_reserved(device), allowed)
        return int(within_reach - module.memory_allocated(device))
    used = psutil.Process().memory_info().rss
    limits = [psutil.virtual_memory().available, *(limit - used for limit in _container_limits())]
    if device.type == "mps":
        limits.append(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return min(limits)


def _container_limits() -> Iterator[int]:
    """The cgroup memory limits that Docker, Kubernetes and Slurm set, and that psutil does not see."""
    files = [_GROUPS / "memory/memory.limit_in_bytes"]
    with suppress(OSError):
        own = Path(_OWN_GROUPS.read_text().strip().rpartition(":")[2].lstrip("/"))
        files += [_GROUPS / group / "memory.max" for group in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # No such file, or "max".
            yield int(file.read_text())
