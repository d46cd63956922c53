"""Count the FLOPs of training on one token, for MFU."""

import logging
from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean
from typing import Any

from torch import nn

from tuneoff.errors import InputError
from tuneoff.toolkit.parameters import is_lookup, weight_count
from tuneoff.toolkit.towers import find_towers

_EXPERTS_USED = ("num_experts_per_tok", "top_k_experts")
_WITHOUT_ATTENTION = ("linear_attention", "conv", "moe", "mlp")


def flops_per_token(model: nn.Module, sequence_length: int = 0) -> float:
    """Floating-point operations in the forward and backward pass for one token.

    A weight costs 2 in the forward pass, 2 to pass the gradient on, and 2 more for its own gradient if it
    is trainable. Attention over `sequence_length` tokens is added for a transformers model, in full, as
    is the custom for MFU. Recomputation under activation checkpointing is not useful work, and is left out,
    as are the vision and audio towers, which text does not pass through.
    """
    if not sequence_length >= 0:
        raise InputError(f"sequence_length cannot be {sequence_length!r}.")
    layers = _layer_configs(model)
    unused = {module for tower in find_towers(model).values() for module in tower.modules()}
    modules = [module for module in model.modules() if module not in unused]
    forward_only = _blocks_without_gradients(modules, len(layers))
    skipped = {module for block in forward_only for module in block.modules()}
    experts_used = fmean(_count(layer, *_EXPERTS_USED) for layer in layers) if layers else 0

    flops = 0.0
    for module in modules:
        if is_lookup(module):
            continue
        # By module rather than by parameter: a head that is tied to the embedding is still a product.
        for weight in module.parameters(recurse=False):
            if weight.ndim >= 2:
                passes = 1 if module in skipped else 3 if weight.requires_grad else 2
                flops += 2 * passes * weight_count(weight) * _share_used(module, weight, experts_used)
    for index, layer in enumerate(layers):
        passes = 1 if index < len(forward_only) else 3
        flops += 2 * passes * _attention_width(layer, index) * sequence_length
    return flops


def flops_if_known(model: nn.Module, sequence_length: int) -> float | None:
    """`flops_per_token`, or None with a warning for a model that it cannot read. MFU is not worth a run."""
    try:
        return flops_per_token(model, sequence_length)
    except Exception as error:  # A model's configuration may raise anything when it is asked for a size.
        logging.getLogger(__name__).warning("There will be no MFU, since counting FLOPs failed: %r", error)
        return None


def _layer_configs(model: nn.Module) -> Sequence[Any]:
    """The configuration of each layer of the language model. Gemma 4's differ in the width of their heads."""
    config: Any = getattr(model, "config", None)
    if hasattr(config, "get_text_config"):
        config = config.get_text_config()
    if getattr(config, "is_heterogeneous", False):
        return list(config.per_layer_config)
    return [config] * _count(config, "num_hidden_layers")


def _attention_width(layer: Any, index: int) -> int:
    """The widths of a layer's queries and of its values together, over all heads. 0 if it does not attend."""
    kinds = getattr(layer, "layer_types", None) or ()
    heads = _count(layer, "num_attention_heads")
    if not heads or (index < len(kinds) and kinds[index] in _WITHOUT_ATTENTION):
        return 0
    queries = _count(layer, "qk_head_dim", "head_dim") or _count(layer, "hidden_size") // heads
    return heads * (queries + (_count(layer, "v_head_dim") or queries))


def _blocks_without_gradients(modules: list[nn.Module], layers: int) -> list[nn.Module]:
    """The blocks below the lowest trainable weight, at which the backward pass stops."""
    blocks = next((one for one in modules if isinstance(one, nn.ModuleList) and len(one) == layers), None)
    trained = [one for one in modules if any(weight.requires_grad for weight in one.parameters(False))]
    # Prompt methods register their embeddings after the model, though they feed its first block.
    if not blocks or not trained or any(map(is_lookup, trained)):
        return []
    if modules.index(trained[0]) < modules.index(blocks):
        return []
    return list(takewhile(lambda block: not _trains(block), blocks))


def _share_used(module: nn.Module, weight: nn.Parameter, experts_used: float) -> float:
    """The share of a weight that one token uses: below 1 for experts stacked along the first dimension."""
    stacked = weight.ndim == 3 and not isinstance(module, nn.Conv1d)
    return min(experts_used / weight.shape[0], 1.0) if experts_used and stacked else 1.0


def _count(config: Any, *names: str) -> int:
    """The first of these settings that is a positive whole number, or 0. Some models have lists there."""
    values = (getattr(config, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and value > 0), 0)


def _trains(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
