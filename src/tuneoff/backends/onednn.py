"""On an x86 CPU, oneDNN's kernel for the products at which torch's usual one is slow."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forward

_TYPICAL_ROWS = 64


def prepackable_layers(loaded: LoadedModel) -> list[Any]:
    if not _has_onednn(loaded):
        return []
    layers: list[Any] = [layer for layer in loaded.model.modules() if type(layer) in (nn.Linear, Conv1D)]
    return [layer for layer in layers if layer.weight.dtype == torch.float32 and layer.weight.numel()]


@contextmanager
def prepacked(layers: list[Any]) -> Iterator[None]:
    """Run these layers on prepacked weights. Meanwhile they take no gradient, and must not change.

    A plain product lays the weights out on every call, which for the few rows of a generation's pass
    costs nearly as much as the product itself.
    """
    with ExitStack() as restore:
        for layer in layers:
            restore.enter_context(patch_forward(layer, _forward_of(layer)))
        yield


def _forward_of(layer: Any) -> Callable[[Tensor], Tensor]:
    @cache  # On first use, since the layers of a merged adapter are never called.
    def weight() -> Any:
        own = layer.weight.detach()
        return torch.ops.mkldnn._reorder_linear_weight(own.T if type(layer) is Conv1D else own, _TYPICAL_ROWS)

    return lambda inputs: _linear(inputs, weight(), layer.bias)


def has_plain_head(loaded: LoadedModel) -> bool:
    head = loaded.causal_lm.get_output_embeddings()
    return _has_onednn(loaded) and type(head) is nn.Linear and head.bias is None


def through_onednn(head: Any) -> AbstractContextManager[None]:
    """Run the output head through oneDNN. At a vocabulary's width, the usual kernel has half the speed."""
    return patch_forward(head, lambda inputs: _Product.apply(inputs, head.weight))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _linear(inputs, weight, None)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        trained = context.needs_input_grad[1]
        return gradient @ weight, gradient.flatten(0, -2).T @ inputs.flatten(0, -2) if trained else None


def _has_onednn(loaded: LoadedModel) -> bool:
    on_x86 = loaded.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and torch.backends.mkldnn.is_available() and loaded.compute_dtype == torch.float32


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")  # type: ignore[no-any-return]
