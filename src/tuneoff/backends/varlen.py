"""torch's variable-length attention: one kernel call for a whole packed row, on CUDA in 16 bits."""

import inspect
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from tuneoff.backends.attention import Layer
from tuneoff.model.loaded import LoadedModel

_OLDEST_CAPABILITY = (8, 0)
# torch 2.11 takes grouped heads unasked, and has no such option.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
_BEYOND_THE_KERNEL = {
    "attn_logit_softcapping": "caps its attention scores",
    "attention_dropout": "has attention dropout",
    "attn_pdrop": "has attention dropout",
}


def has_varlen(loaded: LoadedModel) -> bool:
    """Whether the device and dtype allow the kernel. The start-up check tests the model's shapes."""
    return loaded.compute_dtype in (torch.float16, torch.bfloat16) and device_has_varlen(loaded.device)


def device_has_varlen(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _OLDEST_CAPABILITY


def why_not_varlen(loaded: LoadedModel) -> str | None:
    """What the model asks of its attention that the kernel lacks. The check runs without dropout."""
    asked = (words for key, words in _BEYOND_THE_KERNEL.items() if getattr(loaded.config, key, None))
    return next((f"the model {words}" for words in asked), None)


class Varlen:
    """Attention over packed sequences of these lengths, each of which also sees `shared` tokens before it."""

    def __init__(self, lengths: Sequence[int], shared: int, loaded: LoadedModel) -> None:
        starts = np.array(list(accumulate(lengths, initial=0)), dtype=np.int32)
        self._dtype = loaded.compute_dtype
        self._shared, self._longest = shared, max(lengths)
        self._query_starts = loaded.tensor(starts)
        self._key_starts = loaded.tensor(starts + shared * np.arange(len(starts), dtype=np.int32))
        # The kernel wants each sequence's keys in one piece, so the prefix's are repeated before each.
        places = [
            np.r_[:shared, shared + start : shared + start + size]
            for start, size in zip(starts, lengths, strict=False)
        ]
        self._key_places = loaded.tensor(np.concatenate(places))

    @staticmethod
    def supports(layer: Layer) -> bool:
        return not (layer.softcap or layer.dropout)

    def attend(
        self,
        layer: Layer,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        shared_key: Tensor,
        shared_value: Tensor,
    ) -> Tensor:
        """From [1, heads, tokens, width] each to [1, tokens, heads, width]."""
        if self._shared:
            key = torch.cat([shared_key, key], dim=2).index_select(2, self._key_places)
            value = torch.cat([shared_value, value], dim=2).index_select(2, self._key_places)
        queries, keys, values = (
            part[0].transpose(0, 1).to(self._dtype).contiguous() for part in (query, key, value)
        )
        # The kernel lines up a sequence's last query with its last key, and counts a window without it.
        output = varlen_attn(
            queries,
            keys,
            values,
            self._query_starts,
            self._key_starts,
            self._longest,
            self._shared + self._longest,
            scale=layer.scale,
            window_size=(layer.window - 1 if layer.window else -1, 0),
            **_GROUPED_HEADS,  # type: ignore[arg-type]
        )
        assert isinstance(output, Tensor)
        return output[None].to(value.dtype)
