"""Measure a model: its loss on a split or on general text, and the outputs that it generates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from tuneoff.backends import GenerationBackend, GenerationRequest, LossBackend
from tuneoff.model.examples import Tokens
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import GenerateSettings
from tuneoff.store import Prediction
from tuneoff.tasks import Metric, TokenizedSplit, decode_output
from tuneoff.train.distributed import SINGLE_PROCESS, Distributed

Advance = Callable[[int, int], None]
"""Told how many examples are done, and out of how many."""

_EXAMPLES_AT_ONCE = 128


@contextmanager
def evaluating(loaded: LoadedModel, seed: int) -> Iterator[None]:
    """Evaluation leaves no trace: not in the model's mode, and not in the random state."""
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
    path: LossBackend, examples: Sequence[Tokens], advance: Advance, dist: Distributed = SINGLE_PROCESS
) -> list[float]:
    """Each example's summed loss."""
    own = dist.shard(examples)
    losses: list[float] = []
    for start in range(0, len(own), _EXAMPLES_AT_ONCE):
        losses += path.losses(own[start : start + _EXAMPLES_AT_ONCE]).tolist()
        advance(len(losses), len(own))
    return dist.gather(losses)


def mean_loss(
    path: LossBackend,
    examples: Sequence[Tokens],
    advance: Advance = lambda *_: None,
    dist: Distributed = SINGLE_PROCESS,
) -> float:
    """The loss per trained token, however the examples were batched."""
    trained = sum(example.trained_count for example in examples)
    return sum(example_losses(path, examples, advance, dist)) / trained


def predict_by_loss(
    path: LossBackend,
    loaded: LoadedModel,
    split: TokenizedSplit,
    advance: Advance,
    dist: Distributed = SINGLE_PROCESS,
) -> list[Prediction]:
    examples = examples_of(split, loaded)
    losses = example_losses(path, examples, advance, dist)
    return [
        Prediction(id=id_, split="test", output=None, reference=reference, score=loss / example.trained_count)
        for id_, reference, example, loss in zip(split.ids, split.references, examples, losses, strict=True)
    ]


@dataclass(frozen=True)
class Evaluator:
    """Generates an output for every example of a split, and scores it."""

    tokenizer: Any
    stop_ids: tuple[int, ...]
    settings: GenerateSettings
    metric: Metric
    context_length: int | None
    dist: Distributed = SINGLE_PROCESS

    def predict(
        self, path: GenerationBackend, name: str, split: TokenizedSplit, advance: Advance
    ) -> list[Prediction]:
        own = self.dist.shard(range(len(split)))
        requests = {
            index: GenerationRequest(prompt := split.prompt(index), self._limit(len(prompt))) for index in own
        }
        predictions: dict[int, Prediction] = {}

        def judge(index: int, new: list[int]) -> None:
            output, cut_off = self._read(requests[index].prompt.tolist(), new)
            score = self.metric.judge(output, split.references[index])
            predictions[index] = Prediction(
                id=split.ids[index],
                split=name,
                output=output,
                reference=split.references[index],
                score=score.score,
                parsed=score.parsed,
                cut_off=cut_off,
            )
            advance(len(predictions), len(own))

        possible = [index for index in own if requests[index].limit > 0]
        for position, new in path.generate([requests[index] for index in possible], self._finished):
            judge(possible[position], new)
        # A prompt that leaves no room gets an empty output, which counts as cut off.
        for index in requests.keys() - predictions.keys():
            judge(index, [])
        return self.dist.gather([predictions[index] for index in own])

    def _limit(self, prompt_length: int) -> int:
        assert self.settings.max_new_tokens is not None, "planning sets the limit"
        totals = [total for total in (self.settings.max_length, self.context_length) if total]
        return min([self.settings.max_new_tokens, *(total - prompt_length for total in totals)])

    def _finished(self, new: Sequence[int]) -> bool:
        if new[-1] in self.stop_ids:
            return True
        if not self.settings.stop:
            return False
        # A token holds at least a byte, so a stop string that has just ended lies within this many.
        reach = max(len(stop.encode()) for stop in self.settings.stop) + 1
        tail = self.tokenizer.decode(new[-reach:])
        return any(stop in tail for stop in self.settings.stop)

    def _read(self, prompt: list[int], new: list[int]) -> tuple[str, bool]:
        """The output without what ended it, and whether it was the length limit that did."""
        cut_off = not new or not self._finished(new)
        text = decode_output(self.tokenizer, prompt, [token for token in new if token not in self.stop_ids])
        end = min((text.index(stop) for stop in self.settings.stop if stop in text), default=len(text))
        return text[:end], cut_off
