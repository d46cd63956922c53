"""Whatever becomes of a run, its folder ends with a result."""

import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import torch

from tuneoff.errors import InputError
from tuneoff.files import why_unwritable
from tuneoff.jobs.course import latest_checkpoint
from tuneoff.jobs.final import run_baseline, run_final
from tuneoff.jobs.forecast import run_forecast
from tuneoff.jobs.run import Run
from tuneoff.jobs.search import run_search
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.store import AWAITED, Checkpoint, Result, RunFolder
from tuneoff.telemetry import Recorder, TrainState, other_gpu_processes
from tuneoff.telemetry.costs import UNMEASURED, PhaseCost, in_sequence
from tuneoff.toolkit import describe_environment, device_name
from tuneoff.train.distributed import Distributed, join, leave
from tuneoff.train.trainer import LOG_INTERVAL, DivergedError

_OTHER_KINDS = {"baseline": run_baseline, "search": run_search, "forecast": run_forecast}


def execute(folder: RunFolder) -> Result:
    """Carry out the spec in a run's folder, from its last checkpoint if it has one, and commit the result."""
    dist, device = join()
    # cuDNN plans its attention anew for every shape, and hardly two passes here have the same.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with ExitStack() as claim:
        if dist.is_main:
            claim.enter_context(folder.claimed())
        # Another worker may have done the run while this one waited for the folder.
        result = dist.broadcast(folder.read_result())
        if result.status in AWAITED:
            if dist.is_main:
                folder.reopen()
            result = _Attempt(folder, dist, device).carry_out()
            # The first process to fail knows the cause. The others only lose touch with it.
            if dist.is_main if result.status == "done" else folder.read_result().status == "pending":
                folder.write_result(result)
    if result.status == "done":
        leave(dist)
    return result


class _Attempt:
    """One worker's go at a run. Its costs add to those in the checkpoint that it starts from."""

    def __init__(self, folder: RunFolder, dist: Distributed, device: torch.device) -> None:
        self._started_at, self._started = datetime.now(UTC), time.perf_counter()
        spec = folder.read_spec()
        self._resumed = latest_checkpoint(folder.checkpoints(), dist)
        self._earlier = self._resumed or Checkpoint(step=0)
        recorder = Recorder(
            folder.metrics,
            LOG_INTERVAL,
            sinks=spec.sinks,
            run_name=spec.label,
            settings=spec.model_dump(mode="json"),
            device=str(device),
            total_steps=spec.train.steps,
            state=TrainState.from_dict(self._earlier.telemetry),
        )
        self._run = Run(spec, folder, recorder, dist, device)
        self._run.findings["retries"] += self._earlier.retries

    def carry_out(self) -> Result:
        run = self._run
        others_before = other_gpu_processes(str(run.device))
        ending: dict[str, Any] = {"status": "done"}
        try:
            with run.recorder:
                if run.spec.role == "final":
                    run_final(run, self._resumed, self._counters)
                else:
                    _OTHER_KINDS[run.spec.role](run)
        except (Exception, KeyboardInterrupt) as error:
            with suppress(OSError):
                traceback.print_exc()
            ending = _ending(error)

        others = [
            count for count in (others_before, other_gpu_processes(str(run.device))) if count is not None
        ]
        return Result(
            **ending,
            **(self._costs() | run.findings),
            started_at=self._started_at.isoformat(timespec="seconds"),
            total_seconds=self._total_seconds(),
            processes=run.dist.size,
            resumed_from_step=self._resumed.step if self._resumed else None,
            hardware=device_name(run.device),
            device_shared=any(others) if others else None,
            provenance=self._environment() | run.spec.origin,
        )

    def _environment(self) -> dict[str, Any]:
        """It touches every GPU in sight, so the others would look to the leader like strangers on its own."""
        with suppress(RuntimeError):  # A device that has faulted, whose first error is the one to keep.
            return describe_environment() if self._run.dist.is_main else {}
        return {}

    def _counters(self) -> dict[str, Any]:
        return {
            "telemetry": self._run.recorder.state.to_dict(),
            "phases": self._phases(),
            "total_seconds": self._total_seconds(),
            "retries": self._run.findings["retries"],
        }

    def _total_seconds(self) -> float:
        return self._earlier.total_seconds + time.perf_counter() - self._started

    def _phases(self) -> dict[str, dict[str, Any]]:
        phases = {name: PhaseCost(**phase.model_dump()) for name, phase in self._earlier.phases.items()}
        for name, cost in self._run.recorder.summary().phases.items():
            phases[name] = in_sequence(phases.get(name, UNMEASURED), cost)
        return {name: asdict(cost) for name, cost in phases.items()}

    def _costs(self) -> dict[str, Any]:
        """A search reports none: its trials share a process."""
        if self._run.spec.role == "search":
            return {}
        summary, phases = self._run.recorder.summary(), self._phases()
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


def _ending(error: BaseException) -> dict[str, Any]:
    if isinstance(error, KeyboardInterrupt):
        return {"status": "canceled", "cause": "The run was interrupted."}
    if reason := why_unwritable(error):
        # No fault of the candidate's, so the run carries on once there is room.
        return {"status": "canceled", "cause": reason, "bad_input": True}
    if isinstance(error, DivergedError):
        return {"status": "diverged", "cause": describe(error)}
    status = "out_of_memory" if is_out_of_memory(error) else "failed"
    return {"status": status, "cause": describe(error), "bad_input": isinstance(error, InputError)}
