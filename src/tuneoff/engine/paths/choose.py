"""The one place that chooses between the fast path and the reference."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from tuneoff.engine.examples import Ids
from tuneoff.engine.faults import describe, is_out_of_memory
from tuneoff.engine.paths.attention import why_not_packed
from tuneoff.engine.paths.check import generation_mismatch, loss_mismatch, nudged
from tuneoff.engine.paths.fast_generation import PackedGeneration
from tuneoff.engine.paths.fast_loss import PackedLoss
from tuneoff.engine.paths.interface import BudgetedLoss, GenerationPath
from tuneoff.engine.paths.merging import mergeable_layers
from tuneoff.engine.paths.onednn import has_plain_head, prepackable_layers
from tuneoff.engine.paths.reference import PaddedGeneration, PaddedLoss
from tuneoff.engine.paths.room import has_room_to_copy
from tuneoff.engine.paths.varlen import has_varlen
from tuneoff.engine.trainee import Trainee
from tuneoff.errors import TuneoffError
from tuneoff.spec import GenerateSettings
from tuneoff.store import PathName

PathT = TypeVar("PathT")

_MICRO_BATCH_TOKENS_ON_CPU = 768
_MICRO_BATCH_TOKENS_ELSEWHERE = 8192
_SHORT_PROBES_TOKENS = 64


@dataclass(frozen=True)
class Choice(Generic[PathT]):
    path: PathT
    name: PathName
    fallback: str | None = None
    """Why the fast path was wanted and not taken."""


@dataclass(frozen=True)
class Chooser:
    backend: Literal["auto", "fast", "reference"]
    probes: Sequence[Ids]
    micro_batch_tokens: int | None = None

    def for_loss(self, trainee: Trainee) -> Choice[BudgetedLoss]:
        budget = self._budget(trainee)
        reference = PaddedLoss(trainee, budget)
        if self.backend == "reference":
            return Choice(reference, "reference")
        # Short probes are not padded to a long one, whose logits may be all that memory holds.
        frugal = PaddedLoss(trainee, max(*map(len, self.probes), _SHORT_PROBES_TOKENS))
        recompute = self.micro_batch_tokens is not None
        fast = [
            PackedLoss(trainee, budget, varlen, recompute, onednn)
            for varlen in _where(has_varlen(trainee))
            for onednn in _where(has_plain_head(trainee))
        ]
        return self._first_sound(
            trainee, fast, lambda path: loss_mismatch(trainee, path, frugal, self.probes), reference
        )

    def for_generation(
        self, trainee: Trainee, settings: GenerateSettings, stop_ids: tuple[int, ...]
    ) -> Choice[GenerationPath]:
        reference = PaddedGeneration(trainee, settings.batch_size, stop_ids, settings.options)
        if self.backend == "reference":
            return Choice(reference, "reference")
        if not settings.is_greedy:
            return Choice(reference, "reference", "generate.options asks for more than greedy decoding")
        bases = [layer.get_base_layer() for layer in mergeable_layers(trainee)]
        fast = [
            PackedGeneration(trainee, settings.batch_size, self._budget(trainee), merge, varlen, prepack)
            for varlen in _where(has_varlen(trainee))
            for prepack in _where(has_room_to_copy(prepackable_layers(trainee), trainee.device))
            for merge in _where(has_room_to_copy(bases, trainee.device))
        ]
        return self._first_sound(
            trainee, fast, lambda path: generation_mismatch(trainee, path, self.probes), reference
        )

    def _first_sound(
        self, trainee: Trainee, fast: Sequence[Any], mismatch: Callable[[Any], str | None], reference: PathT
    ) -> Choice[PathT]:
        for path in fast:
            # A small budget would put each probe in a pack of its own, where nothing can leak.
            together = dataclasses.replace(path, micro_batch_tokens=sum(map(len, self.probes)))
            if (reason := _objection(trainee, partial(mismatch, together))) is None:
                return Choice(path, "fast")
        if self.backend == "fast":
            raise TuneoffError(f"The fast path cannot be used: {reason}. Set backend: auto to fall back.")
        return Choice(reference, "reference", reason)

    def _budget(self, trainee: Trainee) -> int:
        on_cpu = trainee.device.type == "cpu"
        return self.micro_batch_tokens or (
            _MICRO_BATCH_TOKENS_ON_CPU if on_cpu else _MICRO_BATCH_TOKENS_ELSEWHERE
        )


def _where(possible: bool) -> tuple[bool, ...]:
    """A means of speed is tried first where it is possible, and left out if the check objects."""
    return (True, False) if possible else (False,)


def _objection(trainee: Trainee, mismatch: Callable[[], str | None]) -> str | None:
    if known := trainee.quirks.no_packing or why_not_packed(trainee.causal_lm):
        return known
    was_training = trainee.model.training
    trainee.model.eval()  # Dropout would make the two paths differ by chance.
    try:
        with nudged(trainee):
            return mismatch()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return f"its check raised {describe(error)}"
    finally:
        trainee.model.train(was_training)
