"""A training as a run goes through it: set up, recorded, checkpointed, interrupted and resumed."""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tuneoff.backends import affordable_tokens, probing
from tuneoff.files import remove
from tuneoff.jobs.run import Run
from tuneoff.model import setup, sharding
from tuneoff.spec import CHECKPOINT_SECONDS, RunSpec
from tuneoff.store import Checkpoint, Checkpoints, Progress
from tuneoff.toolkit import count_parameters, free_memory
from tuneoff.toolkit.flops import flops_if_known
from tuneoff.train.distributed import Distributed
from tuneoff.train.state_files import read_state, write_state
from tuneoff.train.trainer import Trainer

# Smaller passes are slow and save little, so only running out of memory leads to them.
_FEWEST_PLANNED_TOKENS = 256


def apply_method(run: Run, lr: float) -> None:
    """Turn the run's bare model into one that can train, and choose its paths."""
    spec = run.spec
    with run.phase("load"):
        run.loaded, _ = setup.make_trainable(run.loaded.model, spec.with_training(lr=lr))
        if run.is_sharded:  # Under the user's own torchrun, planning did not know that it would be.
            sharding.validate_sharding(run.loaded, spec)
        if spec.train.prefix_text:
            setup.start_prefix_from_text(run.loaded, run.tokenizer, spec.train.prefix_text)
        count = count_parameters(run.loaded.model)
        run.findings |= {"trainable_parameters": count.trainable, "total_parameters": count.total}
        length = round(run.data.splits["train"].lengths.mean())
        run.recorder.flops_per_token = flops_if_known(run.loaded.model, sequence_length=length)
    # The check holds two sets of gradients, and a lean optimizer's run has room for only one.
    heavy = run.is_sharded or spec.method.peft_type is None
    with sharding.outer_layers_only(run.loaded) if heavy else nullcontext():
        _ = run.loss_path
    # On a CPU the default is small anyway, and a size that varied would vary the last bits of the weights.
    if run.device.type != "cpu" and spec.train.micro_batch_tokens is None:
        fit_micro_batches(run)
    # Now, so that `backend: fast` fails before the training, and a resumed run checks the same weights.
    if run.metric.generates and (spec.role != "search" or run.validates_by_metric):
        _ = run.generation_path
    with run.phase("load"):
        if spec.train.compile:
            setup.compile_layers(run.loaded)
        if run.is_sharded:
            sharding.shard(run.loaded, run.dist.size)


def fit_micro_batches(run: Run) -> None:
    """Cut the micro-batches to what the free memory holds, if the heaviest step would not fit."""
    loss, settings = run.loss_path, run.spec.train
    with run.phase("check"), probing(run.loaded):
        shards = run.dist.size if run.is_sharded else 1
        tokens = affordable_tokens(run.loaded, loss.path, settings.optimizer, shards)
    heaviest = int(np.sort(run.data.splits["train"].lengths)[-settings.batch_size :].sum())
    if tokens < min(loss.path.micro_batch_tokens, heaviest):
        tokens = max(tokens, _FEWEST_PLANNED_TOKENS)
        loss.path = loss.path.within(tokens)
        run.note_shortage(f"Micro-batches were kept to {tokens:,} tokens, to fit the free memory.")


def start_training(run: Run, spec: RunSpec) -> Trainer:
    """`spec` is the run's own, or that of one of its trials."""
    path: Any = run.loss_path
    pass_tokens = None
    if run.is_sharded:
        # The loop then cuts the micro-batches itself, and no process may retry on its own.
        pass_tokens = min(run.dist.gather([path.path.micro_batch_tokens]))
        path = dataclasses.replace(path.path, micro_batch_tokens=sys.maxsize)
    with run.phase("load"):
        free_memory()
        return Trainer(run.loaded, path, run.data.splits["train"], spec, run.dist, pass_tokens)


class Course:
    """`counters` gives what a checkpoint should hold beside the training's own state."""

    def __init__(
        self,
        run: Run,
        training: Trainer,
        checkpoints: Checkpoints,
        counters: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.run = run
        self.training = training
        self.checkpoints = checkpoints
        self._counters = counters
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()

    def train(self, until: int, progress: Callable[[int], Progress]) -> None:
        run, training = self.run, self.training
        for measures in training.steps(until):
            run.recorder.step(**measures)
            run.report(progress(training.step))
            interrupted, due = run.dist.any([run.interrupts.asked, self._checkpoint_is_due()])
            if interrupted:
                raise KeyboardInterrupt
            if due:
                self.save()

    def _checkpoint_is_due(self) -> bool:
        if every := self.run.spec.train.checkpoint_every:
            return self.training.step % every == 0
        return time.monotonic() - self._saved_at > CHECKPOINT_SECONDS

    @contextmanager
    def saving_when_interrupted(self) -> Iterator[None]:
        """In here an interruption comes only between steps, where the state is whole."""
        with self.run.interrupts.deferred():
            try:
                yield
                if self.run.dist.any([self.run.interrupts.asked])[0]:
                    raise KeyboardInterrupt
            except KeyboardInterrupt:
                self.save()
                raise

    def save(self, to: Checkpoints | None = None) -> None:
        run, dist, step = self.run, self.run.dist, self.training.step
        if to is None and step == self._saved_step:
            return
        checkpoints = to or self.checkpoints
        run.recorder.flush()
        with run.phase("checkpoint"):
            try:
                if dist.is_main:
                    checkpoints.begin()
                dist.barrier()
                write_state(self.training.state_dict(), checkpoints.scratch, dist)
                if dist.is_main:
                    checkpoints.commit(Checkpoint(step=step, **self._counters()))
            finally:
                if dist.is_main:
                    remove(checkpoints.scratch)  # On a full disk, this makes room for saying so.
        self._saved_step, self._saved_at = step, time.monotonic()

    def restore(self, checkpoints: Checkpoints, step: int) -> None:
        with self.run.phase("load"):
            self.training.load_state_dict(read_state(checkpoints.at(step), self.run.dist, self.run.device))
            free_memory()
        self._saved_step = step


def latest_checkpoint(checkpoints: Checkpoints, dist: Distributed) -> Checkpoint | None:
    return dist.broadcast(checkpoints.latest() if dist.is_main else None)
