"""The train stage: apply the method, take the steps, validate, and save the weights."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tuneoff.backends import affordable_tokens, probing
from tuneoff.files import replacing, size_bytes
from tuneoff.jobs.evaluation import examples_of
from tuneoff.jobs.resuming import ResumableTrainer
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.score import load_metric, split_score, stored_items
from tuneoff.model import setup, sharding
from tuneoff.spec import TrainSpec
from tuneoff.store import Prediction, Progress, Result
from tuneoff.toolkit import count_parameters, free_memory
from tuneoff.toolkit.flops import flops_if_known
from tuneoff.train.trainer import DivergedError, Trainer

# Smaller passes are slow and save little, so only running out of memory leads to them.
_FEWEST_PLANNED_TOKENS = 256


def train(runtime: Runtime) -> Result:
    spec, monitor, folder = runtime.training, runtime.monitor, runtime.monitor.folder
    validate = Validator(runtime)
    apply_method(runtime)
    trainer = ResumableTrainer(make_trainer(runtime, spec), folder.checkpoints(), monitor)
    if monitor.resumed:
        trainer.restore(folder.checkpoints(), monitor.resumed.step)

    with trainer.saving_when_interrupted():
        for step in spec.validation_steps:
            if step >= trainer.step:
                trainer.train(step, lambda done: Progress(phase="train", done=done, total=spec.steps))
                validation = validate()
        trainer.save()  # In case the weights cannot be saved.
    del trainer  # The optimizer's memory is better spent on generating.

    with monitor.phase("save"):
        if monitor.dist.is_main:
            folder.clear_stages()  # What discarded weights gave need not hold for these.
        size = save_weights(runtime, folder.weights)
        saved = Result(checkpoint_bytes=size, weights_digest=folder.weights_digest() if size else None)
        if monitor.dist.is_main and validate.predictions:
            folder.write_predictions(validate.predictions, "validation")
    return monitor.end_stage("train") + monitor.training_costs() + Result.model_validate(validation) + saved


class Validator:
    """Measures the loss on the validation split, and its score where the training validates by a metric."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        by_metric = runtime.training.validation
        self._metric = load_metric(by_metric.metric) if by_metric else None
        self.predictions: list[Prediction] = []

    def __call__(self, sample: Sequence[int] | None = None) -> dict[str, float]:
        """`sample` names the examples that the loss is taken over. By default it is all of them."""
        runtime, folder, found = self._runtime, self._runtime.monitor.folder, {}
        if self._metric:
            rows = runtime.predict("validation", "validate")
            items = stored_items(folder.read_spec(), folder)
            self.predictions, found["validation_score"] = split_score(rows, self._metric, items)
        examples = examples_of(runtime.tokens.splits["validation"], runtime.loaded, sample)
        found["validation_loss"] = runtime.mean_loss(examples, "validate")
        runtime.monitor.recorder.log(**found)
        if not math.isfinite(found["validation_loss"]):
            raise DivergedError("The validation loss was no longer finite. Try a lower learning rate.")
        return found


def apply_method(runtime: Runtime) -> None:
    """Turn the base model into one that can train, and choose its backends."""
    spec, monitor = runtime.training, runtime.monitor
    with monitor.phase("load"):
        runtime.loaded, _ = setup.make_trainable(runtime.loaded.model, spec)
        loaded = runtime.loaded
        if runtime.is_sharded:  # Under the user's own torchrun, planning did not know that it would be.
            sharding.validate_sharding(loaded, spec)
        if spec.train.prefix_text:
            setup.start_prefix_from_text(loaded, runtime.tokenizer, spec.train.prefix_text)
        monitor.parameters = count_parameters(loaded.model)
        length = round(runtime.tokens.splits["train"].lengths.mean())
        monitor.recorder.flops_per_token = flops_if_known(loaded.model, sequence_length=length)
    # The check holds two sets of gradients, and a lean optimizer's run has room for only one.
    heavy = runtime.is_sharded or spec.method.peft_type is None
    with sharding.outer_layers_only(loaded) if heavy else nullcontext():
        _ = runtime.loss_backend
    # On a CPU the default is small anyway, and a size that varied would vary the last bits of the weights.
    if monitor.device.type != "cpu" and spec.train.micro_batch_tokens is None:
        fit_micro_batches(runtime)
    # Now, so that `backend: fast` fails before the training, and a resumed run checks the same weights.
    if runtime.decoding:
        _ = runtime.generation_backend
    with monitor.phase("load"):
        if spec.train.compile:
            setup.compile_layers(loaded)
        if runtime.is_sharded:
            sharding.shard(loaded, runtime.dist.size)


def fit_micro_batches(runtime: Runtime) -> None:
    """Cut the micro-batches to what the free memory holds, if the heaviest step would not fit."""
    loss, settings = runtime.loss_backend, runtime.settings
    with runtime.monitor.phase("check"), probing(runtime.loaded):
        shards = runtime.dist.size if runtime.is_sharded else 1
        tokens = affordable_tokens(runtime.loaded, loss.path, settings.optimizer, shards)
    heaviest = int(np.sort(runtime.tokens.splits["train"].lengths)[-settings.batch_size :].sum())
    if tokens < min(loss.path.micro_batch_tokens, heaviest):
        tokens = max(tokens, _FEWEST_PLANNED_TOKENS)
        loss.path = loss.path.within(tokens)
        runtime.monitor.note_shortage(
            f"Micro-batches were kept to {tokens:,} tokens, to fit the free memory."
        )


def make_trainer(runtime: Runtime, spec: TrainSpec) -> Trainer:
    """A trainer at step 0, for the job's own training or for one trial of a search."""
    backend: Any = runtime.loss_backend
    pass_tokens = None
    if runtime.is_sharded:
        # The loop then cuts the micro-batches itself, and no process may retry on its own.
        pass_tokens = min(runtime.dist.gather([backend.path.micro_batch_tokens]))
        backend = dataclasses.replace(backend.path, micro_batch_tokens=sys.maxsize)
    with runtime.monitor.phase("load"):
        free_memory()
        return Trainer(
            runtime.loaded, backend, runtime.tokens.splits["train"], spec, runtime.dist, pass_tokens
        )


def save_weights(runtime: Runtime, folder: Path) -> int | None:
    """Save the trained weights. Returns their size in bytes, in the process that wrote them."""
    model, dist = runtime.loaded.model, runtime.dist
    state = sharding.whole_state_dict(model) if dist.size > 1 else None
    if not dist.is_main:
        return None
    with replacing(folder) as scratch:
        model.save_pretrained(scratch, state_dict=state)
    return size_bytes(folder)
