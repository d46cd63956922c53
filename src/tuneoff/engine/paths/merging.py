"""Fold adapters into the weights for a while, and leave no trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers.pytorch_utils import Conv1D

from tuneoff.engine.trainee import Trainee


def mergeable_layers(trainee: Trainee) -> list[Any]:
    """Adapted float32 linear layers. A coarser type would round the update away.

    The output head stays as it is, since its weights may be the input embeddings too.
    """
    head = set(trainee.causal_lm.get_output_embeddings().modules())
    return [
        layer
        for layer in trainee.model.modules()
        if isinstance(layer, BaseTunerLayer)
        and layer not in head
        and type(base := layer.get_base_layer()) in (nn.Linear, Conv1D)
        and base.weight.dtype == trainee.compute_dtype == torch.float32
    ]


@contextmanager
def merged(layers: list[Any]) -> Iterator[None]:
    with ExitStack() as restore, torch.no_grad():
        for layer in layers:
            restore.enter_context(_on_copies(layer))
            layer.merge()
        yield


@contextmanager
def _on_copies(layer: Any) -> Iterator[None]:
    """Unmerging drifts, so the layer merges into copies and gets its own weights back."""
    base = layer.get_base_layer()
    own = {"weight": base.weight, "bias": base.bias}
    for name, weight in own.items():
        if weight is not None:
            setattr(base, name, nn.Parameter(weight.detach().clone(), requires_grad=False))
    try:
        yield
    finally:
        layer.merged_adapters.clear()
        for name, weight in own.items():
            setattr(base, name, weight)
