"""Whatever becomes of a run, its folder ends with a result."""

import time
import traceback
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from tuneoff.engine.faults import describe, is_out_of_memory
from tuneoff.engine.run import Run
from tuneoff.engine.train import LOG_INTERVAL, DivergedError
from tuneoff.errors import InputError
from tuneoff.spec import RunSpec
from tuneoff.store import Result, RunFolder, Status
from tuneoff.telemetry import Recorder, Summary, other_gpu_processes
from tuneoff.toolkit import best_device, describe_environment, device_name


def execute(folder: RunFolder) -> Result:
    """Carry out the spec in a run's folder, in this process, and commit the result."""
    spec = folder.read_spec()
    device = best_device()
    started_at, started = datetime.now(UTC), time.perf_counter()
    others_before = other_gpu_processes(str(device))
    recorder = Recorder(
        folder.metrics,
        LOG_INTERVAL,
        sinks=spec.sinks,
        run_name=spec.label,
        settings=spec.model_dump(mode="json"),
        device=str(device),
        total_steps=spec.train.steps,
    )
    run = Run(spec, folder, recorder, device)
    ending: dict[str, Any] = {"status": "done"}
    try:
        with recorder:
            run.carry_out()
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        ending = {
            "status": _status(error),
            "cause": describe(error),
            "bad_input": isinstance(error, InputError),
        }

    others = [count for count in (others_before, other_gpu_processes(str(device))) if count is not None]
    result = Result(
        **ending,
        **run.findings,
        **_costs(spec, recorder.summary()),
        started_at=started_at.isoformat(timespec="seconds"),
        total_seconds=time.perf_counter() - started,
        hardware=device_name(device),
        device_shared=any(others) if others else None,
        provenance=describe_environment() | spec.origin,
    )
    folder.write_result(result)
    return result


def _status(error: BaseException) -> Status:
    if isinstance(error, KeyboardInterrupt):
        return "canceled"
    if isinstance(error, DivergedError):
        return "diverged"
    return "out_of_memory" if is_out_of_memory(error) else "failed"


def _costs(spec: RunSpec, summary: Summary) -> dict[str, Any]:
    """A trial reports none, so that nothing depends on its having had the device to itself."""
    if spec.role == "trial":
        return {"steps": summary.steps}
    phases = {name: asdict(cost) for name, cost in summary.phases.items()}
    costs: dict[str, Any] = {"phases": phases, "test_seconds": phases.get("test", {}).get("seconds")}
    if not (summary.steps and summary.tokens and summary.train.seconds):
        return costs
    return costs | {
        "phases": phases | {"train": asdict(summary.train)},
        "steps": summary.steps,
        "train_seconds": summary.train.seconds,
        "peak_memory_bytes": summary.train.peak_memory_bytes,
        "tokens_per_second": summary.tokens / summary.train.seconds,
        "tokens": {
            "real": summary.tokens,
            "trained": summary.trained_tokens,
            "computed": summary.computed_tokens,
        },
    }
