"""Does a reloaded model do what the run's own did? Other kernels may flip a near-tie, and nothing more."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tuneoff.backends import Chooser, GenerationBackend, GenerationRequest
from tuneoff.backends.interface import Finished
from tuneoff.errors import TuneoffError
from tuneoff.exports.trained import Trained
from tuneoff.jobs import evaluation
from tuneoff.jobs.score import split_score
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.methods.quirks import quirks_of
from tuneoff.store import Prediction
from tuneoff.tasks import Metric, TokenizedSplit, decode_output
from tuneoff.tasks.endings import cut_output
from tuneoff.tasks.scoring.reasoning import open_thought
from tuneoff.tasks.tokens import decode

_MOST_ITEMS = 64
_STOCK = Chooser("reference", probes=())
# The first of each pair holds where everything is computed in float32, and the second elsewhere.
_LOSS_TOLERANCES = (1e-3, 5e-2)
"""A share of the loss, or of 1 where the loss is smaller."""
_GAP_TOLERANCES = (1e-2, 0.3)
"""A share of the logits' standard deviation."""


class MismatchError(TuneoffError):
    """The reloaded model is not the one that was measured."""


@dataclass(frozen=True)
class Check:
    """What agreed. What was not compared is None."""

    validation_loss: float | None = None
    stored_validation_loss: float | None = None
    outputs: int | None = None
    """How many test outputs were generated again."""
    near_ties: int | None = None
    """How many of those left the stored output where two tokens were all but level."""
    losses: int | None = None
    """How many test examples' losses were computed again, where the study stored those."""
    prompts: int | None = None
    """How many of those examples' prompts the chat template made again from a message, token for token."""

    def describe(self) -> str:
        parts = [f"the chat template makes the tokens of {self.prompts} test prompts"] if self.prompts else []
        if self.outputs:
            same = f"{self.outputs - (self.near_ties or 0)} of {self.outputs} test outputs are identical"
            parts.append(same + (f" and {self.near_ties} differ by a near-tie" if self.near_ties else ""))
        if self.losses:
            parts.append(f"the losses of {self.losses} test examples agree")
        if self.validation_loss is not None:
            stored = self.stored_validation_loss
            parts.append(f"the validation loss is {self.validation_loss:.4f} for a stored {stored:.4f}")
        return "; ".join(parts)


def checked_items(trained: Trained) -> list[int]:
    """The places of the test examples that are checked, spread over the split."""
    count = len(trained.predictions)
    return list(np.linspace(0, count - 1, min(count, _MOST_ITEMS)).round().astype(int).tolist())


class Reloaded:
    """An export as the stock libraries load it, beside the run that it should repeat."""

    def __init__(self, model: Any, tokenizer: Any, trained: Trained) -> None:
        self.loaded = LoadedModel(model, quirks=quirks_of(model))
        self.tokenizer = tokenizer
        self.trained = trained
        self._generator = evaluation.Generator(
            tokenizer, trained.data.stop_token_ids, trained.generate, self.loaded.context_length
        )
        self._precision = 0 if trained.in_float32 else 1

    def check(self) -> Check:
        """Raises MismatchError. The loss counts too, since a lost adapter may leave the outputs alike."""
        trained = self.trained
        chosen = checked_items(trained)
        split, stored = trained.data.splits["test"].select(chosen), [trained.predictions[at] for at in chosen]
        found: dict[str, Any] = {}
        with evaluation.eval_mode(self.loaded, trained.spec.seed):
            if not trained.has_outputs:
                for row, again in zip(stored, self._by_loss(split), strict=True):
                    self._compare_loss(f"the loss of test example {row.id}", again.score or 0, row.score or 0)
                found["losses"] = len(stored)
            elif self.is_greedy:
                found |= {"outputs": len(stored), "near_ties": self._near_ties(split, stored)}
            if trained.validation_loss is not None:
                examples = evaluation.examples_of(trained.data.splits["validation"], self.loaded)
                loss = evaluation.mean_loss(_STOCK.for_loss(self.loaded).path, examples)
                self._compare_loss("the validation loss", loss, trained.validation_loss)
                found |= {"validation_loss": loss, "stored_validation_loss": trained.validation_loss}
        if not found:
            raise MismatchError("the run stored neither greedy outputs nor a validation loss to compare with")
        return Check(**found)

    def score(self, metric: Metric) -> float:
        """The reloaded model's score on the whole test split."""
        split = self.trained.data.splits["test"]
        with evaluation.eval_mode(self.loaded, self.trained.spec.seed):
            rows = self._generate(split)[0] if metric.generates else self._by_loss(split)
        return split_score(rows, metric, self.trained.items)[1]

    @property
    def is_greedy(self) -> bool:
        """Whether the study decoded greedily. Otherwise chance or the batch has a say in an output."""
        return self.trained.generate.is_greedy

    def _by_loss(self, split: TokenizedSplit) -> list[Prediction]:
        return evaluation.predict_losses(
            _STOCK.for_loss(self.loaded).path, self.loaded, split, lambda *_: None
        )

    def _compare_loss(self, what: str, found: float, stored: float) -> None:
        if not abs(found - stored) <= _LOSS_TOLERANCES[self._precision] * max(stored, 1):
            raise MismatchError(f"{what} is {found:.4f}, and the run measured {stored:.4f}")

    def _generate(self, split: TokenizedSplit) -> tuple[list[Prediction], "_Remembering"]:
        settings, stop_ids = self.trained.generate, self.trained.data.stop_token_ids
        path = _Remembering(_STOCK.for_generation(self.loaded, settings, stop_ids).path)
        return self._generator.predict(path, "test", split, lambda *_: None), path

    def _near_ties(self, split: TokenizedSplit, stored: list[Prediction]) -> int:
        outputs, path = self._generate(split)
        differing = [at for at, row in enumerate(stored) if row.output != outputs[at].output]
        for at in differing:
            request = self._generator.request(split.prompt(at))
            if not self._is_near_tie(request, path.new_tokens.get(tuple(request.prompt), []), stored[at]):
                raise MismatchError(
                    f"{len(differing)} of {len(stored)} test outputs differ, and not by near-ties alone: "
                    f"example {stored[at].id} gives {outputs[at].output!r:.80} for {stored[at].output!r:.80}"
                )
        return len(differing)

    def _is_near_tie(self, request: GenerationRequest, new: list[int], stored: Prediction) -> bool:
        """Whether a token all but level with the best would have kept to the stored text.

        Only the way to the first departure counts, since after it the two continue different texts. Every
        step of that way counts, since one text can be spelt in different tokens.
        """
        if not new:
            return False
        prompt = request.prompt.tolist()
        ids = self.loaded.tensor(np.array([prompt + new[:-1]]))
        logits_TV = self.loaded.model(input_ids=ids, use_cache=False).logits[0, -len(new) :].float()
        for at, (token, logits) in enumerate(zip(new, logits_TV, strict=True)):
            allowed = (
                torch.tensor(request.allowed(new[:at])) if request.allowed else torch.arange(len(logits))
            )
            rivals = logits.cpu()[allowed]
            level = allowed[rivals >= rivals.max() - self._allowed_gap(logits)].tolist()
            if any(other != token and self._keeps_to(prompt, [*new[:at], other], stored) for other in level):
                return True
            if not self._keeps_to(prompt, new[: at + 1], stored):
                break
        return False

    def _allowed_gap(self, logits: torch.Tensor) -> float:
        # GPT-2's logits lie near -100, where neighbouring bfloat16 numbers are 0.5 apart.
        rounding = torch.finfo((torch.float32, torch.bfloat16)[self._precision]).eps * abs(
            float(logits.max())
        )
        gap = _GAP_TOLERANCES[self._precision] * float(logits.std()) + rounding
        return gap if math.isfinite(gap) else 0.0

    def _keeps_to(self, prompt: list[int], new: list[int], stored: Prediction) -> bool:
        """Whether the stored output could have begun with these tokens."""
        # An output repeats a thought that its prompt opened, but only until it closes that.
        thought = open_thought(decode(self.tokenizer, prompt))
        output = (stored.output or "").removeprefix(thought)
        if new[-1] in self.trained.data.stop_token_ids:
            return not stored.cut_off and decode_output(self.tokenizer, prompt, new[:-1]) == stored.output
        # A token may end part-way through a character.
        text = decode_output(self.tokenizer, prompt, new).removeprefix(thought).rstrip("\ufffd")
        endings = [] if stored.cut_off else [output + stop for stop in self.trained.generate.stop]
        if not stored.cut_off and text != output == cut_output(text, self.trained.generate):
            return True
        return any(whole.startswith(text) for whole in (output, *endings))


@dataclass(frozen=True)
class _Remembering:
    """A backend that keeps the tokens behind each output, by their prompt."""

    path: GenerationBackend
    new_tokens: dict[tuple[int, ...], list[int]] = field(default_factory=dict)

    def generate(
        self, requests: Sequence[GenerationRequest], finished: Finished
    ) -> Iterator[tuple[int, list[int]]]:
        for index, new in self.path.generate(requests, finished):
            self.new_tokens[tuple(requests[index].prompt.tolist())] = new
            yield index, new
