"""The key-value cache for generation: allocated once, with one slot for each running row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tuneoff.backends.attention import Layer
from tuneoff.backends.decoding import Decoding
from tuneoff.backends.packing import Pack, shared_length
from tuneoff.model.examples import Ids
from tuneoff.model.loaded import LoadedModel


@dataclass
class Cache:
    """One more slot, the last, keeps the prompt that joined last. Later ones take their prefix from it."""

    slots: int
    length: int
    common: int = 0
    """How many tokens all prompts begin with, whose keys and values every slot holds already."""
    last_prompt: Ids = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    layers: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Keys and values, each [slots + 1, heads, length, width]. The first pass shows their shapes."""

    def of(self, layer: Layer, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer.module not in self.layers:
            # Zeros, since attention multiplies even what it masks, and stale memory may hold NaN.
            keys, values = (
                x.new_zeros(self.slots + 1, x.shape[1], self.length, x.shape[3]) for x in (key, value)
            )
            self.layers[layer.module] = keys, values
        return self.layers[layer.module]

    def copy(self, source: int, to: int | slice, positions: slice) -> None:
        for tensor in self._tensors():
            tensor[to, :, positions] = tensor[source, :, positions]

    @property
    def slot_bytes(self) -> int:
        return sum(tensor[0].nbytes for tensor in self._tensors())

    def _tensors(self) -> list[Tensor]:
        return [tensor for pair in self.layers.values() for tensor in pair]


class ForwardPass:
    """One forward pass: a token or a few for each running row, then the prompts of the rows that join.

    Running rows fill the first slots, and are given as their first position and their tokens. Those
    that join take the next slots.
    """

    def __init__(
        self,
        cache: Cache,
        running: Sequence[tuple[int, Sequence[int]]],
        prompts: Sequence[Ids],
        loaded: LoadedModel,
        varlen: bool = False,
    ) -> None:
        self._cache = cache
        fed = [
            (token, position, slot)
            for slot, (start, tokens) in enumerate(running)
            for position, token in enumerate(tokens, start)
        ]
        ids, positions, slots = np.array(fed, dtype=np.int64).reshape(-1, 3).T
        starts, counts = [start for start, _ in running], [len(tokens) for _, tokens in running]
        self._decoding = Decoding(starts, counts, loaded) if running else None
        self._prefill = _Prefill(cache, prompts, len(running), loaded, varlen) if prompts else None
        read_places = np.arange(len(fed))
        if self._prefill:
            pack = self._prefill.pack
            ids, positions = np.r_[ids, pack.ids], np.r_[positions, pack.positions]
            read_places = np.r_[read_places, len(fed) + np.array(pack.starts[1:]) - 1]
        self.ids, self.positions, self._slots, self.read_places = map(
            loaded.tensor, (ids, positions, slots, read_places)
        )

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self._cache.of(layer, key, value)
        fed, outputs = len(self._slots), []
        if self._decoding:
            for stored, new in ((keys, key), (values, value)):
                stored[self._slots, :, self.positions[:fed]] = new[0, :, :fed].transpose(0, 1)
            outputs.append(self._decoding.attend(layer, query[:, :, :fed], keys, values))
        if prefill := self._prefill:
            key, value = prefill.store(keys, key[:, :, fed:]), prefill.store(values, value[:, :, fed:])
            outputs.append(prefill.pack.attend(layer, query[:, :, fed:], key, value))
        return torch.cat(outputs, dim=1)


class _Prefill:
    """The prompts that join in one pass, from this slot on."""

    def __init__(
        self, cache: Cache, prompts: Sequence[Ids], first_slot: int, loaded: LoadedModel, varlen: bool
    ) -> None:
        self._cached = shared_length(cache.last_prompt, prompts[0])
        cache.last_prompt = prompts[-1]
        self.pack = Pack(prompts, loaded, varlen, self._cached)
        filled = [*enumerate(self.pack.places, first_slot), (cache.slots, self.pack.places[-1])]
        table = [
            np.stack([np.full_like(places, slot), np.arange(len(places)), places])[:, cache.common :]
            for slot, places in filled
        ]
        self._slots, self._positions, self._places = loaded.tensor(np.concatenate(table, axis=1))

    def store(self, stored: Tensor, new: Tensor) -> Tensor:
        """Fill the prompts' slots with keys or values. Returns those that the pack attends to."""
        states = torch.cat([stored[-1:, :, : self._cached], new], dim=2)
        stored[self._slots, :, self._positions] = states[0].transpose(0, 1).index_select(0, self._places)
        return states
