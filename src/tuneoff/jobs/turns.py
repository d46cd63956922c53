"""Train a search's rates one at a time, on one model."""

from typing import Any

from tuneoff.files import remove
from tuneoff.jobs.resuming import ResumableTrainer, latest_checkpoint
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import make_trainer
from tuneoff.store import Checkpoints
from tuneoff.train.halving import Bracket
from tuneoff.train.state_files import held_state, hold_state
from tuneoff.train.trainer import Trainer


class Turns:
    """Lets the rates take turns on one model. The others wait in memory or, if that is short, on disk.

    A rate whose state was lost with its process is trained again from the start, through the same steps.
    """

    def __init__(self, runtime: Runtime, bracket: Bracket) -> None:
        self._runtime, self._bracket, self._dist = runtime, bracket, runtime.dist
        self._held: dict[float | None, dict[str, Any]] = {}
        self._lr: float | None = None  # None stands for the weights that all rates start from.
        self._current = self._new_trainer(None)
        self._is_needed = True

    def switch_to(self, lr: float, until: int) -> ResumableTrainer[Trainer]:
        """The trainer of this rate, as far on as it has come but not beyond this step."""
        if lr == self._lr:
            self._is_needed = True
            return self._current
        if self._is_needed:
            self._put_aside()
        for weight in self._current.trainer.weights.values():
            weight.requires_grad_()  # A method may have frozen some on its way.
        del self._current
        self._current = self._new_trainer(lr)
        if lr in self._held:
            self._current.trainer.load_state_dict(held_state(self._held.pop(lr)))
        # A checkpoint can be further on if the stored trials were lost.
        elif (latest := latest_checkpoint(self._checkpoints(lr), self._dist)) and latest.step <= until:
            self._current.restore(self._checkpoints(lr), latest.step)
        else:
            self.discard(lr)
            self._start_afresh()
        self._lr, self._is_needed = lr, True
        return self._current

    def discard(self, lr: float) -> None:
        self._held.pop(lr, None)
        self._is_needed &= lr != self._lr
        if self._dist.is_main:
            remove(self._checkpoints(lr).path)

    def _put_aside(self) -> None:
        if held := hold_state(self._current.trainer.state_dict(), self._dist):
            self._held[self._lr] = held
        else:
            self._current.save()

    def _start_afresh(self) -> None:
        if None in self._held:
            self._current.trainer.load_state_dict(held_state(self._held[None]))
        else:
            self._current.restore(self._checkpoints(None), 0)

    def _new_trainer(self, lr: float | None) -> ResumableTrainer[Trainer]:
        runtime = self._runtime
        spec = self._bracket.trial(runtime.training, lr or self._bracket.rates[0])
        # Every few minutes, a whole model and its optimizer would be hundreds of gigabytes in one search.
        timed = spec.method.peft_type is not None
        return ResumableTrainer(make_trainer(runtime, spec), self._checkpoints(lr), runtime.monitor, timed)

    def _checkpoints(self, lr: float | None) -> Checkpoints:
        return self._runtime.monitor.folder.checkpoints(f"lr-{lr}" if lr else "start")
