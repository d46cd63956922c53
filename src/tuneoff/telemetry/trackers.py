"""Sinks for experiment trackers. Each is made from the log's path and header."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from tuneoff.errors import import_extra


class Tracker(Protocol):
    """An experiment tracker. It is made in the training's thread, without blocking, and used in another."""

    def start(self) -> None: ...

    def log(self, values: Mapping[str, Any], step: int, unix_time: float) -> None: ...

    def close(self, failed: bool) -> None: ...


def is_wandb(sink: object) -> bool:
    """Whether a sink is a wandb run, or the module that stands for the current one."""
    wandb = sys.modules.get("wandb")
    return wandb is not None and (sink is wandb or isinstance(sink, wandb.Run))


class Wandb:
    """Joins the given run or the one that the program has started, or else starts and finishes its own."""

    def __init__(self, path: Path, header: Mapping[str, Any], run: Any = None) -> None:
        self._path, self._header = path, header
        self._wandb = import_extra("wandb", "wandb")
        self._run = run or self._wandb.run
        self._ours = self._run is None
        self._defined: set[str] = set()

    def start(self) -> None:
        if self._ours:
            self._run = self._wandb.init(
                project=os.environ.get("WANDB_PROJECT", "tuneoff"),
                dir=os.environ.get("WANDB_DIR", self._path.parent),
                name=self._header["run_name"],
                id=self._header["log_id"],
                resume="allow" if self._header["step"] else None,
                config=self._header["settings"],
            )

    def log(self, values: Mapping[str, Any], step: int, unix_time: float) -> None:
        """Log with a step metric of our own: wandb drops rows whose built-in step goes back on a resume."""
        known = {key: value for key, value in values.items() if value is not None and key != "step"}
        # Key by key, since a wildcard would also move the charts of whoever else logs to this run.
        for key in known.keys() - self._defined:
            self._run.define_metric(key, step_metric="step")
            self._defined.add(key)
        self._run.log(known | {"step": step})

    def close(self, failed: bool) -> None:
        if self._ours:
            self._run.finish(exit_code=int(failed))


class TensorBoard:
    """Writes event files into `tensorboard/` beside the log."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        self._writers = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._events = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._folder = path.absolute().parent / "tensorboard" / path.stem
        self._first_step = header["step"] + 1 if header["step"] else 0

    def start(self) -> None:
        self._writer = self._writers.EventFileWriter(str(self._folder), flush_secs=10)
        # On this event TensorBoard forgets what it has read from that step on.
        restart = self._events.SessionLog(status=self._events.SessionLog.START)
        self._add(self._first_step, time.time(), session_log=restart)

    def log(self, values: Mapping[str, Any], step: int, unix_time: float) -> None:
        scalars = [{"tag": key, "simple_value": number} for key, number in _scalars(values)]
        self._add(step, unix_time, summary={"value": scalars})

    def close(self, failed: bool) -> None:
        self._writer.close()

    def _add(self, step: int, unix_time: float, **content: Any) -> None:
        self._writer.add_event(self._events.Event(wall_time=unix_time, step=step, **content))


class Mlflow:
    """Joins the active run, or the one that this log had before a resume, or else starts one."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        self._header = header
        self._mlflow = import_extra("mlflow", "mlflow")
        self._active_run = self._mlflow.active_run()  # Each thread has its own, so `start` would see none.

    def start(self) -> None:
        run = self._active_run or self._start_run()
        self._run_id = run.info.run_id
        self._client = self._mlflow.MlflowClient()
        settings = {_mlflow_key(key): value for key, value in _flattened(self._header["settings"])}
        # MLflow refuses a second value for a parameter.
        new = {key: value for key, value in settings.items() if key not in run.data.params}
        self._mlflow.log_params(new, run_id=self._run_id)

    def log(self, values: Mapping[str, Any], step: int, unix_time: float) -> None:
        metric, milliseconds = self._mlflow.entities.Metric, int(unix_time * 1000)
        metrics = [metric(_mlflow_key(key), number, milliseconds, step) for key, number in _scalars(values)]
        self._client.log_batch(self._run_id, metrics=metrics)

    def close(self, failed: bool) -> None:
        if self._active_run is None:
            self._mlflow.end_run("FAILED" if failed else "FINISHED")

    def _start_run(self) -> Any:
        header = self._header
        earlier = header["step"] and self._mlflow.search_runs(
            filter_string=f"tags.tuneoff_log_id = '{header['log_id']}'", output_format="list"
        )
        if earlier:
            return self._mlflow.start_run(earlier[0].info.run_id)
        return self._mlflow.start_run(run_name=header["run_name"], tags={"tuneoff_log_id": header["log_id"]})


def _scalars(values: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """The numbers worth a chart. Trackers keep the step and the time themselves."""
    for key, value in _flattened(values):
        if isinstance(value, int | float) and key not in ("step", "time"):
            yield key, float(value)


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _mlflow_key(key: str) -> str:
    """The key in characters that MLflow allows. One such as "pass@1" would make it refuse the whole row."""
    return re.sub(r"[^\w\-. /]", "_", key)
