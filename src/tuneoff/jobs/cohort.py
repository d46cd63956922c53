"""Train the rates that a search starts with together, where the method and the size of a step allow it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from statistics import fmean

from tuneoff.backends import affordable_tokens, probing
from tuneoff.backends.joint import JointLoss
from tuneoff.backends.packing import prefix_order, shared_lengths
from tuneoff.files import remove
from tuneoff.jobs.resuming import ResumableTrainer, latest_checkpoint
from tuneoff.jobs.runtime import Runtime
from tuneoff.jobs.train import heaviest_step
from tuneoff.model.examples import Ids, step_order
from tuneoff.model.faults import describe
from tuneoff.store import Progress
from tuneoff.toolkit import free_memory
from tuneoff.train.halving import Bracket
from tuneoff.train.joint import JointTrainer

_STEPS_SURVEYED = 20


class Cohort:
    """Make it while the model has its initial weights. Rates that join the search later are not part of it.

    Which rates share a step changes its rounding, so a search that resumes repeats the same groups.
    """

    def __init__(self, runtime: Runtime, bracket: Bracket) -> None:
        self._runtime, self._rates = runtime, bracket.rates
        self._checkpoints = runtime.monitor.folder.checkpoints("cohort")
        self._groups: dict[int, list[float]] = {}
        self._trainer: ResumableTrainer[JointTrainer] | None = None
        backend = _joint_backend(runtime, len(bracket.rates))
        if isinstance(backend, str):
            self._disband(backend)
        else:
            specs = [bracket.trial(runtime.training, lr) for lr in bracket.rates]
            joint = JointTrainer(backend, runtime.tokens.splits["train"], specs)
            self._trainer = ResumableTrainer(joint, self._checkpoints, runtime.monitor)

    def expect(self, rates: Sequence[float], step: int) -> None:
        members = next(reversed(self._groups.values()), self._rates)  # One that left comes back on its own.
        self._groups[step] = [lr for lr in rates if lr in members]

    def group(self, step: int) -> list[float]:
        """The rates that train up to this step together."""
        return self._groups.get(step, [])

    def train(self, lr: float, step: int, progress: Callable[[int], Progress]) -> bool:
        """Bring this rate's group up to this step. Returns False if the rate must train on its own."""
        trainer = self._trainer
        if trainer is None or lr not in self.group(step) or trainer.step > step:
            return False
        latest = latest_checkpoint(self._checkpoints, self._runtime.dist)
        if latest and trainer.step < latest.step <= step:  # It can be further on if the trials were lost.
            trainer.restore(self._checkpoints, latest.step)
        try:
            with trainer.saving_when_interrupted():
                for end in (end for end in self._groups if trainer.step < end <= step):
                    trainer.trainer.keep(self._groups[end])
                    trainer.train(end, progress)
            return True
        except RuntimeError as error:
            # Memory ran out, or the method does in training or at a diverged rate what the check never saw.
            reason = f"a step raised {describe(error)}"
        del trainer
        self._disband(reason)
        return False

    def saving_when_interrupted(self) -> AbstractContextManager[None]:
        assert self._trainer
        return self._trainer.saving_when_interrupted()

    def in_the_model(self, lr: float) -> AbstractContextManager[None]:
        assert self._trainer
        return self._trainer.trainer.in_the_model(lr)

    def _disband(self, reason: str) -> None:
        print(f"The learning rates train one at a time: {reason}.")
        self._trainer = None
        if self._runtime.dist.is_main:
            remove(self._checkpoints.path)
        free_memory()


def _joint_backend(runtime: Runtime, copies: int) -> JointLoss | str:
    """Together the copies keep to one micro-batch. Steps that fill one anyway would gain nothing."""
    if runtime.dist.size > 1:
        return "several processes share the steps"
    loaded, single, split = runtime.loaded, runtime.loss_backend.path, runtime.tokens.splits["train"]
    settings = runtime.settings
    order = step_order(split.lengths, settings.batch_size, runtime.training.seed, settings.bucket_factor)
    typical = fmean(_packed_tokens(list(map(split.tokens, step))) for step in islice(order, _STEPS_SURVEYED))
    if copies * max(typical, int(split.lengths.max())) > single.micro_batch_tokens:
        return "together they would not fit a micro-batch"
    if isinstance(joint := runtime.joint_loss_backend(), str):
        return joint
    with probing(loaded):  # On a CPU, running out of memory would kill the process.
        affordable = affordable_tokens(loaded, single, settings.optimizer, copies=copies)
    needed = min(copies * heaviest_step(runtime), single.micro_batch_tokens)
    return joint if needed <= affordable else "together they would not fit the free memory"


def _packed_tokens(sequences: list[Ids]) -> int:
    ordered = [sequences[index] for index in prefix_order(sequences)]
    return sum(map(len, ordered)) - sum(shared_lengths(ordered))
