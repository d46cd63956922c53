"""PEFT's result files, in the terms of our own results."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.interop.json_file import read_object
from tuneoff.interop.result_schema import MetricsRow, ResultFile, Revision
from tuneoff.spec import MetricRef
from tuneoff.store import Result, Status

GSM8K_TEST_ITEMS = 1319
RESULT_FOLDERS = ("results", "temporary_results", "cancelled_results")

# What the harness writes when it could not save the weights.
_PLACEHOLDER_SIZE = 99_999_999
_MOST_CAUSE_CHARACTERS = 300


@dataclass(frozen=True)
class PeftResult:
    path: Path
    name: str
    result: Result
    seed: int | None
    lr: float | None
    model: str | None
    metric: MetricRef | None
    """The metric. None for a run of PEFT's own harness, which scores in its own way."""
    test_data: str
    layout: str
    """A digest of the file's keys, which is equal for about the same version of the harness."""
    settings: str
    """A digest that is equal for runs that differ in nothing but their seed."""
    untimed_steps: int
    """The steps after the last validation, for which the harness stores no times."""


def result_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder, or else those in its three folders of results."""
    if not path.is_dir():
        return [path] if path.exists() else []
    inner = [path / name for name in RESULT_FOLDERS if (path / name).is_dir()]
    return [file for folder in inner or [path] for file in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]"))]


def read_result(path: Path) -> PeftResult:
    document = read_object(path)
    file = _validated(document, path)
    run, meta, ours = file.run_info, file.meta_info, file.meta_info.tuneoff
    revision = meta.dataset_info.get("gsm8k", Revision()).sha or "unknown"
    test_data = ours.test_digest if ours else f"GSM8K at revision {revision[:8]}"
    rows = file.train_info.metrics
    timed_to = max((row.step or 0 for row in rows if row.train_time is not None), default=0)
    settings = [
        run.experiment_name,
        run.train_config.model_dump(),
        _unordered(document["run_info"].get("peft_config")),
        meta.model_dump(exclude={"tuneoff"}),
        test_data,
    ]
    return PeftResult(
        path=path,
        name=run.experiment_name,
        result=_result(file),
        seed=run.train_config.seed,
        lr=run.train_config.optimizer_kwargs.lr,
        model=run.train_config.model_id,
        metric=ours.metric if ours else None,
        test_data=test_data,
        layout=digest([sorted(document["train_info"]), sorted(run.train_config.model_extra or ())]),
        settings=digest(settings),
        untimed_steps=max(row.step or 0 for row in rows) - timed_to if timed_to else 0,
    )


def _validated(document: dict[str, Any], path: Path) -> ResultFile:
    if "run_info" not in document:
        raise InputError(f"{path} is not one of PEFT's result files: it has no run_info.")
    try:
        return ResultFile.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: {key}: {first['msg']}. Mend it, or restore the file.") from None


def _unordered(value: Any) -> Any:
    """The value with its lists sorted. PEFT writes its sets of modules in another order each time."""
    if isinstance(value, dict):
        return {key: _unordered(item) for key, item in value.items()}
    return sorted(value, key=str) if isinstance(value, list) else value


def _result(file: ResultFile) -> Result:
    run, train, ours = file.run_info, file.train_info, file.meta_info.tuneoff
    test = next((row for row in reversed(train.metrics) if row.test_accuracy is not None), None)
    status, cause = _ending(file, test)
    # Its own `train_time` also holds the test's generation, which for some methods is most of it.
    seconds = math.fsum(row.train_time or 0 for row in train.metrics) or None
    return Result(
        status=status,
        cause=cause,
        started_at=run.created_at,
        total_seconds=run.total_time,
        steps=train.metrics[-1].step if train.metrics else None,
        score=test.test_accuracy if test else None,
        test_items=ours.test_items if ours else GSM8K_TEST_ITEMS,
        forgetting=test.forgetting if test else None,
        train_seconds=seconds,
        tokens_per_second=test.total_tokens / seconds if test and test.total_tokens and seconds else None,
        peak_memory_bytes=train.memory_max or None,
        checkpoint_bytes=None if train.file_size in (0, _PLACEHOLDER_SIZE) else train.file_size,
        trainable_parameters=train.num_trainable_params,
        total_parameters=train.num_total_params,
        hardware=file.meta_info.system_info.accelerator,
        device_shared=ours.device_shared if ours else None,
    )


def _ending(file: ResultFile, test: MetricsRow | None) -> tuple[Status, str | None]:
    status, ours = file.train_info.status, file.meta_info.tuneoff
    if status == "success":
        return ("done", None) if test else ("failed", "Its result file holds no test accuracy.")
    cause = " ".join((file.run_info.error_msg or "").split())[:_MOST_CAUSE_CHARACTERS] or None
    if ours and ours.status != "done":
        return ours.status, cause
    return "failed" if status == "failed" else "canceled", cause
