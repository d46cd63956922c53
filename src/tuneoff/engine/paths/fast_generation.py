"""The fast path for greedy generation: no padding, and a finished row makes way for a waiting one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import psutil
import torch
from torch import Tensor

from tuneoff.engine.paths.attention import packed_attention
from tuneoff.engine.paths.cache import Cache, Pass
from tuneoff.engine.paths.interface import Finished, Request
from tuneoff.engine.paths.merging import mergeable_layers, merged
from tuneoff.engine.paths.packing import shared_length
from tuneoff.engine.trainee import Trainee

_CACHE_SHARE_OF_FREE_MEMORY = 0.5


@dataclass
class _Row:
    index: int
    request: Request
    new: list[int] = field(default_factory=list)

    @property
    def last_position(self) -> int:
        return len(self.request.prompt) + len(self.new) - 1


@dataclass(frozen=True)
class PackedGeneration:
    trainee: Trainee
    batch_size: int
    micro_batch_tokens: int
    merge: bool = True
    varlen: bool = False
    observe: Callable[[int, Tensor], None] | None = None
    """Given each request's index and logits at every token. The start-up check looks on through this."""

    def generate(self, requests: Sequence[Request], finished: Finished) -> Iterator[tuple[int, list[int]]]:
        if not requests:
            return
        layers = mergeable_layers(self.trainee) if self.merge else []
        with merged(layers), packed_attention(self.trainee.causal_lm), self.trainee.autocast():
            yield from self._generate(requests, finished)

    def _generate(self, requests: Sequence[Request], finished: Finished) -> Iterator[tuple[int, list[int]]]:
        shared = shared_length([request.prompt for request in requests])
        cache = self._cache(requests, shared)
        # Long prompts tend to get long answers, and those should not be the last to start.
        waiting = deque(
            sorted(map(_Row, range(len(requests)), requests), key=lambda row: -len(row.request.prompt))
        )
        rows: list[_Row] = []
        while rows or waiting:
            joining = self._admit(waiting, cache.slots - len(rows), shared)
            under_way = [(row.new[-1], row.last_position) for row in rows]
            prompts = [row.request.prompt for row in joining]
            logits_BV = self._logits(Pass(cache, under_way, prompts, shared, self.trainee, self.varlen))
            rows += joining
            for slot, token in reversed(list(enumerate(logits_BV.max(-1).indices.tolist()))):
                row = rows[slot]
                row.new.append(token)
                if self.observe:
                    self.observe(row.index, logits_BV[slot])
                if len(row.new) == row.request.limit or finished(row.new):
                    yield row.index, row.new
                    # The last row moves into the gap, so that attention reads one unbroken range of slots.
                    last = rows.pop()
                    if last is not row:
                        cache.copy(len(rows), slot, slice(shared, last.last_position))
                        rows[slot] = last

    def _admit(self, waiting: deque[_Row], free_slots: int, shared: int) -> list[_Row]:
        joining: list[_Row] = []
        tokens = 0
        while waiting and len(joining) < free_slots and tokens < self.micro_batch_tokens:
            joining.append(waiting.popleft())
            tokens += len(joining[-1].request.prompt) - shared
        return joining

    def _cache(self, requests: Sequence[Request], shared: int) -> Cache:
        """As many slots as memory allows, each already holding the shared prefix."""
        one_token = Cache(slots=1, length=1)
        self._logits(Pass(one_token, [], [np.zeros(1, dtype=np.int64)], 0, self.trainee))
        length = max(len(request.prompt) + request.limit for request in requests)
        budget = _free_bytes(self.trainee.device) * _CACHE_SHARE_OF_FREE_MEMORY
        affordable = max(int(budget / (one_token.size_bytes * length)), 1)
        cache = Cache(min(self.batch_size, len(requests), affordable), length)
        if shared:
            self._logits(Pass(cache, [], [requests[0].prompt[:shared]], 0, self.trainee))
            cache.copy(0, slice(1, None), slice(shared))
        return cache

    def _logits(self, forward: Pass) -> Tensor:
        output = self.trainee.model(
            input_ids=forward.ids[None],
            position_ids=forward.positions[None],
            logits_to_keep=forward.last_places,
            use_cache=False,
            layout=forward,
        )
        return output.logits[0]  # type: ignore[no-any-return]


def _free_bytes(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        module = torch.get_device_module(device)
        cached = module.memory_reserved(device) - module.memory_allocated(device)
        return int(module.mem_get_info(device)[0] + cached)
    return psutil.virtual_memory().available
