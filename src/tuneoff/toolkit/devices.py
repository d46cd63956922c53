"""Choose a device, seed it, and free, limit and measure its memory."""

import gc
import os
import random
import time
from functools import cache

import numpy as np
import torch

from tuneoff.errors import InputError
from tuneoff.telemetry import PeakFlops
from tuneoff.telemetry.meters import Meter, name_of, open_meter, resolve_device, trim_heap
from tuneoff.toolkit.dtypes import DTypeLike, parse_dtype

Device = str | torch.device

_CPU_BF16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")


def best_device() -> torch.device:
    """The first available device of CUDA, XPU, MPS and the CPU."""
    for kind in ("cuda", "xpu", "mps"):
        if torch.get_device_module(kind).is_available():
            return torch.device(kind)
    return torch.device("cpu")


def device_name(device: Device) -> str:
    """The product name, such as "NVIDIA H100 80GB HBM3". A CPU's includes the number of usable cores."""
    return name_of(resolve_device(device))


def fast_dtype(device: Device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it, otherwise float32: emulation is far slower."""
    device = torch.device(resolve_device(device))
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        native = any(capabilities.get(name) for name in _CPU_BF16_INSTRUCTIONS)
    elif device.type == "mps":
        # Apple's GPUs gained bfloat16 in the same chip as its CPUs, the M2.
        since_m2 = bool(torch.cpu.get_capabilities().get("bf16"))
        native = since_m2 and torch.backends.mps.is_macos_or_newer(14, 0)
    elif device.type in ("cuda", "xpu"):
        with torch.accelerator.device_index(device.index):
            native = torch.get_device_module(device).is_bf16_supported(including_emulation=False)
    else:
        native = False
    return torch.bfloat16 if native else torch.float32


def seed_everything(seed: int, deterministic: bool = False) -> None:
    """Seed Python, numpy, and torch on every device. `deterministic` allows only such kernels."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"A seed is a whole number from 0 to 2**64 - 1, not {seed!r}.")
    seed = int(seed)
    random.seed(seed)
    np.random.seed(seed if seed < 2**32 else divmod(seed, 2**32))
    torch.manual_seed(seed)
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
        torch.use_deterministic_algorithms(True)


def free_memory() -> None:
    """Collect garbage, and hand back what the accelerator's allocator and the C heap hold unused."""
    gc.collect()
    if torch.mps.is_available():
        torch.mps.empty_cache()
    elif torch.accelerator.is_available():
        torch.accelerator.empty_cache()
    trim_heap()


def limit_memory(fraction: float, device: Device | None = None) -> bool:
    """Cap this process's share of an accelerator's memory. Returns False on a CPU, which has no such cap."""
    if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise InputError(f"A memory fraction is above 0 and at most 1, not {fraction!r}.")
    device = torch.device(resolve_device(device or best_device()))
    if device.type == "cpu":
        return False
    index = () if device.type == "mps" else (device.index,)
    torch.get_device_module(device).set_per_process_memory_fraction(float(fraction), *index)
    return True


def peak_memory(device: Device | None = None, *, reset: bool = False) -> int | None:
    """The most bytes held since the last reset: reserved on a GPU, resident in the process on a CPU.

    There is one peak a device, and an open Recorder resets it too: ask that for its summary instead.
    """
    meter = _meter(resolve_device(device), os.getpid())
    peak = meter.memory().peak_bytes
    if reset:
        meter.reset_peak()
    return peak


@cache
def _meter(device: str, pid: int) -> Meter:
    """A meter that stays open, since some have to sample. A forked child needs its own, hence `pid`."""
    return open_meter(device)


def measure_peak_flops(
    device: Device | None = None, dtype: DTypeLike | None = None, *, seconds: float = 1.0
) -> PeakFlops:
    """Time a large matrix product, for a Recorder's `peak_flops` where there is no data sheet."""
    device = torch.device(resolve_device(device or best_device()))
    size = 1024 if device.type == "cpu" else 8192
    # Zeros would flatter a GPU, whose clock depends on its power draw. Our own generator spares the run's.
    matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
    matrix = matrix.to(device, fast_dtype(device) if dtype is None else parse_dtype(dtype))
    product = matrix @ matrix
    synchronize = torch.get_device_module(device).synchronize
    timings: list[float] = []
    with torch.accelerator.device_index(device.index):
        while not timings or sum(timings) < seconds:
            synchronize()
            started = time.perf_counter()
            torch.mm(matrix, matrix, out=product)
            synchronize()
            timings.append(time.perf_counter() - started)
    return PeakFlops(2 * size**3 / min(timings), "measured")
