"""The other processes of a `torch.distributed` job, if there is one."""

import sys
from typing import Any, TypeVar

_T = TypeVar("_T")


def rank_and_count() -> tuple[int, int]:
    distributed = _running()
    return (distributed.get_rank(), distributed.get_world_size()) if distributed else (0, 1)


def gather(value: _T) -> list[_T]:
    """Every rank's value, in rank order. It waits for them all."""
    distributed = _running()
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def _running() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )
