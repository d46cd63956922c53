"""Read a GPU's energy and other processes from NVIDIA's driver, through NVML."""

import os
import sys
from typing import Any

# An idle GPU's driver holds a few hundred MiB of its own.
_IDLE_BYTES = 2**30


def other_gpu_processes(device: str) -> int | None:
    """How many other processes compute on a GPU such as "cuda:0", or None where that cannot be told."""
    gpu = find_gpu(device)
    if gpu is None:
        return None
    # In a container the driver reports the host's process ids, so ours cannot be picked out by its id.
    # Whether we are on the list is known instead: a process that has waited for the device is.
    cuda = _started_cuda()
    pynvml = _library()
    try:
        if cuda:
            cuda.synchronize(device)
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        if processes:
            return len(processes) - (1 if cuda else 0)
        hidden = cuda or pynvml.nvmlDeviceGetMemoryInfo(gpu).used > _IDLE_BYTES
    except (pynvml.NVMLError, RuntimeError):  # After a fault on the device, every wait for it raises.
        return None
    return None if hidden else 0


def energy_joules(gpu: Any) -> float | None:
    """The energy that the whole card has used since its driver loaded. Cards before Volta keep no count."""
    import pynvml

    try:
        return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)) / 1000
    except pynvml.NVMLError:
        return None


def find_gpu(device: str) -> Any:
    """NVML's handle for a torch device, or None. NVML ignores CUDA_VISIBLE_DEVICES and has its own order."""
    kind, _, number = str(device).partition(":")
    pynvml = _library() if kind == "cuda" and (number.isdigit() or not number) else None
    if pynvml is None:
        return None
    try:
        if cuda := _started_cuda():
            if int(number or 0) >= cuda.device_count():
                return None
            return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{cuda.get_device_properties(device).uuid}")
        return _visible_gpu(pynvml, int(number or 0))
    except pynvml.NVMLError:
        return None


def _visible_gpu(pynvml: Any, index: int) -> Any:
    """Find the GPU as CUDA would, without starting CUDA: that would put this process on the card."""
    gpus = [pynvml.nvmlDeviceGetHandleByIndex(number) for number in range(pynvml.nvmlDeviceGetCount())]
    everything = ",".join(map(str, range(len(gpus))))
    visible = [entry.strip() for entry in os.environ.get("CUDA_VISIBLE_DEVICES", everything).split(",")]
    entry = visible[index] if index < len(visible) else ""
    if entry.startswith("GPU-"):
        return next((gpu for gpu in gpus if pynvml.nvmlDeviceGetUUID(gpu).startswith(entry)), None)
    # By default CUDA puts faster cards first, which is NVML's order only among cards of one kind.
    same_order = (
        os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len({pynvml.nvmlDeviceGetName(gpu) for gpu in gpus}) == 1
    )
    return gpus[int(entry)] if same_order and entry.isdigit() and int(entry) < len(gpus) else None


def _started_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def _library() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml
