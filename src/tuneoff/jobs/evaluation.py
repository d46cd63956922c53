"""Measure a model: its loss on a split or on general text, and the outputs that it generates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tuneoff.backends import GenerationBackend, GenerationRequest, LossBackend
from tuneoff.jobs.monitor import Advance
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import GenerateSettings
from tuneoff.store import Prediction
from tuneoff.tasks import TokenizedSplit, decode_output
from tuneoff.train.distributed import SINGLE_PROCESS, Distributed

_EXAMPLES_AT_ONCE = 128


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
    """Each example's summed loss."""
    own = dist.shard(examples)
    losses: list[float] = []
    for start in range(0, len(own), _EXAMPLES_AT_ONCE):
        losses += backend.losses(own[start : start + _EXAMPLES_AT_ONCE]).tolist()
        advance(len(losses), len(own))
    return dist.gather(losses)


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
    settings: GenerateSettings
    context_length: int | None
    dist: Distributed = SINGLE_PROCESS

    def predict(
        self, backend: GenerationBackend, name: str, split: TokenizedSplit, advance: Advance
    ) -> list[Prediction]:
        own = self.dist.shard(range(len(split)))
        requests = [self.request(split.prompt(index)) for index in own]
        # A prompt that `max_length` leaves no room for gets an empty output, which counts as cut off.
        possible = [place for place, request in enumerate(requests) if request.limit > 0]
        new_tokens: list[list[int]] = [[] for _ in requests]
        generated = backend.generate([requests[place] for place in possible], self._finished)
        for done, (position, new) in enumerate(generated, start=1):
            new_tokens[possible[position]] = new
            advance(done, len(possible))
        rows = [
            Prediction(
                id=split.ids[index],
                split=name,
                output=self._text(request.prompt.tolist(), new),
                reference=split.references[index],
                alternatives=tuple(split.alternatives[index]),
                cut_off=not new or not self._finished(new),
                truncated=bool(len(request.prompt) < split.prompt_lengths[index]),
            )
            for index, request, new in zip(own, requests, new_tokens, strict=True)
        ]
        return self.dist.gather(rows)

    def request(self, prompt: Ids) -> GenerationRequest:
        """The prompt and its limit. One that leaves no room for an answer loses its start."""
        assert self.settings.max_new_tokens is not None, "planning sets the limit"
        limit, context = self.settings.max_new_tokens, self.context_length
        if context and len(prompt) > (kept := context - min(limit, context // 2)):
            opening = prompt[: int(prompt[0] == self.tokenizer.bos_token_id and kept > 1)]
            prompt = np.concatenate([opening, prompt[len(opening) - kept :]])
        totals = [total for total in (self.settings.max_length, context) if total]
        return GenerationRequest(prompt, min([limit, *(total - len(prompt) for total in totals)]))

    def _finished(self, new: Sequence[int]) -> bool:
        if new[-1] in self.stop_ids:
            return True
        if not self.settings.stop:
            return False
        # A token holds at least a byte, so a stop string that has just ended lies within this many.
        reach = max(len(stop.encode()) for stop in self.settings.stop) + 1
        tail = self.tokenizer.decode(new[-reach:])
        return any(stop in tail for stop in self.settings.stop)

    def _text(self, prompt: list[int], new: list[int]) -> str:
        """The output, without the stop token or string that ended it."""
        text = decode_output(self.tokenizer, prompt, [token for token in new if token not in self.stop_ids])
        end = min((text.index(stop) for stop in self.settings.stop if stop in text), default=len(text))
        return text[:end]
