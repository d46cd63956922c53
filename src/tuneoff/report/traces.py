"""What one run left behind besides its score: curves, the time of its phases, and where it came from."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.interop import read_result
from tuneoff.interop.json_file import read_object
from tuneoff.report.provenance import Fact, facts_of_log, facts_of_peft, facts_of_run
from tuneoff.store import JobFolder
from tuneoff.telemetry import MetricsLog, read_log

Curves = dict[str, dict[int, float]]
"""By measure, the value at each step."""

# Running totals and restatements of other keys, which would make dull charts.
_NOT_CURVES = {
    *("step", "window_steps", "time", "epoch", "samples", "accumulation_steps", "energy_joules"),
    *("tokens", "trained_tokens", "computed_tokens", "num_input_tokens_seen"),
    *("steps_per_second", "samples_per_second", "allocated_memory_bytes", "reserved_memory_bytes"),
    *("eval_runtime", "eval_steps_per_second", "eval_samples_per_second", "eval_model_preparation_time"),
}
_SYNONYMS = {"eval_loss": "validation_loss", "val_loss": "validation_loss", "learning_rate": "lr"}
_PEFT_CURVES = {
    "train loss": "loss",
    "valid accuracy": "validation_score",
    "mem reserved avg": "mean_memory_bytes",
    "tokens / sec": "tokens_per_second",
}


@dataclass(frozen=True)
class Trace:
    curves: Curves = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    """The seconds of each phase."""
    facts: tuple[Fact, ...] = ()
    recipe: str | None = None
    """A digest that is equal for runs that differ in nothing but their learning rate and seed."""


@dataclass(frozen=True)
class Subject:
    """A candidate, a baseline or a log."""

    name: str
    traces: tuple[Trace, ...]
    """One trace for each run."""


def read_trace(path: Path) -> Trace:
    """Read a run's folder or one of PEFT's files. The comparison already names what is damaged."""
    try:
        return _of_folder(JobFolder(path)) if path.is_dir() else _of_peft_file(path)
    except InputError:
        return Trace()


def trace_of_log(log: MetricsLog) -> Trace:
    seconds: dict[str, float] = {}
    steps = (
        (number(row.get("step_seconds")) or 0) * (number(row.get("window_steps")) or 0) for row in log.windows
    )
    if train := number(log.summary.train.seconds) if log.summary else sum(steps):
        seconds["train"] = train
    for visit in log.phases:
        name = str(visit.get("name"))
        seconds[name] = seconds.get(name, 0) + (number(visit.get("seconds")) or 0)
    return Trace(_curves([*log.windows, *log.events]), seconds, facts_of_log(log.header))


def number(value: Any) -> float | None:
    """The value as a float, or None. Logs and PEFT's files may hold anything under any key."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if isinstance(value, float) or abs(value) < 1e300 else None


def _of_folder(folder: JobFolder) -> Trace:
    spec, result = folder.read_run_spec(), folder.read_result()
    try:
        log = read_log(folder.metrics)
        curves = _curves([*log.windows, *log.events])
    except InputError:
        curves = {}
    seconds = {name: phase.seconds for name, phase in result.phases.items() if phase.seconds}
    return Trace(
        curves,
        _with_the_rest(seconds, result.total_seconds, "other") if result.status == "done" else {},
        facts_of_run(spec, result),
        spec.model_copy(update={"source": spec.training.with_training(lr=1.0)}).candidate_id
        if spec.training
        else spec.id,
    )


def _of_peft_file(path: Path) -> Trace:
    peft, document = read_result(path), read_object(path)
    # The last row is the test's, and repeats the last step with the loss of the whole run.
    rows = [row for row in document["train_info"].get("metrics", []) if "test accuracy" not in row]
    curves = _curves(
        {"step": row.get("step")} | {ours: row.get(theirs) for theirs, ours in _PEFT_CURVES.items()}
        for row in rows
    )
    seconds = {
        "train": peft.result.train_seconds or 0,
        "validate": sum(number(row.get("eval time")) or 0 for row in rows),
    }
    rest = _with_the_rest(seconds, peft.result.total_seconds, "load and test")
    return Trace(
        curves,
        rest if peft.result.status == "done" else {},
        facts_of_peft(peft, document.get("meta_info", {})),
        _peft_recipe(document["run_info"]),
    )


def _peft_recipe(run: Mapping[str, Any]) -> str | None:
    train, method = dict(run.get("train_config", {})), run.get("peft_config")
    if not isinstance(method, dict):
        return None
    train |= {"seed": None, "optimizer_kwargs": {**train.get("optimizer_kwargs", {}), "lr": None}}
    # PEFT writes sets of module names in any order, and later versions add keys that are unset.
    options = {
        key: sorted(value, key=str) if isinstance(value, list) else value
        for key, value in method.items()
        if key != "peft_version"
    }
    return digest([{key: value for key, value in part.items() if value} for part in (train, options)])


def _with_the_rest(seconds: dict[str, float], total: float | None, name: str) -> dict[str, float]:
    rest = (total or 0) - sum(seconds.values())
    return {phase: spent for phase, spent in (seconds | {name: rest}).items() if 0 < spent < math.inf}


def _curves(rows: Iterable[Mapping[str, Any]]) -> Curves:
    curves: Curves = {}
    for row in rows:
        if not isinstance(step := row.get("step"), int):
            continue
        for key, given in row.items():
            if key not in _NOT_CURVES and (value := number(given)) is not None:
                curves.setdefault(_SYNONYMS.get(key, key), {})[step] = value
    return curves
