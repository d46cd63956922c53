"""The interfaces that the fast and the reference backend both implement."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from tuneoff.model.examples import Ids, Tokens

Scale = Callable[[Tensor], Tensor]
Finished = Callable[[Sequence[int]], bool]


class LossBackend(Protocol):
    def backward(self, examples: Sequence[Tokens], scale: Scale) -> tuple[Tensor, int]:
        """Add one step's gradients, of `scale(loss)`. Returns the loss and the count of computed tokens.

        The loss is the sum over trained tokens divided by their count in the whole step.
        """

    def losses(self, examples: Sequence[Tokens]) -> Tensor:
        """Each example's summed loss over its trained tokens, without any method's penalty."""


class BudgetedLoss(LossBackend, Protocol):
    """A loss backend whose memory follows from the size of its micro-batches."""

    @property
    def logits_at_once(self) -> int:
        """The most logits that a full micro-batch holds at one time."""

    @property
    def micro_batch_tokens(self) -> int: ...

    def within(self, tokens: int) -> "BudgetedLoss":
        """The same backend, kept to micro-batches of this size as far as it can be."""

    def fewest_tokens(self, examples: Sequence[Tokens]) -> int:
        """The micro-batch size below which these examples need no less memory."""


@dataclass(frozen=True)
class GenerationRequest:
    prompt: Ids
    limit: int
    """The most new tokens, at least 1. It does not depend on the other requests."""
    allowed: Callable[[Sequence[int]], Sequence[int]] | None = None
    """Given the new tokens so far, those that may come next. If it names none, any may."""


class GenerationBackend(Protocol):
    def generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        """Yield each request's index and new tokens, in any order. A row ends once `finished` says so."""


def within_budget(items: Sequence[int], fits: Callable[[list[int]], bool]) -> Iterator[list[int]]:
    """Cut items into consecutive groups that fit. One that does not fit even alone is a group of its own."""
    group: list[int] = []
    for item in items:
        if group and not fits([*group, item]):
            yield group
            group = []
        group.append(item)
    if group:
        yield group
