"""Decoding through CUDA graphs. A pass has over a thousand small kernels, and Python cannot keep a GPU fed.

A graph replays fixed shapes, so the rows, their new tokens and the cached length are each padded to one of
a few sizes, and every size gets a graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends.attention import Layer
from tuneoff.backends.cache import Cache
from tuneoff.model.loaded import LoadedModel

# Up to about this many tokens a pass waits for the weights to be read, so guesses cost next to nothing.
_FREE_TOKENS = 128
_FEWEST_ROWS, _ROWS_GROWTH = 16, 4
_SHORTEST_LENGTH, _LENGTH_GROWTH = 256, 2
_MOST_DEPTH = 8


def has_cuda_graphs(loaded: LoadedModel) -> bool:
    """Whether they are worth checking. A layer that waits for the GPU, as some experts do, rules them out."""
    return loaded.device.type == "cuda"


class GraphedDecoding:
    """Passes that only extend the rows under way. Every slot starts with the same `shared` tokens."""

    def __init__(self, loaded: LoadedModel, cache: Cache, shared: int) -> None:
        self._loaded, self._cache, self._shared = loaded, cache, shared
        self._graphs: dict[tuple[int, int], Callable[[Tensor], Tensor]] = {}

    def depth(self, rows: int) -> int:
        """How many tokens each of so many rows may be fed in one pass."""
        return min(max(_FREE_TOKENS // self._padded_rows(rows), 1), _MOST_DEPTH)

    def logits(self, under_way: Sequence[tuple[int, Sequence[int]]]) -> Tensor:
        """The logits of every token that is fed. A row is given as its first position and its tokens."""
        rows, depth = self._padded_rows(len(under_way)), self.depth(len(under_way))
        starts_R1, counts_R1 = np.array([[start, len(tokens)] for start, tokens in under_way]).T[..., None]
        tokens_N = np.array(list(chain.from_iterable(tokens for _, tokens in under_way)))
        # A row with fewer tokens repeats its last. An idle slot writes where the next prompt will.
        aheads_RD = np.minimum(np.arange(depth), counts_R1 - 1)
        inputs_2RD = np.stack([np.zeros((rows, depth), np.int64), np.full((rows, depth), self._shared)])
        inputs_2RD[0, : len(under_way)] = tokens_N[counts_R1.cumsum(0) - counts_R1 + aheads_RD]
        inputs_2RD[1, : len(under_way)] = starts_R1 + aheads_RD

        reach = int(inputs_2RD[1].max()) + 1
        length = min(_rounded_up(reach, _SHORTEST_LENGTH, _LENGTH_GROWTH), self._cache.length)
        if (rows, length) not in self._graphs:
            self._graphs[rows, length] = CudaGraph(partial(_decode, self._loaded, self._cache, length))
        logits = self._graphs[rows, length](self._loaded.tensor(inputs_2RD))
        return logits.index_select(0, self._loaded.tensor(np.flatnonzero(np.arange(depth) < counts_R1)))

    def _padded_rows(self, rows: int) -> int:
        return min(_rounded_up(rows, _FEWEST_ROWS, _ROWS_GROWTH), self._cache.slots)


def _rounded_up(wanted: int, size: int, growth: int) -> int:
    while size < wanted:
        size *= growth
    return size


def _decode(loaded: LoadedModel, cache: Cache, length: int, inputs_2RD: Tensor) -> Tensor:
    ids_RD, positions_RD = inputs_2RD
    output = loaded.model(
        input_ids=ids_RD.view(1, -1),
        position_ids=positions_RD.view(1, -1),
        use_cache=False,
        layout=_FixedLayout(cache, positions_RD, length),
    )
    return output.logits[0]  # type: ignore[no-any-return]


class _FixedLayout:
    """Equally many tokens for each of the first slots. Nothing here reads a value from the device."""

    def __init__(self, cache: Cache, positions_RD: Tensor, length: int) -> None:
        self._cache, self._positions_RD = cache, positions_RD
        self._slots_R1 = torch.arange(len(positions_RD), device=positions_RD.device)[:, None]
        self._cached_L = torch.arange(length, device=positions_RD.device)
        self._masks: dict[tuple[int, int | None], Tensor] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        (rows, depth), (_, heads, _, width), groups = self._positions_RD.shape, query.shape, key.shape[1]
        stored = self._cache.of(layer, key, value)
        for tensor, new in zip(stored, (key, value), strict=True):
            tensor[self._slots_R1, :, self._positions_RD] = new[0].transpose(0, 1).unflatten(0, (rows, depth))
        if (shape := (heads // groups, layer.window)) not in self._masks:
            positions = self._positions_RD.repeat(1, heads // groups)
            self._masks[shape] = layer.mask(positions, self._cached_L, query.dtype)[:, None]
        # The heads that share a key are laid out as its queries, so each key is read once.
        queries = query[0].unflatten(1, (rows, depth)).transpose(0, 1).reshape(rows, groups, -1, width)
        keys, values = (tensor[:rows, :, : len(self._cached_L)] for tensor in stored)
        output = layer.attend(queries, keys, values, self._masks[shape])
        by_token = torch.unflatten(output, 2, (-1, depth)).permute(0, 3, 1, 2, 4)
        return by_token.reshape(1, rows * depth, heads, -1)


class CudaGraph:
    """A function of one tensor. The first call runs it, the second records it, and the rest replay that.

    An output holds only until the next call.
    """

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function
        self._warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        stream = _recording_stream(inputs.device)
        if not self._warm:
            self._warm = True
            # A wait for the GPU would break the recording, and leave the device in disorder. Here it raises.
            with _on(stream), _waiting_forbidden():
                return self._function(inputs)
        if self._graph is None:
            self._inputs, graph = inputs.clone(), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._output = self._function(self._inputs)
            self._graph = graph
        self._inputs.copy_(inputs)
        self._graph.replay()
        return self._output


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    own = torch.cuda.current_stream()
    stream.wait_stream(own)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        own.wait_stream(stream)


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
