"""Join and leave the process group that torchrun started."""

import os
from datetime import timedelta

import torch
from torch import distributed

from tuneoff.distributed import SINGLE_PROCESS, Distributed
from tuneoff.errors import InputError
from tuneoff.toolkit import best_device

__all__ = ["SINGLE_PROCESS", "Distributed", "join", "leave"]

# One process may generate long after the others are done. The study notices a real hang.
_TIMEOUT = timedelta(days=1)
_BACKENDS = {"cpu": "gloo", "cuda": "cpu:gloo,cuda:nccl", "xpu": "cpu:gloo,xpu:xccl"}


def join() -> tuple[Distributed, torch.device]:
    """Join the process group if torchrun started this process. Returns it, and this process's device."""
    device = best_device()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return SINGLE_PROCESS, device
    if device.type not in _BACKENDS:
        raise InputError(f"train.processes: {device.type} has one device. Use one process.")
    if device.type != "cpu":
        device = torch.device(device.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device)
    distributed.init_process_group(_BACKENDS[device.type], timeout=_TIMEOUT)
    return Distributed.current(), device


def leave(dist: Distributed) -> None:
    if dist.size > 1:
        dist.barrier()
        distributed.destroy_process_group()
