"""Describe the installed packages and the machine, without importing the packages."""

import json
import math
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGES = ("tuneoff", "torch", "transformers", "peft", "datasets", "bitsandbytes")


def package_versions() -> dict[str, dict[str, str | None] | None]:
    """The version, commit and branch of tuneoff and the packages it trains with; None for a missing one."""
    return {name: describe_package(name) for name in _PACKAGES}


def describe_package(name: str) -> dict[str, str | None] | None:
    from importlib import metadata  # Slower to import than all the rest of telemetry.

    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    source = json.loads(distribution.read_text("direct_url.json") or "{}").get("vcs_info", {})
    if source.get("vcs") == "git":
        commit, branch = source["commit_id"], source.get("requested_revision")
        if branch and commit.startswith(branch):
            branch = None
    else:
        commit, branch = _checkout(name)
    return {"version": distribution.version, "commit": commit, "branch": branch}


def describe_system() -> dict[str, Any]:
    import psutil

    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpu": _cpu_model(),
        "physical_cores": psutil.cpu_count(logical=False),
        "logical_cores": os.cpu_count(),
        "usable_cores": _usable_cores(),
        "total_memory_bytes": psutil.virtual_memory().total,
    }


def cpu_description() -> str:
    cores = _usable_cores()
    return f"{_cpu_model()} ({cores} {'core' if cores == 1 else 'cores'})"


def _checkout(name: str) -> tuple[str | None, str | None]:
    """The commit and branch of a package that is itself a git checkout, and not just inside the user's."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        return None, None
    beside = Path(spec.origin).parent.parent
    root = beside.parent if beside.name == "src" else beside
    if not (root / ".git").exists() or not _output("git", "-C", str(root), "ls-files", "--", spec.origin):
        return None, None
    lines = _output("git", "-C", str(root), "rev-parse", "HEAD", "--abbrev-ref", "HEAD").splitlines()
    if len(lines) != 2:
        return None, None
    return lines[0], None if lines[1] == "HEAD" else lines[1]


def _output(*command: str) -> str:
    # Inside a git hook these variables point at the repository that called it.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    try:
        done = subprocess.run(command, capture_output=True, timeout=10, check=True, env=environment)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()  # Git writes UTF-8, whatever the code page.


def _cpu_model() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    brand = _output("sysctl", "-n", "machdep.cpu.brand_string") if sys.platform == "darwin" else ""
    return brand or platform.processor() or platform.machine()


def _usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a quota the file holds the word "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
