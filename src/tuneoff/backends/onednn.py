"""On an x86 CPU, oneDNN's kernel for the products at which torch's usual one is slow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from tuneoff.backends import x86
from tuneoff.backends.column_parallel import splittable_layers
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forwards

_TYPICAL_ROWS = 64
# A product with a narrower side, such as an adapter's, gains less than the call costs.
_LEAST_WIDTH = 64


def prepackable_layers(loaded: LoadedModel) -> list[Any]:
    """The layers that generate faster on prepacked weights. Those that can be split need no such copy."""
    split = set(splittable_layers(loaded))
    return [layer for layer in x86.linear_layers(loaded) if layer not in split]


def prepacked(layers: list[Any]) -> AbstractContextManager[None]:
    """Run these layers on prepacked weights. Meanwhile they take no gradient, and must not change.

    A plain product lays the weights out on every call, which for the few rows of a generation's pass
    costs nearly as much as the product itself.
    """
    return patch_forwards(layers, _prepacked_forward)


def _prepacked_forward(layer: Any) -> Callable[[Tensor], Tensor]:
    @cache  # On first use, since the layers of a merged adapter are never called.
    def weight() -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(x86.weight_of(layer).detach(), _TYPICAL_ROWS)

    return lambda inputs: _linear(inputs, weight(), layer.bias)


def slow_layers(loaded: LoadedModel, *, compiled: bool = False) -> list[Any]:
    """The layers that train faster through oneDNN. With `compiled`, the decoder's are left to the compiler.

    MKL has half its speed at a vocabulary's width and, on AMD's processors with AVX-512, at any width.
    """
    layers = x86.linear_layers(loaded)
    if layers and not compiled and x86.amd_capability() == "AVX512":
        return [layer for layer in layers if min(layer.weight.shape) >= _LEAST_WIDTH]
    return [layer for layer in layers if layer is loaded.causal_lm.get_output_embeddings()]


def through_onednn(layers: list[Any]) -> AbstractContextManager[None]:
    """Run these layers through oneDNN. Keep it open through backward, which may recompute them."""
    return patch_forwards(layers, lambda layer: partial(_trainable_forward, layer))


def _trainable_forward(layer: Any, inputs: Tensor) -> Tensor:
    outputs: Tensor = _Product.apply(inputs, x86.weight_of(layer))
    return outputs if layer.bias is None else outputs + layer.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(inputs: Tensor, weight: Tensor) -> Tensor:
        return _linear(inputs, weight)

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Tensor, Tensor], _output: Tensor) -> None:
        inputs, weight = arguments
        context.save_for_backward(inputs if weight.requires_grad else None, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight = context.needs_input_grad
        return (
            _linear(gradient, weight.T) if for_inputs else None,
            _linear(gradient.flatten(0, -2).T, inputs.flatten(0, -2).T) if for_weight else None,
        )

    @staticmethod
    def vmap(_info: Any, dims: tuple[int | None, ...], inputs: Tensor, weight: Tensor) -> tuple[Tensor, int]:
        """Copies that share the weight are simply more rows."""
        if dims[0] is not None and dims[1] is None:
            return _Product.apply(inputs.movedim(dims[0], 0), weight), 0
        return torch.vmap(nn.functional.linear, dims)(inputs, weight), 0


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")  # type: ignore[no-any-return]
