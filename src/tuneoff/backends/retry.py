"""Retry with smaller batches when memory runs out, which rearranges the work and nothing else."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from tuneoff.backends import GenerationRequest, LossBackend
from tuneoff.backends.interface import BudgetedLoss, Finished, Scale
from tuneoff.model.examples import Tokens
from tuneoff.model.faults import is_out_of_memory
from tuneoff.toolkit import free_memory

T = TypeVar("T")


@dataclass
class RetryingLoss:
    path: BudgetedLoss
    model: nn.Module
    note: Callable[[str], None]

    def backward(self, examples: Sequence[Tokens], scale: Scale) -> tuple[Tensor, int]:
        """Compute a step's gradients. Call it once a step, since a failed attempt clears all gradients."""
        return self._retrying(lambda backend: backend.backward(examples, scale), examples)

    def losses(self, examples: Sequence[Tokens]) -> Tensor:
        return self._retrying(lambda backend: backend.losses(examples), examples)

    def _retrying(self, attempt: Callable[[LossBackend], T], examples: Sequence[Tokens]) -> T:
        while True:
            try:
                return attempt(self.path)
            except Exception as error:
                tokens = min(self.path.micro_batch_tokens, sum(map(len, examples)))
                if not is_out_of_memory(error) or tokens <= self.path.fewest_tokens(examples):
                    raise
            # Only out here has the traceback let go of the attempt's tensors.
            self.model.zero_grad()
            free_memory()
            self.path = self.path.within(tokens // 2)
            self.note(f"Memory ran out, so micro-batches were cut to {tokens // 2:,} tokens.")


@dataclass
class RetryingGeneration:
    path: Any
    """A GenerationBackend with a field `batch_size`."""
    note: Callable[[str], None]

    def generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        waiting = dict(enumerate(requests))
        while waiting:
            indices = list(waiting)
            try:
                for position, new in self.path.generate(list(waiting.values()), finished):
                    del waiting[indices[position]]
                    yield indices[position], new
                return
            except Exception as error:
                rows = min(self.path.batch_size, len(indices)) // 2
                if not is_out_of_memory(error) or not rows:
                    raise
            free_memory()
            self.path = dataclasses.replace(self.path, batch_size=rows)
            self.note(f"Memory ran out, so outputs were generated {rows:,} at a time.")
