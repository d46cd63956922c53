"""One of our runs in PEFT's current result schema. What we did not measure is null."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuneoff.errors import DamagedError, InputError
from tuneoff.files import value_at
from tuneoff.interop.folders import FULL_FINE_TUNING
from tuneoff.interop.params import training_params
from tuneoff.interop.result_schema import Addendum
from tuneoff.redaction import redact_path, redact_settings, redact_text
from tuneoff.spec import MetricRef, RunSpec
from tuneoff.store import JobFolder, Result, StudyFolder
from tuneoff.telemetry import MetricsLog, read_log

MAIN_BRANCH = "main"

_PACKAGES = ("transformers", "peft", "datasets", "bitsandbytes", "torch")
Row = dict[str, Any]


@dataclass(frozen=True)
class ScoredRun:
    """A run that has ended, under the name and the metric that a comparison gives it."""

    name: str
    folder: JobFolder
    metric: MetricRef
    score: float | None


def result_document(run: ScoredRun) -> Row:
    spec, result, log = run.folder.read_run_spec(), run.folder.read_result(), _log(run.folder)
    training = spec.training
    assert training, "PEFT's results are those of trained models"
    peft_type = training.method.peft_type
    method = (peft_type or FULL_FINE_TUNING).lower()
    adapter = {
        "peft_type": peft_type,
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": training.model.name,
    }
    memory = log.summary.memory if log.summary else None
    validations = list(_validations(log))
    params = training_params(training, spec.predict.generate, _prompt(run.folder, spec.name))
    params["eval_steps"] = params["eval_steps"] or (validations[0]["step"] if validations else None)
    return {
        "run_info": {
            "created_at": result.started_at,
            "total_time": result.total_seconds,
            "experiment_name": run.name if "/" in run.name else f"{method}/{run.name}",
            # A release has no branch, and PEFT counts as a main result only what says `main`.
            "peft_branch": value_at(result.provenance, "versions", "peft", "branch") or MAIN_BRANCH,
            "train_config": redact_settings(params),
            "peft_config": redact_settings(training.method.options | adapter) if peft_type else None,
            "error_msg": redact_text(result.cause or "", *_known_folders(run)),
        },
        "train_info": {
            "accelerator_memory_reserved_avg": round(memory.mean_bytes) if memory else None,
            "accelerator_memory_max": result.peak_memory_bytes,
            "accelerator_memory_reserved_99th": memory.p99_bytes if memory else None,
            "train_time": result.train_seconds,
            "file_size": result.checkpoint_bytes,
            "num_trainable_params": result.trainable_parameters,
            "num_total_params": result.total_parameters,
            # PEFT's harness files every run that ends early as canceled, whatever ended it.
            "status": "success" if result.status == "done" else "canceled",
            "metrics": validations + ([_test(run, result, log)] if result.status == "done" else []),
        },
        "meta_info": _meta_info(run, spec, result),
    }


def _known_folders(run: ScoredRun) -> list[Path]:
    """The folders that hold the run's study and its scorer."""
    return [StudyFolder.around(run.folder).path.parent, Path(run.metric.name).parent]


def _log(folder: JobFolder) -> MetricsLog:
    try:
        return read_log(folder.metrics)
    except InputError:  # A worker that died at its start left none, and the result stands without it.
        return MetricsLog({}, [], [], [], None)


def _prompt(folder: JobFolder, name: str) -> str | None:
    """The prompt template of the candidate with this name: its own, or else the study's."""
    try:
        study = StudyFolder.around(folder).read_manifest().study
    except DamagedError:
        return None
    candidates = value_at(study, "candidates") or ()
    own = (each for each in candidates if value_at(each, "name") == name)
    prompts = (value_at(each, "data", "prompt") for each in (*own, study))
    return next((prompt for prompt in prompts if isinstance(prompt, str)), None)


def _validations(log: MetricsLog) -> Iterator[Row]:
    """One row for each validation, over the windows of steps that ended since the one before."""
    since = 0
    for event in (event for event in log.events if "validation_loss" in event):
        step = event["step"]
        windows = [window for window in log.windows if since < window["step"] <= step]
        seconds = _sum(window["step_seconds"] * window["window_steps"] for window in windows)
        tokens = _sum(
            window["tokens_per_second"] * window["step_seconds"] * window["window_steps"]
            for window in windows
            if window.get("tokens_per_second")
        )
        validating = [phase for phase in log.phases if (phase["name"], phase["step"]) == ("validate", step)]
        yield {
            "step": step,
            "valid accuracy": event.get("validation_score"),
            "train loss": _mean_per_step(windows, "loss"),
            "train samples": windows[-1].get("samples") if windows else None,
            "train time": seconds,
            "eval time": _sum(phase["seconds"] for phase in validating),
            "tokens / sec": tokens / seconds if tokens and seconds else None,
            "mem allocated avg": _mean_per_step(windows, "allocated_memory_bytes"),
            "mem reserved avg": _mean_per_step(windows, "reserved_memory_bytes"),
            "elapsed time": event["time"] - log.header["time"],
        }
        since = step


def _test(run: ScoredRun, result: Result, log: MetricsLog) -> Row:
    return {
        "step": result.steps,
        "test accuracy": run.score,
        "train loss": _mean_per_step(log.windows[-1:], "loss"),
        "train samples": log.summary.samples if log.summary else None,
        "train total tokens": result.tokens.real if result.tokens else None,
        "forgetting": _finite(result.forgetting),
    }


def _meta_info(run: ScoredRun, spec: RunSpec, result: Result) -> Row:
    found = result.provenance
    system, _, release = (value_at(found, "system", "platform") or "").partition("-")
    build = value_at(found, "torch_build") or {}
    addendum = Addendum(
        status=result.status,
        metric=run.metric.model_copy(update={"name": redact_path(run.metric.name)}),
        test_digest=spec.predict.items_digest,
        test_items=result.test_items,
        device_shared=result.device_shared,
    )
    return {
        "model_info": _revision(value_at(spec.origin, "model")),
        # The schema names the training and the test data after PEFT's task.
        "dataset_info": {
            "metamath": _revision(value_at(spec.origin, "data", "train")),
            "gsm8k": _revision(value_at(spec.origin, "data", "test")),
        },
        "package_info": {
            f"{package}-{key}": value_at(found, "versions", package, ours)
            for package in _PACKAGES
            for key, ours in (("version", "version"), ("commit-hash", "commit"))
        },
        "system_info": {
            "system": system or None,
            "release": release or None,
            "version": None,
            "machine": None,
            "processor": value_at(found, "system", "cpu"),
            "accelerator": result.hardware,
        },
        "pytorch_info": ", ".join(f"{key} {value}" for key, value in build.items() if value) or None,
        "tuneoff": addendum.model_dump(),
    }


def _revision(origin: Any) -> Row:
    return {
        "sha": value_at(origin, "commit") or value_at(origin, "sha256"),
        "created_at": value_at(origin, "created_at"),
    }


def _sum(values: Iterator[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _mean_per_step(windows: list[Row], key: str) -> float | None:
    known = [(window[key], window["window_steps"]) for window in windows if window.get(key) is not None]
    steps = sum(count for _, count in known)
    return _finite(sum(value * count for value, count in known) / steps) if steps else None


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
