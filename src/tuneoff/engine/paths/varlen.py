"""torch's variable-length attention: one kernel call for a whole packed row, on CUDA in 16 bits."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from tuneoff.engine.paths.attention import Layer
from tuneoff.engine.trainee import Trainee

_OLDEST_CAPABILITY = (8, 0)


def has_varlen(trainee: Trainee) -> bool:
    """Whether it is worth checking. The start-up check finds out about the model's shapes."""
    device, half = trainee.device, trainee.compute_dtype in (torch.float16, torch.bfloat16)
    return device.type == "cuda" and half and torch.cuda.get_device_capability(device) >= _OLDEST_CAPABILITY


class Varlen:
    """Sequences of these lengths, end to end, each of which also sees `shared` tokens before it."""

    def __init__(self, lengths: Sequence[int], shared: int, trainee: Trainee) -> None:
        starts = np.array(list(accumulate(lengths, initial=0)), dtype=np.int32)
        self._dtype = trainee.compute_dtype
        self._shared, self._longest = shared, max(lengths)
        self._query_starts = trainee.tensor(starts)
        self._key_starts = trainee.tensor(starts + shared * np.arange(len(starts), dtype=np.int32))
        # The kernel wants each sequence's keys in one piece, so the prefix's are repeated before each.
        places = [
            np.r_[:shared, shared + start : shared + start + size]
            for start, size in zip(starts, lengths, strict=False)
        ]
        self._key_places = trainee.tensor(np.concatenate(places))

    @staticmethod
    def serves(layer: Layer) -> bool:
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
            enable_gqa=queries.shape[1] != keys.shape[1],
        )
        assert isinstance(output, Tensor)
        return output[None].to(value.dtype)
