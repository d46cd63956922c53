"""The arithmetic that training needs for one token, which is what MFU sets against a device's peak."""

from itertools import takewhile
from typing import Any

from torch import nn

from tuneoff.errors import InputError
from tuneoff.toolkit.parameters import is_lookup, weight_count


def flops_per_token(model: nn.Module, sequence_length: int = 0) -> float:
    """Floating-point operations in the forward and backward pass for one token.

    A weight costs 2 in the forward pass, 2 to pass the gradient on, and 2 more for its own gradient if it
    is trainable. Attention over `sequence_length` tokens is added for a transformers model, in full, as
    is the custom for MFU. Recomputation under activation checkpointing is not useful work, and is left out.
    """
    if not sequence_length >= 0:
        raise InputError(f"sequence_length cannot be {sequence_length!r}.")
    config: Any = getattr(model, "config", None)
    if hasattr(config, "get_text_config"):
        config = config.get_text_config()
    layers = getattr(config, "num_hidden_layers", 0)
    forward_only = _blocks_without_gradients(model, layers)
    skipped = {module for block in forward_only for module in block.modules()}

    flops = 0.0
    for module in model.modules():
        if is_lookup(module):
            continue
        # By module rather than by parameter: a head that is tied to the embedding is still a product.
        for weight in module.parameters(recurse=False):
            if weight.ndim >= 2:
                passes = 1 if module in skipped else 3 if weight.requires_grad else 2
                flops += 2 * passes * weight_count(weight) * _share_used(weight, config)

    heads = getattr(config, "num_attention_heads", 0)
    if layers and heads:
        width = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
        flops += 4 * width * sequence_length * (3 * layers - 2 * len(forward_only))
    return flops


def _blocks_without_gradients(model: nn.Module, layers: int) -> list[nn.Module]:
    """The blocks below the lowest trainable weight, at which the backward pass stops."""
    stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    blocks = next((stack for stack in stacks if len(stack) == layers), None)
    # Prompt methods register their embeddings after the model, though they feed its first block.
    if not blocks or not _trains(model) or any(is_lookup(one) and _trains(one) for one in model.modules()):
        return []
    first = next(blocks.parameters(), None)
    if any(weight.requires_grad for weight in takewhile(lambda one: one is not first, model.parameters())):
        return []
    return list(takewhile(lambda block: not _trains(block), blocks))


def _share_used(weight: nn.Parameter, config: Any) -> float:
    """A token visits only some experts of a mixture, whose weights are stacked along the first dimension."""
    chosen = getattr(config, "num_experts_per_tok", None)
    return chosen / weight.shape[0] if chosen and weight.ndim == 3 and weight.shape[0] >= chosen else 1.0


def _trains(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())
