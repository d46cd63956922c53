"""Runs as tasks on a Ray cluster. What a run needs goes out with it, and its folder comes back."""

import logging
import os
import platform
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from tuneoff import __version__
from tuneoff.errors import InputError, import_extra
from tuneoff.files import remove, replacing
from tuneoff.spec import RunSpec
from tuneoff.store import Progress, Result, RunFolder, StudyFolder
from tuneoff.study.launch.interface import INTERRUPTED, Job
from tuneoff.study.launch.local import LocalLauncher
from tuneoff.study.launch.transfer import Files, pack, unpack

# How often Ray may start a run again because its node was lost.
_RETRIES = 5
_POLL_SECONDS = 0.2


class ClusterLauncher:
    """Connected within its `with` block."""

    def __init__(self, address: str, hang_seconds: float) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = import_extra("ray", "ray")
        self._address = address
        self._hang_seconds = hang_seconds
        self._sent: dict[object, Any] = {}

    def __enter__(self) -> Self:
        self._connected_by_us = not self._ray.is_initialized()
        if self._connected_by_us:
            try:
                self._ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, RuntimeError, ValueError) as error:
                raise InputError(f"--ray: cannot join a cluster at {self._address}: {error}") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._sent.clear()
        if self._connected_by_us:
            self._ray.shutdown()

    def capacity(self, processes: int) -> int:
        resource, amount = self._demand(processes)
        if runs := sum(int(node.get(resource, 0) // amount) for node in self._nodes()):
            return runs
        raise InputError(f"--ray: a run needs {amount:g} {resource} on one node, and no node has that many.")

    def start(self, spec: RunSpec, folder: RunFolder) -> Job:
        """Ray keeps the queue, so that a cluster that can grow sees the demand."""
        resource, amount = self._demand(spec.train.processes)
        data = StudyFolder.around(folder).data(spec.data.folder)
        parcels = {"tokens": self._send(data), "run": pack(folder.path)}
        if spec.general_text:
            parcels["texts"] = self._send(
                data.parent, [StudyFolder.around(folder).general_text(spec.general_text)]
            )
        if (model := Path(spec.model.name)).is_absolute():
            parcels["model"] = self._send(model, sorted(model.iterdir()))
        if (scorer := Path(spec.metric.name.rpartition(":")[0])).suffix == ".py":
            parcels["scorer"] = self._send(scorer.parent, sorted(scorer.parent.glob("*.py")))
        task = self._ray.remote(max_retries=_RETRIES, **{f"num_{resource.lower()}s": amount})(run_on_node)
        reference = task.options(name=spec.label).remote(__version__, self._hang_seconds, **parcels)
        return _Task(self._ray, reference, folder)

    def _demand(self, processes: int) -> tuple[str, float]:
        """A GPU for each process or, in a cluster without any, the whole of its smallest node."""
        nodes = self._nodes()
        if any(node.get("GPU") for node in nodes):
            return "GPU", processes
        return "CPU", min((node["CPU"] for node in nodes if node.get("CPU")), default=1)

    def _nodes(self) -> list[dict[str, float]]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def _send(self, folder: Path, files: Iterable[Path] | None = None) -> Any:
        key = folder, files and tuple(files)
        if key not in self._sent:
            self._sent[key] = self._ray.put(pack(folder, files))
        return self._sent[key]


class _Task:
    def __init__(self, ray: Any, reference: Any, folder: RunFolder) -> None:
        self._ray = ray
        self._reference = reference
        self._folder = folder

    def has_ended(self) -> bool:
        if self._reference is None:
            return True
        if not self._ray.wait([self._reference], timeout=0)[0]:
            return False
        reference, self._reference = self._reference, None
        try:
            self._bring_home(self._ray.get(reference))
        except self._ray.exceptions.RayTaskError as error:
            # No fault of the run's, which stays pending.
            raise InputError(f"--ray: a node could not do its part: {_first_line(error.cause)}") from error
        except self._ray.exceptions.RayError as error:
            reason = _first_line(error)
            self._folder.write_result(
                Result(status="failed", cause=f"The cluster did not finish it: {reason}")
            )
        return True

    def _bring_home(self, parcel: Files) -> None:
        """The result comes last, as it does from a worker."""
        self._folder.reopen()
        remove(self._folder.checkpoints().path)
        at_the_end = ("spec.json", "result.json")
        unpack(
            {name: content for name, content in parcel.items() if name not in at_the_end}, self._folder.path
        )
        with replacing(self._folder.path / "result.json") as scratch:
            scratch.write_bytes(parcel["result.json"].data)
        self._folder.tidy(self._folder.read_result())

    def progress(self) -> Progress:
        return Progress(phase="on the cluster")

    def kill(self) -> None:
        if self._reference is not None:
            self._ray.cancel(self._reference)
            self._reference = None
            self._folder.write_result(INTERRUPTED)

    interrupt = kill


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def run_on_node(version: str, hang_seconds: float, *, tokens: Files, run: Files, **others: Files) -> Files:
    """The Ray task: lay out a study's folder for this one run, start its worker, and send the run back."""
    if version != __version__:
        raise InputError(
            f"this node has tuneoff {__version__}, not {version}. Install the same on every node."
        )
    with tempfile.TemporaryDirectory(prefix="tuneoff-") as scratch:
        study = StudyFolder(Path(scratch))
        folder = study.run_named("run")
        unpack(run, folder.path)
        spec = folder.read_spec()
        unpack(tokens, study.data(spec.data.folder))
        for name, parcel in others.items():
            unpack(parcel, study.path / ("data" if name == "texts" else name))
        folder.reset(spec := _relocated(spec, study.path))
        job = LocalLauncher(hang_seconds).start(spec, folder)
        assert job, "Ray gave this task its devices"
        try:
            while not job.has_ended():
                time.sleep(_POLL_SECONDS)
        finally:
            job.kill()
        if (result := folder.read_result()).status == "canceled" and result.bad_input:
            raise InputError(f"{platform.node()} cannot write to {tempfile.gettempdir()}: {result.cause}.")
        return pack(folder.path)


def _relocated(spec: RunSpec, folder: Path) -> RunSpec:
    """Point the spec at the copies that came with it. Paths are no part of its id."""
    model, metric = spec.model, spec.metric
    if (folder / "model").is_dir():
        model = model.model_copy(update={"name": str(folder / "model")})
    if (folder / "scorer").is_dir():
        name = PureWindowsPath(metric.name).name  # The study's machine may write either kind of slash.
        metric = metric.model_copy(update={"name": str(folder / "scorer" / name)})
    return spec.model_copy(update={"model": model, "metric": metric})
