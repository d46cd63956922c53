"""Readings of memory and energy, behind one interface for every kind of device."""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from tuneoff.errors import InputError
from tuneoff.telemetry import nvml
from tuneoff.telemetry.provenance import cpu_description

_SAMPLE_SECONDS = 0.005
_RESIDENT = re.compile(rb"VmHWM:\s+(\d+) kB\nVmRSS:\s+(\d+) kB")


class Memory(NamedTuple):
    allocated_bytes: int | None
    reserved_bytes: int | None
    peak_bytes: int | None


class Meter:
    """Reads a device's memory and energy. The defaults are a CPU's: no queue, and no energy counter."""

    def memory(self) -> Memory:
        raise NotImplementedError

    def reset_peak(self) -> None:
        raise NotImplementedError

    def synchronize(self) -> None:
        """Wait until the work that was queued is done."""

    def energy_joules(self) -> float | None:
        """The device's cumulative energy counter, if it has one."""
        return None

    def release(self) -> None:
        """Hand back the memory that is held but not in use."""
        trim_heap()

    def close(self) -> None:
        """Close any files and stop any thread."""


class LinuxMeter(Meter):
    """Reads the kernel's high-water mark. Not `ru_maxrss`, which a child inherits and nothing resets."""

    def __init__(self) -> None:
        with ExitStack() as files:
            self._status = os.open("/proc/self/status", os.O_RDONLY)
            files.callback(os.close, self._status)
            self._clear_refs = os.open("/proc/self/clear_refs", os.O_WRONLY)
            files.callback(os.close, self._clear_refs)
            self.memory()
            self._files = files.pop_all()

    def memory(self) -> Memory:
        found = _RESIDENT.search(os.pread(self._status, 16384, 0))
        if not found:
            raise OSError("This kernel keeps no high-water mark.")
        resident = int(found[2]) * 1024
        return Memory(resident, resident, int(found[1]) * 1024)

    def reset_peak(self) -> None:
        os.write(self._clear_refs, b"5")

    def close(self) -> None:
        self._files.close()


class SampledMeter(Meter):
    """Samples memory in a thread, where nothing keeps a peak. It can miss a spike between two samples."""

    def __init__(self, read_bytes: Callable[[], int]) -> None:
        self._read_bytes = read_bytes
        self._peak = read_bytes()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="tuneoff-memory", daemon=True)
        self._thread.start()

    def memory(self) -> Memory:
        held = self._sample()
        return Memory(held, held, self._peak)

    def reset_peak(self) -> None:
        with self._lock:
            self._peak = self._read_bytes()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _sample(self) -> int:
        with self._lock:
            held = self._read_bytes()
            self._peak = max(self._peak, held)
        return held

    def _watch(self) -> None:
        while not self._closed.wait(_SAMPLE_SECONDS):
            self._sample()


class SampledMpsMeter(SampledMeter):
    def __init__(self, torch: Any) -> None:
        self._mps = torch.mps
        super().__init__(torch.mps.driver_allocated_memory)

    def memory(self) -> Memory:
        return super().memory()._replace(allocated_bytes=self._mps.current_allocated_memory())

    def synchronize(self) -> None:
        self._mps.synchronize()

    def release(self) -> None:
        self._mps.empty_cache()


class AcceleratorMeter(Meter):
    """Reads the statistics of torch's caching allocator."""

    def __init__(self, torch: Any, device: str) -> None:
        self._accelerator = torch.accelerator
        self._device = torch.device(device)
        self.synchronize()  # Starts the device, so that NVML can be asked for it by its UUID.
        self._gpu = nvml.find_gpu(device)

    def memory(self) -> Memory:
        stats = self._accelerator.memory_stats(self._device.index)
        keys = ("allocated_bytes.all.current", "reserved_bytes.all.current", "reserved_bytes.all.peak")
        return Memory(*(stats.get(key) for key in keys))

    def reset_peak(self) -> None:
        self._accelerator.reset_peak_memory_stats(self._device.index)

    def synchronize(self) -> None:
        self._accelerator.synchronize(self._device.index)

    def energy_joules(self) -> float | None:
        return None if self._gpu is None else nvml.energy_joules(self._gpu)

    def release(self) -> None:
        self._accelerator.empty_cache()


def open_meter(device: str) -> Meter:
    """The best meter for a device that `resolve_device` returned."""
    if device == "cpu":
        try:
            return LinuxMeter()
        except OSError:
            import psutil

            process = psutil.Process()
            return SampledMeter(lambda: process.memory_info().rss)
    torch = import_module("torch")
    if device.startswith("mps") and not _keeps_peaks(torch):
        return SampledMpsMeter(torch)
    return AcceleratorMeter(torch, device)


def resolve_device(device: object) -> str:
    """The name "cpu", or that of an accelerator that is there, with its index. None means the one in use."""
    if device is None:
        return _accelerator_in_use() or "cpu"
    if str(device).partition(":")[0] == "cpu":
        return "cpu"
    torch = import_module("torch")
    present = torch.accelerator.current_accelerator(check_available=True)
    names = (
        [f"{present.type}:{index}" for index in range(torch.accelerator.device_count())] if present else []
    )
    if present and str(device) == present.type:
        return f"{present.type}:{torch.accelerator.current_device_index()}"
    if str(device) not in names:
        raise InputError(
            f"There is no device {str(device)!r} here. Choose from: {', '.join(['cpu', *names])}."
        )
    return str(device)


def name_of(device: str) -> str:
    """The product name of a device that `resolve_device` returned."""
    if device == "cpu":
        return cpu_description()
    module = import_module("torch").get_device_module(device)
    if hasattr(module, "get_device_name"):
        return str(module.get_device_name(device))
    return f"{cpu_description()} ({device.partition(':')[0].upper()})"


def trim_heap() -> None:
    """Ask glibc to return freed memory to the system. Other C libraries have no such call."""
    if malloc_trim := _malloc_trim():
        malloc_trim(0)


@cache
def _malloc_trim() -> Any:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def _accelerator_in_use() -> str | None:
    torch = sys.modules.get("torch")
    present = torch and torch.accelerator.current_accelerator(check_available=True)
    if not torch or not present:
        return None
    if present.type == "mps":
        return "mps:0" if torch.mps.current_allocated_memory() else None
    started = getattr(torch.get_device_module(present), "is_initialized", lambda: True)()
    return f"{present.type}:{torch.accelerator.current_device_index()}" if started else None


def _keeps_peaks(torch: Any) -> bool:
    """Whether this release's allocator for the accelerator keeps a peak, which only a trial can tell."""
    try:
        torch.empty(1, device=torch.accelerator.current_accelerator())
        return bool(torch.accelerator.max_memory_reserved())
    except RuntimeError:
        return False
