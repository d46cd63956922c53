"""Runs on this machine: one for each GPU, or else one at a time."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tuneoff.errors import InputError
from tuneoff.spec import JobSpec
from tuneoff.store import JobFolder
from tuneoff.study.launch.forks import ForkServer
from tuneoff.study.launch.interface import Worker
from tuneoff.study.launch.process import WorkerProcess, start_server

# The variables that hide GPUs from a process. Of two that are set, the later one counts.
_MASKS = {"cuda": ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "xpu": ("ZE_AFFINITY_MASK",)}
# On a CPU, tensors live in the C heap. By default glibc hands a step's memory back, to fault it in again
# for the next, and its caches of small blocks keep freed tensors from joining up. Huge pages spare
# a product most of its address translations, as it strides through the weights.
_HEAP = ("mmap_max=0", f"trim_threshold={1 << 40}", "tcache_count=0", "mxfast=0", "hugetlb=1")
_CPU_DEFAULTS = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{each}" for each in _HEAP),
    "MKL_DISABLE_FAST_MM": "1",  # With such a heap, MKL's own store of buffers only holds memory.
}
CPU_ENVIRONMENT = {name: os.environ.get(name, value) for name, value in _CPU_DEFAULTS.items()}


@dataclass(frozen=True)
class Machine:
    threads: int
    gpus: tuple[str, ...] = ()
    mask: str = ""
    """The environment variable that lists the GPUs which a process may see."""

    @classmethod
    def here(cls) -> "Machine":
        import torch

        from tuneoff.toolkit import best_device

        device = best_device()
        if device.type not in _MASKS:
            return cls(torch.get_num_threads())
        masks, count = _MASKS[device.type], torch.get_device_module(device).device_count()
        mask = next((mask for mask in reversed(masks) if mask in os.environ), masks[0])
        names = os.environ[mask].split(",") if mask in os.environ else map(str, range(count))
        return cls(torch.get_num_threads(), tuple(names)[:count], mask)


class LocalLauncher:
    """Within its `with` block, on Linux, it forks workers from servers that import the libraries once."""

    def __init__(self, hang_seconds: float, machine: Machine | None = None) -> None:
        self._hang_seconds = hang_seconds
        self._given_machine = machine
        self._under_way: dict[Worker, list[str]] = {}
        self._forks = False
        self._servers: dict[tuple[str, bool], ForkServer] = {}

    @cached_property
    def _machine(self) -> Machine:
        """Found on first use, since a study without a model never imports torch."""
        return self._given_machine or Machine.here()

    def __enter__(self) -> Self:
        self._forks = sys.platform == "linux"  # Apple's libraries do not survive a fork.
        return self

    def __exit__(self, *_: object) -> None:
        self._forks = False
        while self._servers:
            self._servers.popitem()[1].close()

    def warm_up(self) -> None:
        """Have the first worker's libraries imported, while this process gets on with something else."""
        gpus = self._machine.gpus[:1]
        if self._forks and (server := self._server(gpus, self._environment(gpus, 1), adapters=False)):
            server.warm_up()

    def capacity(self, processes: int) -> int:
        gpus = len(self._machine.gpus)
        if 0 < gpus < processes:
            raise InputError(
                f"train.processes: {processes} processes need as many GPUs, and this machine has {gpus}. "
                "Lower it, or use --prepare and start torchrun on several machines."
            )
        return gpus // processes or 1

    def start(self, spec: JobSpec, folder: JobFolder) -> Worker | None:
        machine, processes = self._machine, spec.processes
        self._under_way = {worker: gpus for worker, gpus in self._under_way.items() if not worker.has_ended()}
        free = [gpu for gpu in machine.gpus if not any(gpu in gpus for gpus in self._under_way.values())]
        if len(free) < processes if machine.gpus else self._under_way:
            return None
        gpus, server = free[:processes], None
        environment = self._environment(gpus, processes)
        if self._forks and processes == 1:
            # PEFT imports bitsandbytes, which would start a GPU if there were one.
            adapters = not gpus and bool(spec.training and spec.training.method.peft_type)
            server = self._server(gpus, environment, adapters=adapters)
        worker = WorkerProcess(spec, folder, self._hang_seconds, environment, server)
        self._under_way[worker] = gpus
        return worker

    def _environment(self, gpus: Sequence[str], processes: int) -> dict[str, str]:
        machine = self._machine
        environment = {machine.mask: ",".join(gpus)} if gpus else dict(CPU_ENVIRONMENT)
        if (sharers := len(machine.gpus) or processes) > 1:
            environment["OMP_NUM_THREADS"] = str(max(machine.threads // sharers, 1))
        return environment

    def _server(
        self, gpus: Sequence[str], environment: dict[str, str], *, adapters: bool
    ) -> ForkServer | None:
        """The server for such a job, unless forking it has failed before.

        It has imported nothing that the job would not, since that would count in the job's peak memory.
        """
        device = gpus[0] if gpus else "cpu"
        server = self._servers.get((device, adapters)) or self._servers.pop((device, False), None)
        if server is None or (server.has_ended() and server.has_forked):
            if server:
                server.close()
            server = start_server(environment)
        self._servers[device, adapters], server.for_adapters = server, adapters
        return None if server.has_ended() else server
