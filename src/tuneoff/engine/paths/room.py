"""How much memory generation may take for its cache and for copies of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

_COPY_SHARE_OF_FREE_MEMORY = 0.3
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def has_room_to_copy(layers: Sequence[Any], device: torch.device) -> bool:
    """Merging and prepacking each work on a copy of the weights. Without layers, there is no call for one."""
    return 0 < sum(layer.weight.nbytes for layer in layers) < free_bytes(device) * _COPY_SHARE_OF_FREE_MEMORY


def free_bytes(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device)
        cached = module.memory_reserved(device) - module.memory_allocated(device)
        return int(module.mem_get_info(device)[0] + cached)
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _container_limits())])


def _container_limits() -> Iterator[int]:
    """Docker, Kubernetes and Slurm set these, and the system's own figure takes no account of them."""
    files = [_GROUPS / "memory/memory.limit_in_bytes"]
    with suppress(OSError):
        own = Path(_OWN_GROUPS.read_text().strip().rpartition(":")[2].lstrip("/"))
        files += [_GROUPS / group / "memory.max" for group in (own, *own.parents)]
    for file in files:
        with suppress(OSError, ValueError):  # No such file, or "max".
            yield int(file.read_text())
