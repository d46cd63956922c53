"""Sinks for experiment trackers. Each is made from the log's path and header."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tuneoff.errors import import_extra


def is_wandb(sink: object) -> bool:
    """Whether a sink is a wandb run, or the module that stands for the current one."""
    wandb = sys.modules.get("wandb")
    return wandb is not None and (sink is wandb or isinstance(sink, wandb.Run))


class WandbRun:
    """Has a step metric of its own: wandb drops rows whose built-in step goes back after a resume."""

    def __init__(self, run: Any) -> None:
        self._run = run
        self._defined: set[str] = set()

    def log(self, values: Mapping[str, Any], step: int) -> None:
        known = {key: value for key, value in values.items() if value is not None and key != "step"}
        # Key by key, since a wildcard would also move the charts of whoever else logs to this run.
        for key in known.keys() - self._defined:
            self._run.define_metric(key, step_metric="step")
            self._defined.add(key)
        self._run.log(known | {"step": step})


class Wandb(WandbRun):
    """Joins the run that the program has started, or else starts and finishes one of its own."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        wandb = import_extra("wandb", "wandb")
        self._ours = wandb.run is None
        super().__init__(
            wandb.run
            or wandb.init(
                project=os.environ.get("WANDB_PROJECT", "tuneoff"),
                dir=os.environ.get("WANDB_DIR", path.parent),
                name=header["run_name"],
                id=header["log_id"],
                resume="allow" if header["step"] else None,
                config=header["settings"],
            )
        )

    def close(self, failed: bool) -> None:
        if self._ours:
            self._run.finish(exit_code=int(failed))


class TensorBoard:
    """Writes event files into `tensorboard/` beside the log."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        writers = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._events = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._writer = writers.EventFileWriter(str(path.parent / "tensorboard" / path.stem), flush_secs=10)
        # On this event TensorBoard forgets what it has read from that step on.
        restart = self._events.SessionLog(status=self._events.SessionLog.START)
        self._add(header["step"] + 1 if header["step"] else 0, session_log=restart)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        scalars = [{"tag": key, "simple_value": number} for key, number in _scalars(values)]
        self._add(step, summary={"value": scalars})

    def close(self, failed: bool) -> None:
        self._writer.close()

    def _add(self, step: int, **content: Any) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, **content))


class Mlflow:
    """Joins the active run, or the one that this log had before a resume, or else starts one."""

    def __init__(self, path: Path, header: Mapping[str, Any]) -> None:
        self._mlflow = import_extra("mlflow", "mlflow")
        self._ours = self._mlflow.active_run() is None
        run = self._mlflow.active_run() or self._start(header)
        self._run_id = run.info.run_id
        self._client = self._mlflow.MlflowClient()
        settings = {_mlflow_key(key): value for key, value in _flattened(header["settings"])}
        # MLflow refuses a second value for a parameter.
        new = {key: value for key, value in settings.items() if key not in run.data.params}
        self._mlflow.log_params(new, run_id=self._run_id)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        now = int(time.time() * 1000)
        metric = self._mlflow.entities.Metric
        metrics = [metric(_mlflow_key(key), number, now, step) for key, number in _scalars(values)]
        self._client.log_batch(self._run_id, metrics=metrics)

    def close(self, failed: bool) -> None:
        if self._ours:
            self._mlflow.end_run("FAILED" if failed else "FINISHED")

    def _start(self, header: Mapping[str, Any]) -> Any:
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
    """One name such as "pass@1" would make MLflow refuse the whole row."""
    return re.sub(r"[^\w\-. /]", "_", key)
