"""The key-value cache for generation: allocated once, with one slot for each running row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tuneoff.backends.attention import Layer
from tuneoff.backends.decoding import Decoding
from tuneoff.backends.packing import Tails
from tuneoff.model.examples import Ids
from tuneoff.model.loaded import LoadedModel


@dataclass
class Cache:
    slots: int
    length: int
    layers: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Keys and values, each [slots, heads, length, width]. Their shapes are learnt from the first pass."""

    def of(self, layer: Layer, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer.module not in self.layers:
            # Zeros, since attention multiplies even what it masks, and stale memory may hold NaN.
            keys, values = (
                x.new_zeros(self.slots, x.shape[1], self.length, x.shape[3]) for x in (key, value)
            )
            self.layers[layer.module] = keys, values
        return self.layers[layer.module]

    def copy(self, source: int, to: int | slice, positions: slice) -> None:
        for tensor in self._tensors():
            tensor[to, :, positions] = tensor[source, :, positions]

    @property
    def size_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors())

    def _tensors(self) -> list[Tensor]:
        return [tensor for pair in self.layers.values() for tensor in pair]


class ForwardPass:
    """One forward pass: a token or a few for each running row, then the prompts of the rows that join.

    Running rows fill the first slots, and are given as their first position and their tokens. Those
    that join take the next slots. Every slot already holds the keys and values of the first `shared` tokens.
    """

    def __init__(
        self,
        cache: Cache,
        running: Sequence[tuple[int, Sequence[int]]],
        prompts: Sequence[Ids],
        shared: int,
        loaded: LoadedModel,
        varlen: bool = False,
    ) -> None:
        self._cache = cache
        self._joining = Tails(prompts, shared, loaded, varlen) if prompts else None
        fed = [
            (token, position, slot)
            for slot, (start, tokens) in enumerate(running)
            for position, token in enumerate(tokens, start)
        ]
        ids, positions, slots = np.array(fed, dtype=np.int64).reshape(-1, 3).T
        starts, counts = [start for start, _ in running], [len(tokens) for _, tokens in running]
        self._decoding = Decoding(starts, counts, loaded) if running else None
        self._rows, self._fed = len(running), len(fed)
        read_places = np.arange(self._fed)
        if joining := self._joining:
            ids = np.concatenate([ids, joining.ids])
            positions = np.concatenate([positions, joining.positions])
            slots = np.concatenate([slots, self._rows + joining.owners])
            read_places = np.concatenate([read_places, self._fed + np.array(joining.starts[1:]) - 1])
        self.ids, self.positions, self._slots, self.read_places = map(
            loaded.tensor, (ids, positions, slots, read_places)
        )

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._cache.of(layer, key, value)
        keys[self._slots, :, self.positions] = key[0].transpose(0, 1)
        values[self._slots, :, self.positions] = value[0].transpose(0, 1)
        outputs = (
            [self._decoding.attend(layer, query[:, :, : self._fed], keys, values)] if self._decoding else []
        )
        if joining := self._joining:
            own = [part[:, :, self._fed :] for part in (query, key, value)]
            shared = [part[:1, :, : joining.shared] for part in (keys, values)]
            outputs += joining.attend(layer, *own, *shared)
        return torch.cat(outputs, dim=1)
