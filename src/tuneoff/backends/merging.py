"""Merge adapters into the weights for the length of a block, and restore the weights exactly."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tuneoff.model.loaded import LoadedModel

_FLOAT32_EXPONENT = 0x7F800000


def mergeable_layers(loaded: LoadedModel) -> list[Any]:
    """Adapted linear layers whose weights are in the type that the model computes in.

    The output head stays as it is, since its weights may be the input embeddings too.
    """
    if loaded.device.type == "cpu" and loaded.compute_dtype != torch.float32:
        return []  # Rounding the merged weights draws a random number for each, at which a CPU is slow.
    head = set(loaded.causal_lm.get_output_embeddings().modules())
    return [
        layer
        for layer in loaded.model.modules()
        if isinstance(layer, BaseTunerLayer)
        and layer not in head
        and type(base := layer.get_base_layer()) in (nn.Linear, Conv1D)
        and base.weight.dtype == loaded.compute_dtype
    ]


@contextmanager
def merged(layers: list[Any]) -> Iterator[None]:
    with ExitStack() as restore, torch.no_grad():
        for seed, layer in enumerate(layers):
            restore.enter_context(_merged_into_copies(layer, seed))
        yield


@contextmanager
def _merged_into_copies(layer: Any, seed: int) -> Iterator[None]:
    """Merge a layer's adapter into float32 copies of its weights, since unmerging would drift."""
    base = layer.get_base_layer()
    own = {name: weight for name in ("weight", "bias") if (weight := getattr(base, name)) is not None}
    try:
        for name, weight in own.items():
            setattr(base, name, nn.Parameter(weight.to(torch.float32, copy=True), requires_grad=False))
        layer.merge()
        for name, weight in own.items():
            getattr(base, name).data = _rounded_at_random(getattr(base, name).data, weight.dtype, seed)
        yield
    finally:
        layer.merged_adapters.clear()
        for name in ("weight", "bias"):
            setattr(base, name, own.get(name))


def _rounded_at_random(exact: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    """Stochastic rounding, which keeps a small update on average.

    Rounding to the nearest 16-bit number would lead back to the old weight, and lose the update whole.
    """
    if dtype == exact.dtype:
        return exact
    random = torch.Generator(exact.device).manual_seed(seed)
    # Without its mantissa's bits, a number is the power of two that sets the gap to its neighbours.
    powers = (exact.view(torch.int32) & _FLOAT32_EXPONENT).view(torch.float32)
    shares = torch.empty_like(exact).uniform_(-0.5, 0.5, generator=random)
    return exact.addcmul_(powers, shares, value=torch.finfo(dtype).eps).to(dtype)
