"""On a CPU, weights laid out once as oneDNN's kernel reads them.

A plain product lays them out again on every call, which for the few rows of a generation's pass
costs nearly as much as the product itself.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tuneoff.engine.standin import answering
from tuneoff.engine.trainee import Trainee

_TYPICAL_ROWS = 64


def prepackable_layers(trainee: Trainee) -> list[Any]:
    on_x86 = trainee.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available() and trainee.compute_dtype == torch.float32):
        return []
    layers: list[Any] = [layer for layer in trainee.model.modules() if type(layer) in (nn.Linear, Conv1D)]
    return [layer for layer in layers if layer.weight.dtype == torch.float32 and layer.weight.numel()]


@contextmanager
def prepacked(layers: list[Any]) -> Iterator[None]:
    """Within the block these layers take no gradient, and their weights must not change."""
    with ExitStack() as restore:
        for layer in layers:
            restore.enter_context(answering(layer, _forward_of(layer)))
        yield


def _forward_of(layer: Any) -> Callable[[Tensor], Tensor]:
    @cache  # On first use, since the layers of a merged adapter are never called.
    def weight() -> Any:
        own = layer.weight.detach()
        return torch.ops.mkldnn._reorder_linear_weight(own.T if type(layer) is Conv1D else own, _TYPICAL_ROWS)

    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, weight(), layer.bias, "none", [], "")
