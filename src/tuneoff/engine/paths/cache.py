"""Keys and values for generation: allocated once, with one slot for each row under way."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tuneoff.engine.examples import Ids
from tuneoff.engine.paths.attention import Layer
from tuneoff.engine.paths.packing import Tails
from tuneoff.engine.trainee import Trainee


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


class Pass:
    """One forward pass: a token for each row under way, then the prompts of the rows that join.

    Rows under way fill the first slots, and those that join take the next. Every slot already holds
    the keys and values of the first `shared` tokens.
    """

    def __init__(
        self,
        cache: Cache,
        under_way: Sequence[tuple[int, int]],
        prompts: Sequence[Ids],
        shared: int,
        trainee: Trainee,
        varlen: bool = False,
    ) -> None:
        self._cache = cache
        self._count = count = len(under_way)
        self._joining = Tails(prompts, shared, trainee, varlen) if prompts else None
        ids, positions = np.array(under_way, dtype=np.int64).reshape(-1, 2).T
        self._longest = int(positions.max(initial=0)) + 1
        slots = last_places = np.arange(count)
        if joining := self._joining:
            ids, positions = (
                np.concatenate([ids, joining.ids]),
                np.concatenate([positions, joining.positions]),
            )
            slots = np.concatenate([slots, count + joining.owners])
            last_places = np.concatenate([last_places, count + np.array(joining.starts[1:]) - 1])
        self.ids, self.positions, self._slots, self.last_places = map(
            trainee.tensor, (ids, positions, slots, last_places)
        )
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._cache.of(layer, key, value)
        keys[self._slots, :, self.positions] = key[0].transpose(0, 1)
        values[self._slots, :, self.positions] = value[0].transpose(0, 1)
        outputs = [self._attend_to_cache(layer, query, keys, values)] if self._count else []
        if joining := self._joining:
            own = [part[:, :, self._count :] for part in (query, key, value)]
            shared = [part[:1, :, : joining.shared] for part in (keys, values)]
            outputs += joining.attend(layer, *own, *shared)
        return torch.cat(outputs, dim=1)

    def _attend_to_cache(self, layer: Layer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        count, heads = self._count, query.shape[1]
        if layer.window not in self._masks:
            seen = torch.arange(self._longest, device=query.device)
            self._masks[layer.window] = layer.visible(self.positions[:count], seen)[:, None, None]
        # The heads that share a key are laid out as its queries, so each key is read once.
        queries = query[0, :, :count].transpose(0, 1).reshape(count, keys.shape[1], -1, query.shape[3])
        filled = (slice(count), slice(None), slice(self._longest))
        output = layer.attend(queries, keys[filled], values[filled], self._masks[layer.window])
        return output.reshape(1, count, heads, -1)
