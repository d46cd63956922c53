"""Attention over packed rows, plugged into the model's own layers through transformers' interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

_IMPLEMENTATION = "tuneoff_packed"
_LAYER_TYPES = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Layer:
    """The settings of one attention layer."""

    module: nn.Module
    scale: float | None
    dropout: float
    window: int | None
    softcap: float | None

    def mask(self, query_positions: Tensor, key_positions: Tensor, dtype: torch.dtype) -> Tensor:
        """The causal mask, to add to the scores. The kernel would convert a boolean one in every layer."""
        distance = query_positions[..., None] - key_positions
        hidden = distance < 0 if self.window is None else (distance < 0) | (distance >= self.window)
        return torch.zeros_like(distance, dtype=dtype).masked_fill_(hidden, -torch.inf)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        """Attention over tensors of [batch, heads, tokens, width]. No mask means a causal one."""
        grouped = query.shape[1] != key.shape[1]
        # With a mask, CUDA would answer grouped heads with its slow, plain kernel.
        if grouped and (self.softcap or (mask is not None and query.is_cuda)):
            key, value = (
                part.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for part in (key, value)
            )
            grouped = False
        if not self.softcap:
            return F.scaled_dot_product_attention(
                query, key, value, mask, self.dropout, mask is None, scale=self.scale, enable_gqa=grouped
            )
        scores = query @ key.transpose(-1, -2) * (self.scale or query.shape[-1] ** -0.5)
        scores = torch.tanh(scores / self.softcap) * self.softcap
        if mask is None:
            mask = scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
        weights = (scores + mask).softmax(-1, dtype=torch.float32).to(value.dtype)
        return F.dropout(weights, self.dropout) @ value


class AttentionLayout(Protocol):
    """Knows which tokens of a packed row belong together. It travels as a keyword of the forward pass."""

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [1, heads, tokens, width] each to [1, tokens, heads, width]."""


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: AttentionLayout,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if any(part is not None for part in (attention_mask, s_aux, position_bias)):
        raise NotImplementedError("the model's attention has sinks, a bias or a mask of its own")
    return layout.attend(Layer(module, scaling, dropout, sliding_window, softcap), query, key, value), None


# No mask function goes with it, so the model builds no mask. That is right for packed rows alone.
AttentionInterface.register(_IMPLEMENTATION, torch.compiler.disable(_attend))


def why_not_packed(causal_lm: Any) -> str | None:
    """Why the architecture rules packing out, if it does. 16-bit rounding could hide that from the check."""
    name = type(causal_lm).__name__
    if not causal_lm._can_set_attn_implementation():
        return f"{name} has its own attention code, which would mix packed examples"
    kinds = set(getattr(causal_lm.config.get_text_config(), "layer_types", None) or ()) - _LAYER_TYPES
    if kinds or any(isinstance(module, nn.Conv1d) for module in causal_lm.get_decoder().modules()):
        return f"{name} has {min(kinds, default='convolution')} layers, which would mix packed examples"
    return None


@contextmanager
def packed_attention(causal_lm: Any) -> Iterator[None]:
    """Switch the model to packed attention. Keep it open through backward, which may recompute layers."""
    config = causal_lm.config.get_text_config()
    own, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
    try:
        yield
    finally:
        config._attn_implementation = own
