"""Products in which each thread takes its own blocks of the weight's columns, without a copy of them.

On AMD's processors with AVX2, that is as fast as prepacked weights, and at few rows faster than MKL's own way
of sharing the work.
"""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tuneoff.backends import x86
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forwards

_NARROWEST_BLOCK, _WIDEST_BLOCK = 64, 512
# Beyond this many rows, putting the blocks' outputs together costs what the split gains.
_MOST_ROWS = 384


def splittable_layers(loaded: LoadedModel) -> list[Any]:
    """The layers that gain from it. The head is left to oneDNN."""
    layers = x86.linear_layers(loaded)
    if not layers or x86.amd_capability() != "AVX2":
        return []
    head = loaded.causal_lm.get_output_embeddings()
    return [layer for layer in layers if layer is not head and _block_count(layer)]


def column_parallel(layers: list[Any]) -> AbstractContextManager[None]:
    """Split these layers' products. Keep it open through backward, which may recompute them."""
    return patch_forwards(layers, lambda layer: partial(_forward, layer, _block_count(layer)))


def _block_count(layer: Any) -> int:
    """The fewest equal blocks that give every thread as many, or 0 if there are none of a useful width."""
    columns, threads = len(x86.weight_of(layer)), torch.get_num_threads()
    counts = range(threads, columns // _NARROWEST_BLOCK + 1, threads)
    return next((count for count in counts if columns % count == 0 and columns <= count * _WIDEST_BLOCK), 0)


def _forward(layer: Any, blocks: int, inputs: Tensor) -> Tensor:
    inputs_NI, weight_OI = inputs.reshape(-1, inputs.shape[-1]), x86.weight_of(layer)
    # A weight's gradient would come out in blocks too, and have to be copied.
    if len(inputs_NI) > _MOST_ROWS or (layer.weight.requires_grad and torch.is_grad_enabled()):
        return torch.nn.functional.linear(inputs, weight_OI, layer.bias)
    outputs_BNC = torch.bmm(inputs_NI.expand(blocks, -1, -1), weight_OI.unflatten(0, (blocks, -1)).mT)
    outputs = outputs_BNC.transpose(0, 1).reshape(*inputs.shape[:-1], len(weight_OI))
    return outputs if layer.bias is None else outputs + layer.bias
