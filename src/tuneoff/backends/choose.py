"""Choose between the fast backend and the reference."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic, Literal, TypeVar

from tuneoff.backends.attention import why_not_packed
from tuneoff.backends.check import generation_mismatch, joint_mismatch, loss_check, nudged, probing
from tuneoff.backends.column_parallel import splittable_layers
from tuneoff.backends.fast_generation import PackedGeneration
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.interface import BudgetedLoss, GenerationBackend
from tuneoff.backends.joint import JointLoss, why_not_joint
from tuneoff.backends.last_layer import last_mlp
from tuneoff.backends.memory import has_room_to_copy
from tuneoff.backends.merging import mergeable_layers
from tuneoff.backends.norms import has_fused_norms
from tuneoff.backends.onednn import prepackable_layers, slow_layers
from tuneoff.backends.reference import PaddedGeneration, PaddedLoss
from tuneoff.backends.varlen import has_varlen, why_not_varlen
from tuneoff.errors import TuneoffError
from tuneoff.model.examples import Ids
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import GenerateSpec
from tuneoff.store import BackendName, PassedChecks

BackendT = TypeVar("BackendT")

_MICRO_BATCH_TOKENS_ON_CPU = 768
_MICRO_BATCH_TOKENS_ELSEWHERE = 8192
_GROWN_BATCH_ON_CPU = 128
_GROWN_BATCH_ELSEWHERE = 256
# The speed-ups whose absence is reported. The others depend on the method, or make little difference.
_REPORTED = ("varlen", "fused_norms")


@dataclass(frozen=True)
class Choice(Generic[BackendT]):
    """The backend that was chosen, and why it is not a faster one."""

    path: BackendT
    name: BackendName
    fallback: str | None = None
    """Why the fast backend was wanted and not used."""
    forgone: dict[str, str] = field(default_factory=dict)
    """The GPU's speed-ups that the fast backend does without, and why."""


@dataclass(frozen=True)
class Chooser:
    """Picks the fast backend where it matches the reference on the probes, which are short test inputs.

    A check that is among those `passed` is not made again, and one that finds nothing wrong is added to them.
    """

    backend: Literal["auto", "fast", "reference"]
    probes: Sequence[Ids]
    micro_batch_tokens: int | None = None
    compiled: bool = False
    """Whether the layers will be compiled for training, which fuses their norms anyway."""

    def for_loss(self, loaded: LoadedModel, passed: PassedChecks | None = None) -> Choice[BudgetedLoss]:
        budget = self._budget(loaded)
        reference = PaddedLoss(loaded, budget)
        if self.backend == "reference":
            return Choice(reference, "reference")
        plain = PackedLoss(
            loaded, budget, recompute=self.micro_batch_tokens is not None, compiled=self.compiled
        )
        speedups = {
            "varlen": has_varlen(loaded),
            "fused_norms": has_fused_norms(loaded) and not self.compiled,
            "onednn": bool(slow_layers(loaded, compiled=self.compiled)),
            "split_columns": bool(splittable_layers(loaded)) and not self.compiled,
            "short_last_layer": bool(last_mlp(loaded)) and not self.compiled,
        }
        return self._choose(plain, speedups, loss_check(loaded, self.probes), reference, passed)

    def for_joint_loss(self, single: BudgetedLoss) -> JointLoss | str:
        """The same backend for several copies of the trainable weights at once, or why there is none."""
        if not isinstance(single, PackedLoss):
            return "the reference backend is in use"
        if reason := why_not_joint(single):
            return reason
        joint = JointLoss.like(single)
        with probing(single.loaded), nudged(single.loaded):
            return _outcome(partial(joint_mismatch, single, joint, self.probes)) or joint

    def for_generation(
        self,
        loaded: LoadedModel,
        settings: GenerateSpec,
        stop_ids: tuple[int, ...],
        passed: PassedChecks | None = None,
    ) -> Choice[GenerationBackend]:
        reference = PaddedGeneration(loaded, settings.batch_size, stop_ids, settings.options)
        if self.backend == "reference":
            return Choice(reference, "reference")
        if not settings.is_greedy:
            return Choice(reference, "reference", "generate.options asks for more than greedy decoding")
        grown = _GROWN_BATCH_ON_CPU if loaded.device.type == "cpu" else _GROWN_BATCH_ELSEWHERE
        rows = grown if settings.grows_batch else settings.batch_size
        plain = PackedGeneration(loaded, rows, self._budget(loaded), settings.grows_batch, merge=False)
        bases = [layer.get_base_layer() for layer in mergeable_layers(loaded)]
        speedups = {
            "varlen": has_varlen(loaded),
            "fused_norms": has_fused_norms(loaded),
            "prepack": has_room_to_copy(prepackable_layers(loaded), loaded.device),
            "split_columns": bool(splittable_layers(loaded)),
            "short_last_layer": bool(last_mlp(loaded)),
            "merge": has_room_to_copy(bases, loaded.device),
        }
        return self._choose(
            plain, speedups, partial(generation_mismatch, loaded, self.probes), reference, passed
        )

    def _choose(
        self,
        plain: Any,
        speedups: dict[str, bool],
        mismatch: Callable[[Any], str | None],
        reference: BackendT,
        passed: PassedChecks | None,
    ) -> Choice[BackendT]:
        """The fast backend with every possible speed-up that passes the check, or else the reference."""
        loaded = plain.loaded
        # A small budget would put each probe in a pack of its own, where nothing can leak.
        together = dataclasses.replace(plain, micro_batch_tokens=sum(map(len, self.probes)))

        @cache
        def why_not(*names: str) -> str | None:
            if "varlen" in names and (known := why_not_varlen(loaded)):
                return known
            return _outcome(partial(mismatch, _with(together, names)))

        if not (reason := loaded.quirks.no_packing or why_not_packed(loaded.causal_lm)):
            wanted = [name for name, possible in speedups.items() if possible]
            check = " ".join([type(plain).__name__, *wanted])
            if passed is not None and check in passed:
                return Choice(_with(plain, wanted), "fast")
            with probing(loaded), nudged(loaded):
                if not why_not(*wanted):
                    if passed is not None:
                        passed.add(check)
                    return Choice(_with(plain, wanted), "fast")
                if not (reason := why_not()):
                    kept, refused = _one_by_one(wanted, why_not)
                    forgone = {name: why for name, why in refused.items() if name in _REPORTED}
                    return Choice(_with(plain, kept), "fast", forgone=forgone)
        if self.backend == "fast":
            raise TuneoffError(f"The fast backend cannot be used: {reason}. Set backend: auto to fall back.")
        return Choice(reference, "reference", reason)

    def _budget(self, loaded: LoadedModel) -> int:
        default = _MICRO_BATCH_TOKENS_ON_CPU if loaded.device.type == "cpu" else _MICRO_BATCH_TOKENS_ELSEWHERE
        return self.micro_batch_tokens or default


def _outcome(check: Callable[[], str | None]) -> str | None:
    """What a check finds wrong. To raise is one way to fail, unless it is for lack of memory."""
    try:
        return check()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return f"its check raised {describe(error)}"


def _with(backend: Any, speedups: Sequence[str]) -> Any:
    return dataclasses.replace(backend, **dict.fromkeys(speedups, True))


def _one_by_one(wanted: list[str], why_not: Callable[..., str | None]) -> tuple[list[str], dict[str, str]]:
    """The speed-ups that pass together, and why each of the others fails."""
    kept: list[str] = []
    refused = {}
    for name in wanted:
        if reason := why_not(*kept, name):
            refused[name] = reason
        else:
            kept.append(name)
    return kept, refused
