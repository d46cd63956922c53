"""A few real steps and generations of a candidate, from which its whole study's costs follow."""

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
from tuneoff.jobs import evaluate
from tuneoff.jobs.course import Course, apply_method, start_training
from tuneoff.jobs.final import save_weights
from tuneoff.jobs.run import Run
from tuneoff.model.examples import Ids, Tokens, step_order
from tuneoff.store import Timings
from tuneoff.train.trainer import Trainer

_MOST_STEPS_SURVEYED = 10_000
# Quick steps are the more easily disturbed, so more of them are timed.
_TIMED_SECONDS = 6
_FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 3, 20
_VALIDATION_EXAMPLES = 48
_PASSAGES = 4
_DECODED_TOKENS = 6


def run_forecast(run: Run) -> None:
    pace = {"start_seconds": time.time() - psutil.Process().create_time()}
    run.load()
    spec = run.spec
    apply_method(run, spec.lr)
    course = Course(run, start_training(run, spec), run.folder.checkpoints("forecast"))
    pace["step_seconds"] = _step_seconds(run, course.training)

    course.training.step = min(course.training.step, spec.steps - 1)  # So that the optimizer is saved too.
    pace["resume_seconds"] = _timed(run, course.save)
    pace["resume_bytes"] = size_bytes(course.checkpoints.path)
    del course
    with run.phase("save"), tempfile.TemporaryDirectory(dir=run.folder.path) as scratch:
        run.findings["checkpoint_bytes"] = save_weights(run, Path(scratch) / "weights")
    if run.dist.is_main:
        remove(run.folder.checkpoints("forecast").path)

    validation = run.data.splits["validation"]
    sample = evaluate.examples_of(validation, run.loaded, _spread(len(validation), _VALIDATION_EXAMPLES))
    pace["loss_seconds_per_token"] = _loss_seconds_per_token(run, sample)
    if spec.general_text:
        passages = run.study.read_general_text(spec.general_text)[:_PASSAGES]
        sample = [Tokens.all_trained(passage).tail(run.loaded.context_length) for passage in passages]
        pace["general_seconds_per_token"] = _loss_seconds_per_token(run, sample)
    if run.metric.generates:
        pace |= _generation_pace(run)
    run.findings["pace"] = Timings.model_validate(pace | {"validates_by_metric": run.validates_by_metric})


def _step_seconds(run: Run, training: Trainer) -> float:
    """The heaviest step goes first and again, to warm up and then to set the peak with the optimizer full."""
    spec, lengths = run.spec, training.split.lengths
    order = step_order(lengths, spec.train.batch_size, spec.seed, spec.train.bucket_factor)
    steps = sorted(islice(order, min(spec.steps, _MOST_STEPS_SURVEYED)), key=lambda step: lengths[step].sum())

    def seconds(step: Ids) -> float:
        return _timed(run, lambda: run.recorder.step(**training.take_step(step.tolist())))

    seconds(steps[-1])
    affordable = run.dist.broadcast(round(_TIMED_SECONDS / seconds(steps[-1])))
    count = max(min(affordable, _MOST_TIMED_STEPS, spec.steps // 4), _FEWEST_TIMED_STEPS)
    typical = [steps[(2 * part + 1) * len(steps) // (2 * count)] for part in range(count)]
    mean_tokens = np.mean([lengths[step].sum() for step in steps])
    return float(sum(map(seconds, typical)) * mean_tokens / sum(lengths[step].sum() for step in typical))


def _loss_seconds_per_token(run: Run, examples: Sequence[Tokens]) -> float:
    with run.evaluation("validate"):
        seconds = _timed(run, lambda: evaluate.mean_loss(run.loss_path, examples, dist=run.dist))
    return seconds / sum(map(len, examples))


def _generation_pace(run: Run) -> dict[str, float]:
    """Output lengths are forced, since a model that has hardly trained stops wherever it likes."""
    split = run.data.splits["test"]
    room = (run.loaded.context_length or math.inf) - _DECODED_TOKENS - 1
    rows = _spread(len(split), run.spec.generate.batch_size)
    prompts = [split.prompt(index)[: int(min(split.prompt_lengths[index], room))] for index in rows]

    def seconds(prompts: Sequence[Ids], limit: int) -> float:
        requests = [GenerationRequest(prompt, limit) for prompt in prompts]
        return _timed(run, lambda: list(run.generation_path.generate(requests, lambda _: False)))

    with run.evaluation("test"):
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


def _timed(run: Run, work: Callable[[], object]) -> float:
    synchronize = torch.get_device_module(run.device).synchronize
    synchronize()
    started = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - started
