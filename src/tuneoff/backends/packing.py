"""Sequence packing: many sequences as one row without padding, with every common prefix stored once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends.attention import Layer
from tuneoff.backends.interface import within_budget
from tuneoff.backends.varlen import Varlen
from tuneoff.model.examples import Ids
from tuneoff.model.loaded import LoadedModel

# A call to the attention kernel costs more than a little masked-out work, so short sequences share one.
_BLOCK_TOKENS_ON_CPU = 96
_BLOCK_TOKENS_ELSEWHERE = 1024
# Sharing needs a mask where plain causal attention would do, so it must save this share of a sequence.
_LEAST_SAVING = 0.03


def prefix_order(sequences: Sequence[Ids]) -> list[int]:
    """The sequences' indices in dictionary order, in which each follows the one that it shares most with."""
    return sorted(range(len(sequences)), key=lambda index: sequences[index].astype(">u4").tobytes())


def shared_length(earlier: Ids, sequence: Ids) -> int:
    """How many leading tokens a sequence takes over from an earlier one. It keeps at least one of its own."""
    length = min(len(earlier), len(sequence) - 1)
    differences = np.flatnonzero(sequence[:length] != earlier[:length])
    length = int(differences[0]) if len(differences) else length
    return length if length >= _LEAST_SAVING * len(sequence) else 0


def shared_lengths(sequences: Sequence[Ids]) -> list[int]:
    """What each sequence takes over from the one before it."""
    return [0, *(shared_length(*pair) for pair in pairwise(sequences))]


@dataclass(frozen=True)
class _Block:
    """Neighbouring sequences that go through the attention kernel together."""

    query_positions: Tensor
    key_positions: Tensor
    foreign: Tensor | None
    """For each query and key, whether they are of different sequences. None for one whole sequence."""
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, layer: Layer, dtype: torch.dtype) -> Tensor | None:
        if self.foreign is None and len(self.key_positions) <= (layer.window or len(self.key_positions)):
            return None
        if layer.window not in self.masks:
            mask = layer.mask(self.query_positions, self.key_positions, dtype)
            self.masks[layer.window] = (
                mask if self.foreign is None else mask.masked_fill_(self.foreign, -torch.inf)
            )
        return self.masks[layer.window]


class Pack:
    """One row, which holds of each sequence only the tail that the sequence before it lacks.

    Sequences in `prefix_order` make it a prefix tree, written out depth first.

    Args:
        cached: how many of the first sequence's tokens are left out too. `attend` is given their keys and
            values in front of the row's.
    """

    def __init__(self, sequences: Sequence[Ids], loaded: LoadedModel, varlen: bool, cached: int = 0) -> None:
        shared = [cached, *shared_lengths(sequences)[1:]]
        tails = [sequence[start:] for sequence, start in zip(sequences, shared, strict=True)]
        self.ids = np.concatenate(tails)
        self.starts = list(accumulate(map(len, tails), initial=0))
        self.places: list[Ids] = []
        """For each sequence, where each of its tokens lies among the keys."""
        places = np.arange(cached)
        for length, (start, end) in zip(shared, pairwise(self.starts), strict=True):
            places = np.r_[places[:length], cached + start : cached + end]
            self.places.append(places)

        # A key serves a range of sequences: from the one whose tail holds it, to the last that takes it over.
        positions, self._firsts, self._lasts = np.zeros((3, cached + len(self.ids)), dtype=np.int64)
        for index, (length, places) in enumerate(zip(shared, self.places, strict=True)):
            positions[places] = np.arange(len(places))
            self._firsts[places[length:]], self._lasts[places] = index, index
        self.positions = positions[cached:]

        most = _BLOCK_TOKENS_ON_CPU if loaded.device.type == "cpu" else _BLOCK_TOKENS_ELSEWHERE
        groups = list(within_budget(range(len(tails)), lambda group: len(self._span(group)) <= most))
        queries = [cached + self._span(group) for group in groups]
        keys = [
            np.r_[self.places[first][: shared[first]], own]
            for (first, *_), own in zip(groups, queries, strict=True)
        ]
        self._blocks = [self._block(*pair, positions, loaded) for pair in zip(queries, keys, strict=True)]
        key_places = np.concatenate(keys)
        self._key_places = loaded.tensor(key_places) if len(key_places) > len(positions) else None
        self._varlen = Varlen(self.starts, self.places, loaded) if varlen else None

    def _span(self, group: list[int]) -> Ids:
        return np.arange(self.starts[group[0]], self.starts[group[-1] + 1])

    def _block(self, queries: Ids, keys: Ids, positions: Ids, loaded: LoadedModel) -> _Block:
        owners = self._firsts[queries]
        foreign = None
        if len(keys) > len(queries) or owners[0] != owners[-1]:
            owners_Q1, firsts_K, lasts_K = map(
                loaded.tensor, (owners[:, None], self._firsts[keys], self._lasts[keys])
            )
            foreign = (owners_Q1 < firsts_K) | (owners_Q1 > lasts_K)
        return _Block(loaded.tensor(positions[queries]), loaded.tensor(positions[keys]), foreign)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [1, heads, tokens, width] each to [1, tokens, heads, width]."""
        if self._varlen and self._varlen.supports(layer):
            return self._varlen.attend(layer, query, key, value)
        if self._key_places is not None:
            key, value = (part.index_select(2, self._key_places) for part in (key, value))
        # One split and not many slices: the gradient of each slice would be as large as the whole row.
        queries = query.split([len(block.query_positions) for block in self._blocks], dim=2)
        keys, values = (
            part.split([len(block.key_positions) for block in self._blocks], dim=2) for part in (key, value)
        )
        outputs = [
            layer.attend(q, k, v, block.mask(layer, query.dtype)).transpose(1, 2)
            for block, q, k, v in zip(self._blocks, queries, keys, values, strict=True)
        ]
        return torch.cat(outputs, dim=1)
