"""Measure a model: its loss on a split or on general text, and the outputs that it generates."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count
from typing import Any

import numpy as np
import torch

from tuneoff.backends import GenerationBackend, GenerationRequest, LossBackend
from tuneoff.backends.packing import prefix_order
from tuneoff.jobs.monitor import Advance
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import GenerateSpec
from tuneoff.store import Prediction
from tuneoff.tasks import TokenizedSplit, decode_output
from tuneoff.tasks.endings import LINE_BREAK, cut_output, has_ended_its_line
from tuneoff.tasks.scoring.reasoning import open_thought
from tuneoff.tasks.tokens import decode
from tuneoff.tasks.tokens.labels import LabelTree
from tuneoff.train.distributed import SINGLE_PROCESS, Distributed

_EXAMPLES_AT_ONCE = 128
_THOUGHT_TOKENS = 100


@contextmanager
def eval_mode(loaded: LoadedModel, seed: int) -> Iterator[None]:
    """Evaluate without a trace: the model's mode and the random state are restored afterwards."""
    was_training = loaded.model.training
    device = loaded.device
    devices = [] if device.type == "cpu" else [device]
    loaded.model.eval()
    try:
        with (
            torch.no_grad(),
            torch.random.fork_rng(devices, device_type=device.type),
            # Every new shape would be compiled again, at more cost than it saves.
            torch.compiler.set_stance("force_eager"),
        ):
            torch.manual_seed(seed)
            yield
    finally:
        loaded.model.train(was_training)


def examples_of(
    split: TokenizedSplit, loaded: LoadedModel, sample: Sequence[int] | None = None
) -> list[Tokens]:
    return [Tokens.of(split, index).tail(loaded.context_length) for index in sample or range(len(split))]


def example_losses(
    backend: LossBackend, examples: Sequence[Tokens], advance: Advance, dist: Distributed = SINGLE_PROCESS
) -> list[float]:
    """Each example's summed loss. Those that start alike are computed together, to share their prefix."""
    order = prefix_order([example.ids for example in examples])
    own = dist.shard([examples[index] for index in order])
    losses: list[float] = []
    for start in range(0, len(own), _EXAMPLES_AT_ONCE):
        losses += backend.losses(own[start : start + _EXAMPLES_AT_ONCE]).tolist()
        advance(len(losses), len(own))
    return [loss for _, loss in sorted(zip(order, dist.gather(losses), strict=True))]


def mean_loss(
    backend: LossBackend,
    examples: Sequence[Tokens],
    advance: Advance = lambda *_: None,
    dist: Distributed = SINGLE_PROCESS,
) -> float:
    """The loss per trained token, however the examples were batched."""
    trained = sum(example.trained_count for example in examples)
    return sum(example_losses(backend, examples, advance, dist)) / trained


def predict_losses(
    backend: LossBackend,
    loaded: LoadedModel,
    split: TokenizedSplit,
    advance: Advance,
    dist: Distributed = SINGLE_PROCESS,
) -> list[Prediction]:
    examples = examples_of(split, loaded)
    losses = example_losses(backend, examples, advance, dist)
    return [
        Prediction(id=id_, split="test", output=None, reference=reference, score=loss / example.trained_count)
        for id_, reference, example, loss in zip(split.ids, split.references, examples, losses, strict=True)
    ]


@dataclass(frozen=True)
class Generator:
    """Generates an output for every example of a split."""

    tokenizer: Any
    stop_ids: tuple[int, ...]
    settings: GenerateSpec
    context_length: int | None
    dist: Distributed = SINGLE_PROCESS

    def predict(
        self, backend: GenerationBackend, name: str, split: TokenizedSplit, advance: Advance
    ) -> list[Prediction]:
        own = self.dist.shard(range(len(split)))
        requests = [self.request(split.prompt(index)) for index in own]
        rows = [
            Prediction(
                id=split.ids[index],
                split=name,
                output=output,
                reference=split.references[index],
                alternatives=tuple(split.alternatives[index]),
                cut_off=cut_off,
                truncated=bool(len(request.prompt) < split.prompt_lengths[index]),
            )
            for index, request, (output, cut_off) in zip(
                own, requests, self.outputs(backend, requests, advance), strict=True
            )
        ]
        return self.dist.gather(rows)

    def request(self, prompt: Ids) -> GenerationRequest:
        """The prompt and its limit. One that leaves no room for an answer loses its start."""
        assert self.settings.max_new_tokens is not None, "planning sets the limit"
        labels, context = self._labels, self.context_length
        # Only the model's context may cut a label short.
        limit = labels.longest if labels else self.settings.max_new_tokens
        max_length = None if labels else self.settings.max_length
        if context and len(prompt) > (kept := context - min(limit, context // 2)):
            opening = prompt[: int(prompt[0] == self.tokenizer.bos_token_id and kept > 1)]
            prompt = np.concatenate([opening, prompt[len(opening) - kept :]])
        limit = min([limit, *(total - len(prompt) for total in (max_length, context) if total)])
        return GenerationRequest(prompt, limit, labels.allowed if labels else None)

    def outputs(
        self, backend: GenerationBackend, requests: Sequence[GenerationRequest], advance: Advance
    ) -> list[tuple[str, bool]]:
        """Each request's output, and whether its limit cut it off."""
        # A prompt that `max_length` leaves no room for gets an empty output, which counts as cut off.
        outputs = [("", True)] * len(requests)
        possible = [place for place, request in enumerate(requests) if request.limit > 0]
        by_thought = defaultdict(list)
        for place in possible:
            by_thought[self._open_thought(requests[place].prompt)].append(place)
        done = count(1)
        for thought, places in by_thought.items():
            finished = self._labels.is_decided if self._labels else partial(self._finished, thought)
            for at, new in backend.generate([requests[place] for place in places], finished):
                outputs[places[at]] = self._output(requests[places[at]].prompt, new, finished(new))
                advance(next(done), len(possible))
        return outputs

    @cached_property
    def _labels(self) -> LabelTree | None:
        return LabelTree(self.settings, self.stop_ids, self.tokenizer) if self.settings.labels else None

    def _open_thought(self, prompt: Ids) -> str:
        """The opening of a thought at the prompt's end, within which a line break would end nothing."""
        if not self.settings.one_line:
            return ""
        return open_thought(decode(self.tokenizer, prompt[-_THOUGHT_TOKENS:]))

    def _finished(self, thought: str, new: Sequence[int]) -> bool:
        if new[-1] in self.stop_ids:
            return True
        if self.settings.stop:
            # A token holds at least a byte, so a stop string that has just ended lies within this many.
            reach = max(len(stop.encode()) for stop in self.settings.stop) + 1
            tail = decode(self.tokenizer, new[-reach:])
            if any(stop in tail for stop in self.settings.stop):
                return True
        if self.settings.one_line and self._breaks_line(new[-1]):
            return has_ended_its_line(thought + decode(self.tokenizer, new))
        return False

    @cached_property
    def _breaks_line(self) -> Callable[[int], bool]:
        return cache(lambda token: bool(LINE_BREAK.search(decode(self.tokenizer, [token]))))

    def _output(self, prompt: Ids, new: list[int], finished: bool) -> tuple[str, bool]:
        """The text without whatever ended it, and whether nothing did."""
        if self._labels:
            return decode_output(self.tokenizer, prompt, self._labels.label(new)), not finished
        text = decode_output(self.tokenizer, prompt, [token for token in new if token not in self.stop_ids])
        output = cut_output(text, self.settings)
        return output, not finished and output == text
