"""Record a trainer's steps, and checkpoint it when that is due or the job is interrupted."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tuneoff.files import remove
from tuneoff.jobs.monitor import Monitor
from tuneoff.spec import CHECKPOINT_SECONDS
from tuneoff.store import Checkpoint, Checkpoints, Progress
from tuneoff.toolkit import free_memory
from tuneoff.train.distributed import Distributed
from tuneoff.train.state_files import read_state, write_state
from tuneoff.train.trainer import Trainer


class ResumableTrainer:
    def __init__(self, trainer: Trainer, checkpoints: Checkpoints, monitor: Monitor) -> None:
        self.trainer = trainer
        self.checkpoints = checkpoints
        self._monitor = monitor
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
        return time.monotonic() - self._saved_at > CHECKPOINT_SECONDS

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
        monitor, dist, checkpoints = self._monitor, self._monitor.dist, self.checkpoints
        if self.step == self._saved_step:
            return
        monitor.recorder.flush()
        with monitor.phase("checkpoint"):
            try:
                if dist.is_main:
                    checkpoints.begin()
                dist.barrier()
                write_state(self.trainer.state_dict(), checkpoints.scratch, dist)
                if dist.is_main:
                    checkpoints.commit(monitor.checkpoint(self.step))
            finally:
                if dist.is_main:
                    remove(checkpoints.scratch)  # On a full disk, this makes room for saying so.
        self._saved_step, self._saved_at = self.step, time.monotonic()

    def restore(self, checkpoints: Checkpoints, step: int) -> None:
        monitor = self._monitor
        with monitor.phase("load"):
            self.trainer.load_state_dict(read_state(checkpoints.at(step), monitor.dist, monitor.device))
            free_memory()
        self._saved_step = step


def latest_checkpoint(checkpoints: Checkpoints, dist: Distributed) -> Checkpoint | None:
    return dist.broadcast(checkpoints.latest() if dist.is_main else None)
