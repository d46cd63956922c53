"""The fast backend for greedy generation: continuous batching and speculative decoding, without padding."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import Tensor

from tuneoff.backends import memory
from tuneoff.backends.attention import packed_attention
from tuneoff.backends.cache import Cache, ForwardPass
from tuneoff.backends.column_parallel import column_parallel, splittable_layers
from tuneoff.backends.constraint import constrained, forced_tokens
from tuneoff.backends.drafts import Drafter
from tuneoff.backends.interface import Finished, GenerationRequest
from tuneoff.backends.last_layer import last_mlp, only_at
from tuneoff.backends.merging import mergeable_layers, merged
from tuneoff.backends.norms import fusable_norms, fused
from tuneoff.backends.onednn import prepackable_layers, prepacked
from tuneoff.backends.packing import prefix_order, shared_length, shared_lengths
from tuneoff.model.examples import Ids
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import USUAL_BATCH_SIZE

_CACHE_SHARE_OF_FREE_MEMORY = 0.5
# More rows than the usual batch gain less, so they get only memory that is clearly spare.
_SPARE_SHARE_OF_FREE_MEMORY = 0.2
# Prompts that share less of their own text are ordered by length instead.
_LEAST_FAMILY_SHARE = 0.1
# Every slot has a copy of the common prefix. Once a CPU mostly reads those, more slots only take memory.
_PREFIX_BYTES_PER_WEIGHT_BYTE = 2


@dataclass
class _Row:
    index: int
    request: GenerationRequest
    drafter: Drafter
    new: list[int] = field(default_factory=list)

    @property
    def last_position(self) -> int:
        return len(self.request.prompt) + len(self.new) - 1

    def next_inputs(self, most: int) -> list[int]:
        """The row's last token, and the draft tokens that follow it."""
        draft = forced_tokens(self.request, self.new) if self.request.allowed else self.drafter.draft()
        return [self.new[-1], *draft][: min(self.request.limit - len(self.new), most)]

    def take(self, inputs: list[int], choices: list[int], finished: Finished) -> bool:
        """Accept the model's tokens up to the first wrong draft. Returns whether the row has ended."""
        for choice, draft in zip_longest(choices, inputs[1:]):
            self.new.append(choice)
            self.drafter.add(choice)
            if len(self.new) == self.request.limit or finished(self.new):
                return True
            if choice != draft:
                break
        return False


def _choose(logits_NV: Tensor, rows: Sequence[_Row], inputs: Sequence[list[int]]) -> list[int]:
    """The likeliest allowed token after each one that was fed."""
    if any(row.request.allowed for row in rows):
        written = [
            (row.request, row.new + own[1:count])
            for row, own in zip(rows, inputs, strict=True)
            for count in range(1, len(own) + 1)
        ]
        logits_NV = constrained(logits_NV, written)
    return logits_NV.max(-1).indices.tolist()


def _in_order(prompts: Sequence[Ids], common: int) -> list[int]:
    """The order in which prompts join. Those that go on alike after the `common` tokens stay together.

    Long prompts tend to get long answers, and those should not be the last to start.
    """
    order = prefix_order(prompts)
    tails = [prompts[index][common:] for index in order]
    families: list[list[int]] = []
    for index, tail, shared in zip(order, tails, shared_lengths(tails), strict=True):
        if shared < _LEAST_FAMILY_SHARE * len(tail):
            families.append([])
        families[-1].append(index)
    families.sort(key=lambda family: -max(len(prompts[index]) for index in family))
    return [index for family in families for index in family]


@dataclass(frozen=True)
class PackedGeneration:
    loaded: LoadedModel
    batch_size: int
    micro_batch_tokens: int
    growing: bool = False
    """Whether the batch goes beyond the usual size only as far as memory is spare."""
    merge: bool = True
    varlen: bool = False
    prepack: bool = False
    split_columns: bool = False
    fused_norms: bool = False
    short_last_layer: bool = False
    drafter: Callable[[list[int]], Drafter] = Drafter
    observe: Callable[[int, int, list[int], Tensor], None] | None = None
    """For the check: given a request's index, a position, the tokens fed from there, and their logits."""

    def generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        if not requests:
            return
        loaded = self.loaded
        with (
            merged(mergeable_layers(loaded) if self.merge else []),
            prepacked(prepackable_layers(loaded) if self.prepack else []),
            column_parallel(splittable_layers(loaded) if self.split_columns else []),
            fused(fusable_norms(loaded) if self.fused_norms else []),
            packed_attention(loaded.causal_lm),
            loaded.autocast(),
        ):
            yield from self._generate(requests, finished)

    def _generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        prompts = [request.prompt for request in requests]
        common = min((shared_length(prompts[0], prompt) for prompt in prompts[1:]), default=0)
        common = min(common, len(prompts[0]) - 1)
        cache = self._cache(requests, common)
        waiting = deque((index, requests[index]) for index in _in_order(prompts, common))
        rows: list[_Row] = []
        while rows or waiting:
            joining = self._admit(waiting, cache.slots - len(rows), cache.last_prompt)
            prompts = [row.request.prompt for row in joining]
            # Every token that is fed gets logits, so drafts keep to the budget too.
            most = self.micro_batch_tokens // (len(rows) or 1) or 1
            fed = [(row.last_position, row.next_inputs(most)) for row in rows]
            logits_NV = self._logits(ForwardPass(cache, fed, prompts, self.loaded, self.varlen))
            rows += joining
            fed += [(len(prompt) - 1, [int(prompt[-1])]) for prompt in prompts]
            choices = _choose(logits_NV, rows, [inputs for _, inputs in fed])
            for slot in reversed(range(len(rows))):
                row, (position, inputs) = rows[slot], fed[slot]
                own = slice(len(choices) - len(inputs), len(choices))
                if self.observe:
                    self.observe(row.index, position, inputs, logits_NV[own])
                if row.take(inputs, choices[own], finished):
                    yield row.index, row.new
                    # The last row moves into the gap, so that attention reads one unbroken range of slots.
                    last = rows.pop()
                    if last is not row:
                        cache.copy(len(rows), slot, slice(common, last.last_position))
                        rows[slot] = last
                del choices[own]

    def _admit(
        self, waiting: deque[tuple[int, GenerationRequest]], free_slots: int, earlier: Ids
    ) -> list[_Row]:
        joining: list[_Row] = []
        tokens = 0
        while waiting and len(joining) < free_slots and tokens < self.micro_batch_tokens:
            index, request = waiting.popleft()
            joining.append(_Row(index, request, self.drafter(request.prompt.tolist())))
            tokens += len(request.prompt) - shared_length(earlier, request.prompt)
            earlier = request.prompt
        return joining

    def _cache(self, requests: Sequence[GenerationRequest], common: int) -> Cache:
        """A cache with as many slots as memory allows, each already holding the common prefix."""
        length = max(len(request.prompt) + request.limit for request in requests)
        slots = min(self.batch_size, len(requests), self._affordable_slots(length, common))
        cache = Cache(slots, length)
        if common:
            self._logits(ForwardPass(cache, [], [requests[0].prompt[:common]], self.loaded))
            cache.copy(0, slice(1, None), slice(common))
            cache.common = common
        return cache

    def _affordable_slots(self, length: int, common: int) -> int:
        loaded, one_token = self.loaded, Cache(slots=1, length=1)
        self._logits(ForwardPass(one_token, [], [np.zeros(1, dtype=np.int64)], loaded))
        free_slots = memory.free_bytes(loaded.device) / (one_token.slot_bytes * length)
        limits = [free_slots * _CACHE_SHARE_OF_FREE_MEMORY - 1]
        if self.growing:
            limits.append(max(free_slots * _SPARE_SHARE_OF_FREE_MEMORY, USUAL_BATCH_SIZE))
        if common and loaded.device.type == "cpu":
            weights = sum(weight.nbytes for weight in loaded.model.parameters())
            limits.append(_PREFIX_BYTES_PER_WEIGHT_BYTE * weights / (one_token.slot_bytes * common))
        return max(int(min(limits)), 1)

    def _logits(self, forward: ForwardPass) -> Tensor:
        with only_at(forward.read_places, self._short_mlps):
            output = self.loaded.model(
                input_ids=forward.ids[None],
                position_ids=forward.positions[None],
                logits_to_keep=forward.read_places,
                use_cache=False,
                layout=forward,
            )
        return output.logits[0]  # type: ignore[no-any-return]

    @cached_property
    def _short_mlps(self) -> list[Any]:
        return last_mlp(self.loaded) if self.short_last_layer else []
