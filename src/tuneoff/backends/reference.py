"""The reference backend: padded batches, the model's own loss, and `generate`."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, StoppingCriteria

from tuneoff.backends.constraint import constrained
from tuneoff.backends.interface import Finished, GenerationRequest, Scale, within_budget
from tuneoff.model.examples import Tokens
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import Options
from tuneoff.toolkit import pad_sequences

_IGNORED = -100
# These options of `generate` read the prompt's ids, and would take its padding for text.
_READ_THE_PROMPT = {"repetition_penalty", "no_repeat_ngram_size", "min_length"}


@dataclass(frozen=True)
class PaddedLoss:
    loaded: LoadedModel
    micro_batch_tokens: int

    def backward(self, examples: Sequence[Tokens], scale: Scale) -> tuple[Tensor, int]:
        trained = sum(example.trained_count for example in examples)
        total = torch.zeros((), device=self.loaded.device)
        computed = 0
        for indices in self._micro_batches(examples):
            batch = self._padded([examples[index] for index in indices])
            # The shares add up to one, so a penalty inside the model's loss counts once a step.
            share = sum(examples[index].trained_count for index in indices) / trained
            with self.loaded.autocast():
                loss = self.loaded.model(**batch, use_cache=False).loss * share
            scale(loss).backward()
            total += loss.detach()
            computed += batch["input_ids"].numel() + len(indices) * self.loaded.quirks.virtual_tokens
        return total, computed

    @torch.no_grad()
    def losses(self, examples: Sequence[Tokens]) -> Tensor:
        losses = torch.zeros(len(examples), device=self.loaded.device)
        alone = [[index] for index in range(len(examples))]
        for indices in alone if self.loaded.quirks.rows_interact else self._micro_batches(examples):
            batch = self._padded([examples[index] for index in indices])
            labels_BT = batch.pop("labels")
            # Counted from the end, since a prompt method puts its virtual tokens first.
            count = labels_BT.shape[1] - min(int(examples[index].trained.argmax()) for index in indices)
            kept = {"logits_to_keep": count + 1} if self._can_skip_logits else {}
            with self.loaded.autocast():
                logits_BTV = self.loaded.model(**batch, **kept, use_cache=False).logits
            rows = zip(indices, logits_BTV[:, -count - 1 : -1], labels_BT[:, -count:], strict=True)
            for index, predictions, labels in rows:
                losses[index] = F.cross_entropy(predictions.float(), labels, reduction="sum")
        return losses

    @property
    def logits_at_once(self) -> int:
        return self.micro_batch_tokens * int(self.loaded.config.vocab_size)

    def within(self, tokens: int) -> "PaddedLoss":
        return replace(self, micro_batch_tokens=tokens)

    def fewest_tokens(self, examples: Sequence[Tokens]) -> int:
        return min(map(len, examples))

    @property
    def _can_skip_logits(self) -> bool:
        return "logits_to_keep" in inspect.signature(self.loaded.causal_lm.forward).parameters

    def _micro_batches(self, examples: Sequence[Tokens]) -> Iterator[list[int]]:
        longest_first = sorted(range(len(examples)), key=lambda index: -len(examples[index]))
        return within_budget(
            longest_first, lambda group: len(group) * len(examples[group[0]]) <= self.micro_batch_tokens
        )

    def _padded(self, examples: Sequence[Tokens]) -> dict[str, Tensor]:
        """A batch padded on the right, where that shifts no position, and masked by place, never by id."""
        labels = [np.where(example.trained, example.ids, _IGNORED) for example in examples]
        batch = {
            "input_ids": pad_sequences([example.ids for example in examples]),
            "attention_mask": pad_sequences([np.ones_like(example.ids) for example in examples]),
            "labels": pad_sequences(labels, padding_value=_IGNORED),
        }
        return {name: self.loaded.tensor(values) for name, values in batch.items()}


@dataclass(frozen=True)
class PaddedGeneration:
    loaded: LoadedModel
    batch_size: int
    stop_ids: tuple[int, ...]
    options: Options = field(default_factory=dict)

    def generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        for indices in self._batches(requests):
            outputs = self._generate([requests[index] for index in indices], finished)
            yield from zip(indices, outputs, strict=True)

    def _batches(self, requests: Sequence[GenerationRequest]) -> Iterator[list[int]]:
        """Group the requests into batches, only where sharing one changes none of their outputs."""
        quirks = self.loaded.quirks
        size = 1 if quirks.rows_interact else self.batch_size
        unpadded = quirks.virtual_tokens or any(
            key.removeprefix("encoder_") in _READ_THE_PROMPT for key in self.options
        )

        def kind(index: int) -> tuple[int, int]:
            return requests[index].limit, len(requests[index].prompt) if unpadded else 0

        order = sorted(range(len(requests)), key=lambda index: (kind(index), -len(requests[index].prompt)))
        for _, alike in groupby(order, kind):
            yield from within_budget(list(alike), lambda group: len(group) <= size)

    def _generate(self, requests: list[GenerationRequest], finished: Finished) -> list[list[int]]:
        prompts = [request.prompt for request in requests]
        ids = pad_sequences(prompts, padding_value=self.stop_ids[0], padding_side="left")
        mask = pad_sequences([np.ones_like(prompt) for prompt in prompts], padding_side="left")
        start, is_constrained = ids.shape[1], any(request.allowed for request in requests)
        # The checkpoint's own defaults, such as sampling or a repetition penalty, must not leak in.
        causal_lm = self.loaded.causal_lm
        own_defaults, causal_lm.generation_config = causal_lm.generation_config, GenerationConfig()
        try:
            with torch.no_grad(), self.loaded.autocast():
                output = self.loaded.model.generate(
                    input_ids=self.loaded.tensor(ids),
                    attention_mask=self.loaded.tensor(mask),
                    max_new_tokens=requests[0].limit,
                    eos_token_id=list(self.stop_ids),
                    pad_token_id=self.stop_ids[0],
                    stopping_criteria=[_Finished(finished, start)],
                    logits_processor=[_Constrained(requests, start)] if is_constrained else [],
                    **({"use_cache": True} | self.options),
                )
        finally:
            causal_lm.generation_config = own_defaults
        return [_until_finished(new, finished) for new in output[:, start:].tolist()]


class _Constrained(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, requests: Sequence[GenerationRequest], start: int) -> None:
        self.requests = requests
        self.start = start

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams = len(input_ids) // len(self.requests)
        rows = enumerate(input_ids[:, self.start :].tolist())
        return constrained(scores, [(self.requests[row // beams], new) for row, new in rows])


class _Finished(StoppingCriteria):  # type: ignore[misc]
    def __init__(self, finished: Finished, start: int) -> None:
        self.finished = finished
        self.start = start

    def __call__(self, input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        rows = input_ids[:, self.start :].tolist()
        return torch.tensor([self.finished(row) for row in rows], device=input_ids.device)


def _until_finished(new: list[int], finished: Finished) -> list[int]:
    """A row's new tokens, without the padding that `generate` adds while other rows go on."""
    return next((new[:length] for length in range(1, len(new)) if finished(new[:length])), new)
