"""Activation checkpointing for some layers, to fit a long example in a micro-batch's memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch.utils.checkpoint import checkpoint

from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forward


@contextmanager
def recomputing(loaded: LoadedModel, share: float) -> Iterator[None]:
    """Checkpoint this share of the layers: they keep no activations, and run again in the backward pass.

    They are the first layers, since by their turn the others have freed theirs.
    """
    of_text = set(loaded.causal_lm.get_decoder().modules())  # A vision tower's layers never run.
    layers = [] if loaded.quirks.own_noise else [layer for layer in loaded.layers if layer in of_text]
    with ExitStack() as restore:
        for layer in layers[: math.ceil(share * len(layers))]:
            # The compiler would trace a layer anew for each share.
            if not ((layer.gradient_checkpointing and layer.training) or layer._compiled_call_impl):
                restore.enter_context(patch_forward(layer, partial(_checkpointed, layer.forward)))
        yield


def _checkpointed(forward: Any, *arguments: Any, **keywords: Any) -> Any:
    return checkpoint(partial(forward, **keywords), *arguments, use_reentrant=False)
