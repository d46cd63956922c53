"""Activation checkpointing for some layers, to fit a long example in a micro-batch's memory."""

import math
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch.utils.checkpoint import checkpoint

from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forwards


def recomputing(loaded: LoadedModel, share: float) -> AbstractContextManager[None]:
    """Checkpoint this share of the layers: they keep no activations, and run again in the backward pass.

    They are the first layers, since by their turn the others have freed theirs.
    """
    layers = [] if loaded.quirks.own_noise else loaded.text_layers
    # The compiler would trace a layer anew for each share.
    chosen = [
        layer
        for layer in layers[: math.ceil(share * len(layers))]
        if not ((layer.gradient_checkpointing and layer.training) or layer._compiled_call_impl)
    ]
    return patch_forwards(chosen, lambda layer: partial(_checkpointed, layer.forward))


def _checkpointed(forward: Any, *arguments: Any, **keywords: Any) -> Any:
    return checkpoint(partial(forward, **keywords), *arguments, use_reentrant=False)
