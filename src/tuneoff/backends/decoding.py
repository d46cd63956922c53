"""Attention while decoding: from each running row's new tokens to its cached keys and values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends.attention import Layer
from tuneoff.model.loaded import LoadedModel

# Costs on a CPU, in units of reading one cached token: a call of the kernel, and each query of a token.
_CALL_COST = 400
_QUERY_COST = 0.3


@dataclass(frozen=True)
class _Block:
    """Neighbouring slots that share a call, padded to their most cached tokens and their most new ones."""

    slots: range
    length: int
    depth: int

    @property
    def cost(self) -> float:
        return _CALL_COST + len(self.slots) * self.length * (1 + _QUERY_COST * self.depth)


@dataclass(frozen=True)
class _Arrangement:
    """The blocks' indices and masks for layers of one shape. Queries count by token, then by head."""

    queries: Tensor
    """Which query goes to each place of the blocks."""
    places: Tensor
    """Where each query's output is found."""
    masks: list[Tensor]


class Decoding:
    """One pass's attention. Each slot's row has `counts[slot]` new tokens, from position `starts[slot]`."""

    def __init__(self, starts: Sequence[int], counts: Sequence[int], loaded: LoadedModel) -> None:
        self._starts, self._counts = np.array(starts), np.array(counts)
        self._firsts = np.array(list(accumulate(counts, initial=0)))
        self._loaded = loaded
        self._blocks = list(_blocks(starts, counts, apart=loaded.device.type == "cpu"))
        self._arrangements: dict[tuple[int, int, int | None], _Arrangement] = {}

    def attend(self, layer: Layer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """From [1, heads, tokens, width] and the cache's tensors to [1, tokens, heads, width]."""
        (_, heads, tokens, width), groups = query.shape, keys.shape[1]
        if (shape := (heads, groups, layer.window)) not in self._arrangements:
            self._arrangements[shape] = self._arrange(layer, heads, groups, query.dtype)
        arrangement = self._arrangements[shape]
        queries = query[0].transpose(0, 1).reshape(-1, width).index_select(0, arrangement.queries)
        sizes = [len(block.slots) * heads * block.depth for block in self._blocks]
        outputs = []
        for block, own, mask in zip(self._blocks, queries.split(sizes), arrangement.masks, strict=True):
            filled = slice(block.slots.start, block.slots.stop), slice(None), slice(block.length)
            # The heads that share a key are laid out as its queries, so each key is read once.
            grouped = own.view(len(block.slots), groups, -1, width)
            outputs.append(layer.attend(grouped, keys[filled], values[filled], mask).flatten(0, 2))
        return torch.cat(outputs).index_select(0, arrangement.places).view(1, tokens, heads, -1)

    def _arrange(self, layer: Layer, heads: int, groups: int, dtype: torch.dtype) -> _Arrangement:
        queries, masks, tensor = [], [], self._loaded.tensor
        for block in self._blocks:
            slots = np.array(block.slots)[:, None]
            # A row with fewer new tokens than its block repeats its last.
            aheads_SD = np.minimum(np.arange(block.depth), self._counts[slots] - 1)
            tokens_S1D = (self._firsts[slots] + aheads_SD)[:, None]
            queries.append((tokens_S1D * heads + np.arange(heads)[:, None]).reshape(-1))
            positions = np.tile(self._starts[slots] + aheads_SD, heads // groups)
            masks.append(layer.mask(tensor(positions), tensor(np.arange(block.length)), dtype)[:, None])
        order = np.concatenate(queries)
        return _Arrangement(tensor(order), tensor(np.unique(order, return_index=True)[1]), masks)


def _blocks(starts: Sequence[int], counts: Sequence[int], apart: bool) -> Iterator[_Block]:
    """Group the slots into kernel calls: one in all, or if `apart`, more where that beats padding."""
    block = None
    for slot, (start, count) in enumerate(zip(starts, counts, strict=True)):
        alone = _Block(range(slot, slot + 1), start + count, count)
        if block is None:
            block = alone
            continue
        joined = _Block(
            range(block.slots.start, slot + 1), max(block.length, alone.length), max(block.depth, count)
        )
        if joined.cost > (block.cost + alone.cost if apart else math.inf):
            yield block
            joined = alone
        block = joined
    if block:
        yield block
