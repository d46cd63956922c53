"""Versions, the system and every device, as data and as text for a bug report."""

from typing import Any

import psutil
import torch

from tuneoff.files import StrPath
from tuneoff.telemetry import package_versions
from tuneoff.telemetry.console import format_bytes
from tuneoff.telemetry.provenance import describe_system
from tuneoff.toolkit.devices import device_name, fast_dtype
from tuneoff.toolkit.text import report, table

_MEMORY_KINDS = ("total", "free", "allocated", "reserved")


def describe_environment() -> dict[str, Any]:
    """Versions, system and devices, as values that JSON can hold. It initialises every visible GPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    accelerators = [torch.device(accelerator.type, index) for index in range(count)] if accelerator else []
    return {
        "versions": package_versions(),
        "torch_build": {
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version() if torch.backends.cudnn.is_available() else None,
            "hip": torch.version.hip,
            "xpu": torch.version.xpu,
            "threads": torch.get_num_threads(),
        },
        "system": describe_system(),
        "devices": [_describe_device(device) for device in (torch.device("cpu"), *accelerators)],
    }


def environment_report(path: StrPath | None = None) -> str:
    """`describe_environment` as text, which is also written to `path` if one is given."""
    environment = describe_environment()
    system, build = environment["system"], environment["torch_build"]
    cores = ", ".join(f"{system[f'{kind}_cores']} {kind}" for kind in ("usable", "physical", "logical"))
    facts = [
        *((name, _version_text(package)) for name, package in environment["versions"].items()),
        ("CUDA", build["cuda"] or "not in this build of torch"),
        ("cuDNN", build["cudnn"] or "not in this build of torch"),
        *((label, build[key]) for key, label in (("hip", "ROCm"), ("xpu", "XPU")) if build[key]),
        ("Python", system["python"]),
        ("System", system["platform"]),
        ("CPU cores", f"{cores}; torch uses {build['threads']}"),
    ]
    devices: list[tuple[str, ...]] = [("device", "name", "capability", "fast dtype", *_MEMORY_KINDS)]
    for device in environment["devices"]:
        sizes = (device[f"{kind}_memory_bytes"] for kind in _MEMORY_KINDS)
        described = (device["device"], device["name"], device["capability"] or "-", device["fast_dtype"])
        devices.append((*described, *("-" if size is None else format_bytes(size) for size in sizes)))
    return report([*table(facts, "<<"), "", *table(devices, "<<<<>>>>")], path)


def _describe_device(device: torch.device) -> dict[str, Any]:
    return {
        "device": str(device),
        "name": device_name(device),
        "capability": _capability(device),
        "fast_dtype": str(fast_dtype(device)).removeprefix("torch."),
        **{f"{kind}_memory_bytes": size for kind, size in zip(_MEMORY_KINDS, _memory(device), strict=True)},
    }


def _capability(device: torch.device) -> str | None:
    if device.type == "cpu":
        return torch.backends.cpu.get_cpu_capability()
    if device.type == "cuda":
        return ".".join(map(str, torch.cuda.get_device_capability(device)))
    return str(torch.xpu.get_device_properties(device).version) if device.type == "xpu" else None


def _memory(device: torch.device) -> tuple[int | None, ...]:
    """Total, free, allocated and reserved bytes. The first two count other processes too."""
    if device.type == "cpu":
        machine, resident = psutil.virtual_memory(), psutil.Process().memory_info().rss
        return machine.total, machine.available, resident, resident
    if device.type == "mps":
        mps = torch.mps
        total = mps.recommended_max_memory()
        return total, None, mps.current_allocated_memory(), mps.driver_allocated_memory()
    try:
        free, total = torch.accelerator.get_memory_info(device)
    except RuntimeError:  # A card that is full, or taken in exclusive mode, is still worth listing.
        return None, None, None, None
    return total, free, torch.accelerator.memory_allocated(device), torch.accelerator.memory_reserved(device)


def _version_text(package: dict[str, str | None] | None) -> str:
    if package is None:
        return "not installed"
    branch = f" on {package['branch']}" if package["branch"] else ""
    source = f" (commit {package['commit'][:12]}{branch})" if package["commit"] else ""
    return f"{package['version']}{source}"
