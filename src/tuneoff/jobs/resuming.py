"""Record a trainer's steps, and checkpoint it when that is due or the job is interrupted."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from tuneoff.files import remove
from tuneoff.jobs.monitor import Monitor
from tuneoff.spec import CHECKPOINT_SECONDS
from tuneoff.store import Checkpoint, Checkpoints, Progress, Validation
from tuneoff.toolkit import free_memory
from tuneoff.train.distributed import Distributed
from tuneoff.train.joint import JointTrainer
from tuneoff.train.state_files import read_state, write_state
from tuneoff.train.trainer import Trainer

TrainerT = TypeVar("TrainerT", Trainer, JointTrainer)


class ResumableTrainer(Generic[TrainerT]):
    """Without `checkpoint_every`, a checkpoint is due every few minutes, or never unless it is `timed`."""

    def __init__(
        self, trainer: TrainerT, checkpoints: Checkpoints, monitor: Monitor, timed: bool = True
    ) -> None:
        self.trainer: TrainerT = trainer
        self.checkpoints = checkpoints
        self.best: Checkpoint | None = None
        """That of the best validated weights so far, in a run that keeps them."""
        self._monitor = monitor
        self._timed = timed
        self._saved_step: int | None = None
        self._saved_at = time.monotonic()

    @property
    def step(self) -> int:
        return self.trainer.step

    def train(self, until: int, progress: Callable[[int], Progress]) -> None:
        monitor = self._monitor
        for measures in self.trainer.steps(until):
            monitor.recorder.step(**measures)
            monitor.report(progress(self.step))
            interrupted, due = monitor.dist.any([monitor.interrupted, self._checkpoint_is_due()])
            if interrupted:
                raise KeyboardInterrupt
            if due:
                self.save()

    def _checkpoint_is_due(self) -> bool:
        if every := self.trainer.spec.train.checkpoint_every:
            return self.step % every == 0
        return self._timed and time.monotonic() - self._saved_at > CHECKPOINT_SECONDS

    @contextmanager
    def saving_when_interrupted(self) -> Iterator[None]:
        """Within the block an interruption takes effect between steps, and is followed by a checkpoint."""
        monitor = self._monitor
        with monitor.deferring_interrupts():
            try:
                yield
                if monitor.dist.any([monitor.interrupted])[0]:
                    raise KeyboardInterrupt
            except KeyboardInterrupt:
                self.save()
                raise

    def save(self) -> None:
        if self.step == self._saved_step:
            return
        monitor, best_step = self._monitor, self.best.step if self.best else None
        monitor.recorder.flush()
        self._write(
            self.checkpoints,
            self.trainer.state_dict,
            lambda: monitor.checkpoint(self.step).model_copy(update={"best_step": best_step}),
        )
        self._saved_step, self._saved_at = self.step, time.monotonic()

    def save_as_best(self, validation: Validation) -> None:
        """Keep the weights on disk, where they count in no peak of memory and outlast the process."""
        best = Checkpoint(step=self.step, validation=validation)
        self._write(self.checkpoints.best, lambda: self.trainer.state_dict(to_train_on=False), lambda: best)
        self.best = best

    def _write(
        self, checkpoints: Checkpoints, state: Callable[[], dict[str, Any]], record: Callable[[], Checkpoint]
    ) -> None:
        dist = self._monitor.dist
        with self._monitor.phase("checkpoint"):
            try:
                if dist.is_main:
                    checkpoints.begin()
                dist.barrier()
                write_state(state(), checkpoints.scratch, dist)
                if dist.is_main:
                    checkpoints.commit(record())
            finally:
                if dist.is_main:
                    remove(checkpoints.scratch)  # On a full disk, this makes room for saying so.

    def restore(self, checkpoints: Checkpoints, step: int) -> None:
        monitor = self._monitor
        with monitor.phase("load"):
            self.trainer.load_state_dict(read_state(checkpoints.at(step), monitor.dist, monitor.device))
            free_memory()
        self._saved_step = step


def latest_checkpoint(checkpoints: Checkpoints, dist: Distributed) -> Checkpoint | None:
    return dist.broadcast(checkpoints.latest() if dist.is_main else None)
