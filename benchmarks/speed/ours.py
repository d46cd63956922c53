"""Both of our backends, set up and recorded as a worker does it."""

import time
from contextlib import contextmanager

from peft import load_peft_weights, set_peft_model_state_dict

from tuneoff.backends import GenerationRequest
from tuneoff.jobs.monitor import Monitor
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import apply_method, make_trainer
from tuneoff.spec import load_study
from tuneoff.store import StudyFolder
from tuneoff.study.planning import make_plan
from tuneoff.tasks import load_task
from tuneoff.telemetry import Recorder
from tuneoff.toolkit import best_device, count_parameters, device_name, measure_peak_flops, peak_memory
from tuneoff.train.distributed import SINGLE_PROCESS


def prepare(work, folder, overrides):
    for backend in ("reference", "fast"):
        study = load_study(work.study(backend), overrides)
        (candidate,) = make_plan(study, load_task(study.data), StudyFolder(folder)).candidates
        run_folder = StudyFolder(folder).job_named(backend)
        run_folder.reset(candidate.run)
    if work.generate and not (folder / "adapter").exists():
        with set_up(run_folder) as run:
            list(make_trainer(run, run.training).steps(run.training.steps))
            run.loaded.model.save_pretrained(folder / "adapter")
    dtype = candidate.training.model.dtype
    rate = measure_peak_flops(dtype=dtype, seconds=2).flops_per_second
    return {"hardware": device_name(best_device()), "dtype": dtype, "flops_per_second": rate}


@contextmanager
def set_up(folder):
    folder.metrics.unlink(missing_ok=True)
    with Recorder(folder.metrics) as recorder:
        run = Runtime(folder.read_spec(), Monitor(folder, recorder, SINGLE_PROCESS, best_device()))
        apply_method(run)
        yield run


def _flops(run, through_layers, through_head):
    """Of the matrix products alone, forwards."""
    model = run.loaded.causal_lm
    count = count_parameters(model)
    return 2 * (
        (count.total - count.embedding) * through_layers + model.lm_head.weight.numel() * through_head
    )


def train(folder, steps):
    with set_up(folder) as run:
        training = make_trainer(run, run.training)
        peak_memory(reset=True)
        taken = [training.take_step(steps[0])]
        float(taken[0]["loss"])
        started = time.perf_counter()
        for step in steps[1:]:
            taken.append(training.take_step(step))
            run.monitor.recorder.step(**taken[-1])
        losses = [float(measures["loss"]) for measures in taken]
        seconds, peak = time.perf_counter() - started, peak_memory()
        notes = run.monitor.end_stage("train").model_dump(include={"fallbacks", "retries"})
    tokens, computed, trained = (
        sum(each[key] for each in taken[1:]) for key in ("tokens", "computed_tokens", "trained_tokens")
    )
    flops = 2 * _flops(run, computed, trained)  # Frozen weights take one product backwards.
    return {
        "seconds": seconds,
        "tokens": tokens,
        "peak_memory_bytes": peak,
        "losses": losses,
        "flops": flops,
        "flops_per_token": run.monitor.recorder.flops_per_token * computed / tokens,
    } | notes


def generate(folder, adapter, prompts):
    with set_up(folder) as run:
        set_peft_model_state_dict(run.loaded.model, load_peft_weights(adapter))
        requests = [GenerationRequest(prompt, run.decoding.max_new_tokens) for prompt in prompts]
        stop_ids = run.tokens.stop_token_ids
        with run.evaluating("test"):
            started = time.perf_counter()
            outputs = dict(run.generation_backend.generate(requests, lambda new: new[-1] in stop_ids))
            seconds, peak = time.perf_counter() - started, peak_memory()
    tokens = sum(map(len, outputs.values()))
    distinct = {tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt) + 1)}
    return {
        "seconds": seconds,
        "tokens": tokens,
        "peak_memory_bytes": peak,
        "outputs": [outputs[index] for index in range(len(prompts))],
        "flops": _flops(run, len(distinct) + tokens - len(prompts), tokens),
    }
