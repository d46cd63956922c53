"""torch's variable-length attention: one kernel call for a whole packed row, on CUDA in 16 bits."""

import inspect
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from tuneoff.backends.attention import Layer
from tuneoff.model.examples import Ids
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
    """Attention over packed sequences, whose queries begin at `starts` and whose keys lie at `places`."""

    def __init__(self, starts: Sequence[int], places: Sequence[Ids], loaded: LoadedModel) -> None:
        key_starts = list(accumulate(map(len, places), initial=0))
        self._dtype = loaded.compute_dtype
        self._starts = [loaded.tensor(np.array(each, dtype=np.int32)) for each in (starts, key_starts)]
        self._longest = [int(np.diff(each).max()) for each in (starts, key_starts)]
        # The kernel wants each sequence's keys in one piece, so those of a shared prefix are repeated.
        self._key_places = loaded.tensor(np.concatenate(places)) if key_starts[-1] > starts[-1] else None

    @staticmethod
    def supports(layer: Layer) -> bool:
        return not (layer.softcap or layer.dropout)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [1, heads, tokens, width] each to [1, tokens, heads, width]."""
        if self._key_places is not None:
            key, value = (part.index_select(2, self._key_places) for part in (key, value))
        queries, keys, values = (
            part[0].transpose(0, 1).to(self._dtype).contiguous() for part in (query, key, value)
        )
        # The kernel lines up a sequence's last query with its last key, and counts a window without it.
        output = varlen_attn(
            queries,
            keys,
            values,
            self._starts[0],
            self._starts[1],
            self._longest[0],
            self._longest[1],
            scale=layer.scale,
            window_size=(layer.window - 1 if layer.window else -1, 0),
            **_GROUPED_HEADS,  # type: ignore[arg-type]
        )
        assert isinstance(output, Tensor)
        return output[None].to(value.dtype)
