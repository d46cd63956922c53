"""Runs as tasks on a Ray cluster. What a run needs goes out with it, and its folder comes back."""

import logging
import os
import platform
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tuneoff import __version__
from tuneoff.errors import InputError, import_extra
from tuneoff.files import remove, why_unwritable
from tuneoff.spec import Adapter, JobSpec, RunSpec, SearchSpec
from tuneoff.store import JobFolder, Progress, Result, StudyFolder
from tuneoff.study.launch.interface import INTERRUPTED, Worker
from tuneoff.study.launch.local import LocalLauncher
from tuneoff.study.launch.transfer import Files, pack, unpack
from tuneoff.tasks import Metric
from tuneoff.tasks.scoring.custom import pickles_of
from tuneoff.tasks.scoring.handover import lending_pickles

# How often Ray may start a run again because its node was lost.
_RETRIES = 5
_POLL_SECONDS = 0.2


class ClusterLauncher:
    """Connected within its `with` block."""

    def __init__(self, address: str, hang_seconds: float, metrics: Sequence[Metric]) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = import_extra("ray", "ray")
        self._address = address
        self._hang_seconds = hang_seconds
        self._metrics = metrics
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

    def start(self, spec: JobSpec, folder: JobFolder) -> Worker:
        """Ray keeps the queue, so that a cluster that can grow sees the demand."""
        resource, amount = self._demand(spec.processes)
        study, scorer_names = StudyFolder.around(folder), {}
        inputs = {"tokens": self._send(study.data(spec.token_files.folder)), "job": pack(folder.path)}
        shared = [study.items(spec.items)] if spec.items else []
        if not isinstance(spec, SearchSpec) and spec.general_text:
            shared.append(study.general_text(spec.general_text))
        inputs["data"] = self._send(study.path / "data", shared)
        adapter = spec.source.adapter if isinstance(spec.source, Adapter) else ""
        for name, path in {"model": Path(spec.pretrained.model.name), "adapter": Path(adapter)}.items():
            if path.is_absolute():
                inputs[name] = self._send(path, sorted(path.iterdir()))
        for place, metric in enumerate(self._metrics):
            file, _, function = metric.name.rpartition(":")
            if (scorer := Path(file)).suffix == ".py":
                # From above any package that holds it, since its modules' names are part of its fingerprint.
                root = next(folder for folder in scorer.parents if not (folder / "__init__.py").exists())
                files = {
                    *scorer.parent.glob("*.py"),
                    *(each for each in metric.files if root in each.parents),
                }
                inputs[f"scorer-{place}"] = self._send(root, sorted(files))
                scorer_names[metric.name] = f"scorer-{place}/{scorer.relative_to(root).as_posix()}:{function}"
        if "pickles" not in self._sent:
            self._sent["pickles"] = self._ray.put(pickles_of(self._metrics))
        task = self._ray.remote(max_retries=_RETRIES, **{f"num_{resource.lower()}s": amount})(run_on_node)
        reference = task.options(name=spec.label).remote(
            __version__, self._hang_seconds, scorer_names, self._sent["pickles"], **inputs
        )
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
    def __init__(self, ray: Any, reference: Any, folder: JobFolder) -> None:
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

    def _bring_home(self, files: Files) -> None:
        """Add the node's work to the folder. Records come after what they vouch for, as from a worker."""
        folder = self._folder
        folder.reopen()
        remove(folder.checkpoints().path)
        if any(name.startswith("weights/") for name in files):
            folder.clear_stages()
        if not any(name.startswith("rescored/") for name in files):
            folder.clear_scores()
        names = sorted(
            files.keys() - {"spec.json"}, key=lambda name: (name == "result.json", name.startswith("stages/"))
        )
        unpack({name: files[name] for name in names}, folder.path)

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


def run_on_node(
    version: str,
    hang_seconds: float,
    scorer_names: dict[str, str],
    pickles: dict[str, bytes],
    *,
    tokens: Files,
    job: Files,
    **others: Files,
) -> Files:
    """The Ray task: lay out a study's folder for this one run, start its worker, and send the run back."""
    if version != __version__:
        raise InputError(
            f"this node has tuneoff {__version__}, not {version}. Install the same on every node."
        )
    with tempfile.TemporaryDirectory(prefix="tuneoff-") as scratch, lending_pickles(pickles, Path(scratch)):
        study = StudyFolder(Path(scratch))
        folder = study.job_named("run")
        unpack(job, folder.path)
        spec = folder.read_spec()
        unpack(tokens, study.data(spec.token_files.folder))
        for name, files in others.items():
            unpack(files, study.path / name)
        folder.reset(spec := _relocated(spec, study.path, scorer_names))
        trains = isinstance(spec, RunSpec) and "train" in folder.missing_stages(spec)
        worker = LocalLauncher(hang_seconds).start(spec, folder)
        assert worker, "Ray gave this task its devices"
        try:
            while not worker.has_ended():
                time.sleep(_POLL_SECONDS)
        finally:
            worker.kill()
        if reason := why_unwritable(OSError(folder.read_result().cause)):
            raise InputError(f"{platform.node()} cannot write to {tempfile.gettempdir()}: {reason}.")
        if not trains:
            remove(folder.weights)  # The study has them already.
        return pack(folder.path)


def _relocated(spec: JobSpec, folder: Path, scorer_names: dict[str, str]) -> JobSpec:
    """Point the spec at the copies that came with it. Paths are no part of its id."""
    fields = spec.model_dump()
    if (folder / "model").is_dir():
        fields["source"]["model"]["name"] = str(folder / "model")
    if (folder / "adapter").is_dir():
        fields["source"]["adapter"] = str(folder / "adapter")
    validation = fields["source"].get("validation") or {}
    for metric in filter(
        None, [fields.get("metric"), validation.get("metric"), *fields.get("other_metrics", ())]
    ):
        if metric["name"] in scorer_names:
            metric["name"] = f"{folder}/{scorer_names[metric['name']]}"
    return spec.model_validate(fields)
