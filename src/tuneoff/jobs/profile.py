"""Time a few real steps and generations of a candidate, for a forecast."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import torch

from tuneoff.backends import GenerationRequest
from tuneoff.files import remove, size_bytes
from tuneoff.jobs import evaluation
from tuneoff.jobs.forgetting import passages
from tuneoff.jobs.resuming import ResumableTrainer
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import apply_method, make_trainer, save_weights
from tuneoff.model.examples import Ids, Tokens, step_order
from tuneoff.spec import GenerateSettings, ProfileSpec
from tuneoff.store import Result, Timings
from tuneoff.train.trainer import Trainer

_MOST_STEPS_SURVEYED = 10_000
# Quick steps are the more easily disturbed, so more of them are timed.
_TIMED_SECONDS = 6
_FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 3, 20
_VALIDATION_EXAMPLES = 48
_PASSAGES = 4
_DECODED_TOKENS = 6


def profile(job: ProfileSpec, runtime: Runtime) -> Result:
    spec, monitor = runtime.training, runtime.monitor
    loading = monitor.recorder.summary().phases["load"].seconds or 0
    timings = {"start_seconds": time.time() - psutil.Process().create_time() - loading}
    apply_method(runtime)
    checkpoints = monitor.folder.checkpoints("profile")
    resumable = ResumableTrainer(make_trainer(runtime, spec), checkpoints, monitor)
    timings["step_seconds"] = _step_seconds(runtime, resumable.trainer)

    resumable.trainer.step = min(resumable.step, spec.steps - 1)  # So that the optimizer is saved too.
    timings["resume_seconds"] = _timed(runtime, resumable.save)
    timings["resume_bytes"] = size_bytes(checkpoints.path)
    del resumable
    with monitor.phase("save"), tempfile.TemporaryDirectory(dir=monitor.folder.path) as scratch:
        size = save_weights(runtime, Path(scratch) / "weights")
    if runtime.dist.is_main:
        remove(checkpoints.path)

    validation = runtime.tokens.splits["validation"]
    sample = evaluation.examples_of(
        validation, runtime.loaded, _spread(len(validation), _VALIDATION_EXAMPLES)
    )
    timings["loss_seconds_per_token"] = _loss_seconds_per_token(runtime, sample)
    if job.general_text:
        sample = passages(job.general_text, runtime)[:_PASSAGES]
        timings["general_seconds_per_token"] = _loss_seconds_per_token(runtime, sample)
    if runtime.decoding:
        timings |= _generation_timings(runtime, runtime.decoding)
    return monitor.training_costs() + Result(checkpoint_bytes=size, timings=Timings.model_validate(timings))


def _step_seconds(runtime: Runtime, trainer: Trainer) -> float:
    """The mean time of a step. The heaviest goes first and again, to warm up and then to set the peak."""
    spec, lengths = trainer.spec, trainer.split.lengths
    order = step_order(lengths, spec.train.batch_size, spec.seed, spec.train.bucket_factor)
    steps = sorted(islice(order, min(spec.steps, _MOST_STEPS_SURVEYED)), key=lambda step: lengths[step].sum())

    def seconds(step: Ids) -> float:
        return _timed(runtime, lambda: runtime.monitor.recorder.step(**trainer.take_step(step.tolist())))

    seconds(steps[-1])
    affordable = runtime.dist.broadcast(round(_TIMED_SECONDS / seconds(steps[-1])))
    count = max(min(affordable, _MOST_TIMED_STEPS, spec.steps // 4), _FEWEST_TIMED_STEPS)
    typical = [steps[(2 * part + 1) * len(steps) // (2 * count)] for part in range(count)]
    mean_tokens = np.mean([lengths[step].sum() for step in steps])
    return float(sum(map(seconds, typical)) * mean_tokens / sum(lengths[step].sum() for step in typical))


def _loss_seconds_per_token(runtime: Runtime, examples: Sequence[Tokens]) -> float:
    with runtime.evaluating("validate"):
        seconds = _timed(
            runtime, lambda: evaluation.mean_loss(runtime.loss_backend, examples, dist=runtime.dist)
        )
    return seconds / sum(map(len, examples))


def _generation_timings(runtime: Runtime, settings: GenerateSettings) -> dict[str, float]:
    """Time generation at forced lengths, since a model that has hardly trained stops wherever it likes."""
    split = runtime.tokens.splits["test"]
    room = (runtime.loaded.context_length or math.inf) - _DECODED_TOKENS - 1
    rows = _spread(len(split), settings.batch_size)
    prompts = [split.prompt(index)[: int(min(split.prompt_lengths[index], room))] for index in rows]

    def seconds(prompts: Sequence[Ids], limit: int) -> float:
        requests = [GenerationRequest(prompt, limit) for prompt in prompts]
        return _timed(runtime, lambda: list(runtime.generation_backend.generate(requests, lambda _: False)))

    with runtime.evaluating("test"):
        seconds(prompts[:1], 1)
        start, alone = seconds(prompts[:1], 1), seconds(prompts[:1], 1 + _DECODED_TOKENS)
        prefill, together = seconds(prompts, 1), seconds(prompts, 1 + _DECODED_TOKENS)
    pass_seconds = max(alone - start, 0) / _DECODED_TOKENS
    return {
        "generation_start_seconds": start,
        "prompt_seconds": max(prefill - start, 0) / len(prompts),
        "pass_seconds": pass_seconds,
        "token_seconds": max((together - prefill) / _DECODED_TOKENS, pass_seconds) / len(prompts),
    }


def _spread(rows: int, wanted: int) -> list[int]:
    return np.linspace(0, rows - 1, min(rows, wanted), dtype=int).tolist()  # type: ignore[no-any-return]


def _timed(runtime: Runtime, work: Callable[[], object]) -> float:
    synchronize = torch.get_device_module(runtime.monitor.device).synchronize
    synchronize()
    started = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - started
