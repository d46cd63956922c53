"""Joint training: several learning rates take a step in one pass, each on its own copy of the weights."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tuneoff.backends.joint import JointLoss
from tuneoff.model.masters import Copies
from tuneoff.spec import TrainSpec
from tuneoff.tasks import TokenizedSplit
from tuneoff.train.trainer import Trainer, diverged_by, measures_of


class JointTrainer:
    """Each copy starts from the model's weights, which stay as they are, and has its own optimizer.

    Args:
        specs: trainings that differ in their learning rate alone.
    """

    def __init__(self, backend: JointLoss, split: TokenizedSplit, specs: Sequence[TrainSpec]) -> None:
        loaded = backend.loaded
        self.spec = specs[0]
        self._backend = backend
        self._copies = {spec.lr: Copies(loaded.trainable.values(), spec.has_masters) for spec in specs}
        self._members = {
            spec.lr: Trainer(loaded, backend, split, spec, masters=self._copies[spec.lr]) for spec in specs
        }

    @property
    def step(self) -> int:
        return self._first.step

    @property
    def _first(self) -> Trainer:
        return next(iter(self._members.values()))

    def keep(self, rates: Collection[float]) -> None:
        for lr in self._members.keys() - rates:
            del self._members[lr], self._copies[lr]

    def steps(self, until: int) -> Iterator[dict[str, Any]]:
        """Train up to this step, yielding each member's measures. One that diverges goes on, to no effect."""
        first, members = self._first, list(self._members.values())
        for indices in first.batches(until):
            examples = first.examples(indices)
            first.prepare_pass()
            losses, computed = self._backend.backward_each([member.updated for member in members], examples)
            updates = [member.update() for member in members]
            for loss, update in zip(losses, updates, strict=True):
                yield measures_of(examples, loss, computed) | update

    def in_the_model(self, lr: float) -> AbstractContextManager[None]:
        """Within the block the model has this rate's weights. Raises DivergedError if they are not finite."""
        if not all(weight.isfinite().all() for weight in self._members[lr].updated.values()):
            raise diverged_by(self.step)
        return self._copies[lr].in_the_model()

    def state_dict(self, *, to_train_on: bool = True) -> dict[str, Any]:
        return {str(lr): member.state_dict(to_train_on=to_train_on) for lr, member in self._members.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.keep(list(map(float, state)))
        for lr, member in self._members.items():
            member.load_state_dict(state[str(lr)])
