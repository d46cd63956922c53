"""Master weights: float32 copies of 16-bit weights, which the optimizer updates in their place.

PEFT casts the weights that it adds, but not the model's own that a method trains: norms, biases and
`modules_to_save`. In 16 bits their small updates would round away, and only those methods would suffer.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Masters:
    def __init__(self, weights: Iterable[Tensor] = ()) -> None:
        self._copies: dict[Tensor, Tensor] = {
            weight: nn.Parameter(weight.detach().float())
            for weight in weights
            if weight.dtype in (torch.float16, torch.bfloat16)
        }

    def of(self, weight: Tensor) -> Tensor:
        """What the optimizer updates: the weight's copy if it has one, and else the weight itself."""
        return self._copies.get(weight, weight)

    def take_gradients(self) -> None:
        for weight, master in self._copies.items():
            master.grad = None if weight.grad is None else weight.grad.float()
            weight.grad = None

    @torch.no_grad()
    def write_back(self) -> None:
        for weight, master in self._copies.items():
            weight.copy_(master)


class Copies(Masters):
    """A copy of every weight, which trains apart from the model. Nothing is written back."""

    def __init__(self, weights: Iterable[Tensor], in_float32: bool) -> None:
        self._copies = {
            weight: nn.Parameter(weight.detach().to(torch.float32 if in_float32 else None, copy=True))
            for weight in weights
        }

    def write_back(self) -> None:
        pass

    @contextmanager
    def in_the_model(self) -> Iterator[None]:
        """Within the block the model has these weights, and afterwards its own again."""
        own = {weight: weight.data for weight in self._copies}
        try:
            for weight, copy in self._copies.items():
                weight.data = copy.detach().to(weight.dtype)
            yield
        finally:
            for weight, data in own.items():
                weight.data = data


NO_MASTERS = Masters()
