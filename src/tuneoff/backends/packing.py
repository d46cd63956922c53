"""Sequence packing: many sequences as one row without padding, with their common prefix stored once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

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
# Sharing needs masks where plain causal attention would do, so it must save this share of the tokens.
_LEAST_SAVING = 0.03
_EVERYONE = -1


def shared_length(sequences: Sequence[Ids]) -> int:
    """How many leading tokens are worth computing once. Every sequence keeps one of its own."""
    first, length = sequences[0], min(map(len, sequences)) - 1
    for sequence in sequences[1:]:
        differences = np.flatnonzero(sequence[:length] != first[:length])
        length = int(differences[0]) if len(differences) else length
    saved = length * (len(sequences) - 1)
    return length if saved >= _LEAST_SAVING * sum(map(len, sequences)) else 0


@dataclass(frozen=True)
class _Block:
    """Neighbouring sequences that go through the attention kernel together."""

    positions: Tensor
    owners: Tensor
    alone: bool
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, layer: Layer, shared: int, dtype: torch.dtype) -> Tensor | None:
        if self.alone and not shared and len(self.positions) <= (layer.window or len(self.positions)):
            return None
        if layer.window not in self.masks:
            prefix = torch.arange(shared, device=self.positions.device)
            owners = torch.cat([torch.full_like(prefix, _EVERYONE), self.owners])
            other_sequence = (owners != self.owners[:, None]) & (owners != _EVERYONE)
            mask = layer.mask(self.positions, torch.cat([prefix, self.positions]), dtype)
            self.masks[layer.window] = mask.masked_fill_(other_sequence, -torch.inf)
        return self.masks[layer.window]


class Tails:
    """What follows the shared prefix in each sequence, end to end. Each sees the prefix and itself."""

    def __init__(self, sequences: Sequence[Ids], shared: int, loaded: LoadedModel, varlen: bool) -> None:
        self.shared = shared
        self.lengths = [len(sequence) - shared for sequence in sequences]
        self.starts = list(accumulate(self.lengths, initial=0))
        self.ids = np.concatenate([sequence[shared:] for sequence in sequences])
        self.positions = np.concatenate([np.arange(shared, len(sequence)) for sequence in sequences])
        self.owners = np.repeat(np.arange(len(sequences)), self.lengths)
        self._varlen = Varlen(self.lengths, shared, loaded) if varlen else None

        most = _BLOCK_TOKENS_ON_CPU if loaded.device.type == "cpu" else _BLOCK_TOKENS_ELSEWHERE
        groups = list(within_budget(range(len(sequences)), lambda group: self._span(group) <= most))
        self._sizes = [self._span(group) for group in groups]
        positions, owners = (loaded.tensor(part).split(self._sizes) for part in (self.positions, self.owners))
        self._blocks = [
            _Block(*parts) for parts in zip(positions, owners, [len(g) == 1 for g in groups], strict=True)
        ]

    def _span(self, group: list[int]) -> int:
        return self.starts[group[-1] + 1] - self.starts[group[0]]

    def attend(
        self,
        layer: Layer,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        shared_key: Tensor,
        shared_value: Tensor,
    ) -> list[Tensor]:
        """Each block's output, as [1, tokens, heads, width]."""
        if self._varlen and self._varlen.supports(layer):
            return [self._varlen.attend(layer, query, key, value, shared_key, shared_value)]
        outputs = []
        # One split and not many slices: the gradient of each slice would be as large as the whole row.
        pieces = (part.split(self._sizes, dim=2) for part in (query, key, value))
        for block, queries, keys, values in zip(self._blocks, *pieces, strict=True):
            if self.shared:
                keys, values = torch.cat([shared_key, keys], dim=2), torch.cat([shared_value, values], dim=2)
            mask = block.mask(layer, self.shared, query.dtype)
            outputs.append(layer.attend(queries, keys, values, mask).transpose(1, 2))
        return outputs


class Pack:
    """One row: the shared prefix, then every sequence's tail."""

    def __init__(self, sequences: Sequence[Ids], shared: int, loaded: LoadedModel, varlen: bool) -> None:
        self.shared = shared
        self._tails = Tails(sequences, shared, loaded, varlen)
        self._prefix = Tails([sequences[0][:shared]], 0, loaded, varlen) if shared else None
        self.ids = np.concatenate([sequences[0][:shared], self._tails.ids])
        self.positions = np.concatenate([np.arange(shared), self._tails.positions])

    def locate(self, sequence: int, positions: Ids) -> Ids:
        """Where these positions of one sequence lie in the row."""
        return np.where(positions < self.shared, positions, positions + self._tails.starts[sequence])

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._prefix is None:
            return torch.cat(self._tails.attend(layer, query, key, value, key, value), dim=1)
        sizes = [self.shared, len(self._tails.ids)]
        prefix, tails = zip(*(part.split(sizes, dim=2) for part in (query, key, value)), strict=True)
        outputs = self._prefix.attend(layer, *prefix, *prefix[1:])
        return torch.cat(outputs + self._tails.attend(layer, *tails, *prefix[1:]), dim=1)
