"""Carry out the job in a folder. Whatever becomes of it, the folder ends with a result."""

import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import torch

from tuneoff.errors import InputChangedError, InputError
from tuneoff.files import why_unwritable
from tuneoff.jobs.monitor import Monitor
from tuneoff.jobs.profile import profile
from tuneoff.jobs.resuming import latest_checkpoint
from tuneoff.jobs.run import run_stages
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.score import load_metrics, score_run, stored_result
from tuneoff.jobs.search import search
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.spec import JobSpec, ProfileSpec, RunSpec, SearchSpec
from tuneoff.store import AWAITED, Checkpoint, JobFolder, Result
from tuneoff.telemetry import Recorder, TrainState
from tuneoff.train.distributed import Distributed, join, leave
from tuneoff.train.trainer import DivergedError, log_interval


def execute(folder: JobFolder) -> Result:
    dist, device = join()
    # cuDNN plans its attention anew for every shape, and hardly two passes here have the same.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with ExitStack() as claim:
        if dist.is_main:
            claim.enter_context(folder.claimed())
        # Another worker may have done the job while this one waited for the folder.
        result = dist.broadcast(folder.read_result())
        if result.status not in AWAITED:
            leave(dist)
            return result
        if dist.is_main:
            folder.reopen()
        spec = folder.read_spec()
        if isinstance(spec, RunSpec):
            result = _attempt_run(spec, folder, dist, device)
        else:
            result = _attempt_search_or_profile(spec, folder, dist, device)
        # The first process to fail knows the cause. The others only lose touch with it.
        is_first_failure = result.status != "done" and folder.read_result().status == "pending"
        if is_first_failure or (dist.is_main and result.status == "done"):
            folder.write_result(result)
    return result


def _attempt_run(spec: RunSpec, folder: JobFolder, dist: Distributed, device: torch.device) -> Result:
    missing = dist.broadcast(folder.missing_stages(spec) if dist.is_main else [])
    finished = [stage for stage in spec.stages if stage not in missing]
    resumed = latest_checkpoint(folder.checkpoints(), dist) if "train" in missing else None
    if "train" in finished:  # The training's own log stays as it is.
        recorder = _recorder(spec, folder.path / "stages" / folder.metrics.name, device)
    else:
        recorder = _recorder(spec, folder.metrics, device, resumed, spec.sinks)
    monitor = Monitor(folder, recorder, dist, device, resumed)
    try:
        metrics = load_metrics(spec)
        if missing:
            with recorder:
                for stage, result in run_stages(spec, missing, monitor):
                    if dist.is_main:
                        folder.write_stage(spec, stage, result)
                    finished.append(stage)
        leave(dist)
        return score_run(spec, folder, metrics) if dist.is_main else Result()
    except (Exception, KeyboardInterrupt) as error:
        so_far = stored_result(spec, folder, finished) + monitor.end_stage("train", "generate")
        return so_far + (Result() if "train" in finished else monitor.training_costs()) + _failure(error)


def _attempt_search_or_profile(
    spec: SearchSpec | ProfileSpec, folder: JobFolder, dist: Distributed, device: torch.device
) -> Result:
    monitor = Monitor(folder, _recorder(spec, folder.metrics, device), dist, device)
    try:
        with monitor.recorder:
            runtime = Runtime(spec, monitor)
            result = search(spec, runtime) if isinstance(spec, SearchSpec) else profile(spec, runtime)
        leave(dist)
    except (Exception, KeyboardInterrupt) as error:
        result = _failure(error)
    return Result(provenance=spec.origin) + monitor.end_stage("train", "generate") + result


def _recorder(
    spec: JobSpec,
    log: Path,
    device: torch.device,
    resumed: Checkpoint | None = None,
    sinks: tuple[str, ...] = (),
) -> Recorder:
    return Recorder(
        log,
        log_interval(spec.training.steps if spec.training else 1),
        sinks=sinks,
        run_name=spec.label,
        settings={"name": spec.name} | spec.source.model_dump(mode="json"),
        device=str(device),
        total_steps=spec.training.steps if spec.training else None,
        state=TrainState.from_dict(resumed.telemetry) if resumed else None,
    )


def _failure(error: BaseException) -> Result:
    with suppress(OSError):
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        return Result(status="canceled", cause="The run was interrupted.")
    # These two are no fault of the candidate's, so the study stops, and the job is taken up again.
    if reason := why_unwritable(error):
        return Result(status="canceled", cause=reason, bad_input=True)
    if isinstance(error, InputChangedError):
        return Result(status="canceled", cause=str(error), bad_input=True)
    if isinstance(error, DivergedError):
        return Result(status="diverged", cause=describe(error))
    if is_out_of_memory(error):
        return Result(status="out_of_memory", cause=describe(error))
    return Result(status="failed", cause=describe(error), bad_input=isinstance(error, InputError))
