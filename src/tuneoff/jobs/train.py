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
from tuneoff.jobs.resuming import ResumableTrainer, latest_checkpoint
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.score import load_metric, split_score, stored_items
from tuneoff.model import setup, sharding
from tuneoff.model.examples import steps_per_epoch
from tuneoff.spec import TrainSpec
from tuneoff.store import Checkpoint, Prediction, Progress, Result, Validation
from tuneoff.telemetry.log import read_log
from tuneoff.toolkit import count_parameters, free_memory
from tuneoff.toolkit.flops import flops_if_known
from tuneoff.train.convergence import still_improving
from tuneoff.train.trainer import DivergedError, Trainer

# Smaller passes are slow and save little, so only running out of memory leads to them.
_FEWEST_PLANNED_TOKENS = 256


def train(runtime: Runtime) -> Result:
    spec, monitor, folder = runtime.training, runtime.monitor, runtime.monitor.folder
    validate = Validator(runtime)
    apply_method(runtime)
    kept_step, validation = _fit(runtime, validate)  # The optimizer's memory is free again afterwards.

    with monitor.phase("save"):
        if monitor.dist.is_main:
            folder.clear_stages()  # What discarded weights gave need not hold for these.
        size = save_weights(runtime, folder.weights)
        trained = Result(
            validation_loss=validation.loss,
            validation_score=validation.score,
            selected_step=kept_step if spec.train.select == "best" else None,
            still_improving=_still_improving(runtime) if monitor.dist.is_main else None,
            checkpoint_bytes=size,
            weights_digest=folder.weights_digest() if size else None,
        )
        if monitor.dist.is_main and validation.predictions:
            folder.write_predictions(validation.predictions, "validation")
    return monitor.end_stage("train") + monitor.training_costs() + trained


def _fit(runtime: Runtime, validate: "Validator") -> tuple[int, Validation]:
    """Take the steps, and leave the model with the weights to keep. Returns their step and validation."""
    spec, monitor, checkpoints = runtime.training, runtime.monitor, runtime.monitor.folder.checkpoints()
    trainer = ResumableTrainer(make_trainer(runtime, spec), checkpoints, monitor)
    trainer.best = latest_checkpoint(checkpoints.best, monitor.dist)
    if monitor.resumed:
        trainer.restore(checkpoints, monitor.resumed.step)

    with trainer.saving_when_interrupted():
        for step in (step for step in spec.validation_steps if step >= trainer.step):
            trainer.train(step, lambda done: Progress(phase="train", done=done, total=spec.steps))
            last = validate()
            if validate.may_keep(step) and validate.is_better(last, than=trainer.best):
                trainer.save_as_best(last)
        trainer.save()  # In case the weights cannot be saved.

    best = trainer.best
    if not (best and best.validation) or validate.is_better(last, than=best):
        return spec.steps, last
    trainer.restore(checkpoints.best, best.step)
    return best.step, best.validation


def _still_improving(runtime: Runtime) -> bool | None:
    spec, log = runtime.training, read_log(runtime.monitor.folder.metrics)
    validation, training = (
        {row["step"]: row[key] for row in rows if row.get(key) is not None}
        for rows, key in ((log.events, "validation_loss"), (log.windows, "loss"))
    )
    epoch = steps_per_epoch(len(runtime.tokens.splits["train"]), spec.train.batch_size)
    return still_improving(spec, validation, training, epoch)


class Validator:
    """Measures the loss on the validation split, and its score where the training validates by a metric."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        by_metric = runtime.training.validation
        self._metric = load_metric(by_metric.metric) if by_metric else None
        self.higher_is_better = by_metric is None or by_metric.metric.higher_is_better

    def __call__(self, sample: Sequence[int] | None = None) -> Validation:
        """`sample` names the examples that the loss is taken over. By default it is all of them."""
        runtime, folder = self._runtime, self._runtime.monitor.folder
        rows: Sequence[Prediction] = ()
        score = None
        if self._metric:
            items = stored_items(folder.read_spec(), folder)
            rows, score = split_score(runtime.predict("validation", "validate"), self._metric, items)
        examples = examples_of(runtime.tokens.splits["validation"], runtime.loaded, sample)
        loss = runtime.mean_loss(examples, "validate")
        runtime.monitor.recorder.log(**({"validation_score": score} if rows else {}), validation_loss=loss)
        if not math.isfinite(loss):
            raise DivergedError("The validation loss was no longer finite. Try a lower learning rate.")
        return Validation(loss=loss, score=score, predictions=tuple(rows))

    def may_keep(self, step: int) -> bool:
        """Whether the weights of this step could be kept in place of the last."""
        spec = self._runtime.training
        return (
            spec.train.select == "best" and self._runtime.loaded.quirks.final_shape_step <= step < spec.steps
        )

    def is_better(self, validation: Validation, than: Checkpoint | None) -> bool:
        """By the score, and among equal scores by the loss. Anything is better than nothing."""
        if than is None or than.validation is None:
            return True
        gain = (validation.score or 0) - (than.validation.score or 0)
        return (gain > 0) == self.higher_is_better if gain else validation.loss < than.validation.loss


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
    if tokens < min(loss.path.micro_batch_tokens, heaviest_step(runtime)):
        tokens = max(tokens, _FEWEST_PLANNED_TOKENS)
        loss.path = loss.path.within(tokens)
        runtime.monitor.note_shortage(
            f"Micro-batches were kept to {tokens:,} tokens, to fit the free memory."
        )


def heaviest_step(runtime: Runtime) -> int:
    """The most tokens that a step can have."""
    return int(np.sort(runtime.tokens.splits["train"].lengths)[-runtime.settings.batch_size :].sum())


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
