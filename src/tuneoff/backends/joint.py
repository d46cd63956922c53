"""The fast backend for several copies of the trainable weights at once, which share the frozen ones.

`vmap` turns a frozen layer's products for all copies into one, so no method needs code of its own.
"""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from tuneoff.backends.fast_loss import PackedLoss, Targets
from tuneoff.backends.packing import Pack
from tuneoff.model.examples import Tokens
from tuneoff.model.methods.quirks import Quirks
from tuneoff.model.methods.state import method_state

Weights = dict[str, Tensor]


def why_not_joint(single: PackedLoss) -> str | None:
    """What rules it out without trying. The check could not see these, or they would save nothing."""
    loaded = single.loaded
    if loaded.model is loaded.causal_lm:
        return "the copies would share no weights"
    if loaded.quirks != Quirks() or method_state(loaded.model):
        return "the method has a penalty or a state of its own"
    if loaded.compute_dtype == torch.float16:
        return "each copy would need its own loss scale"
    if single.compiled or any(layer.gradient_checkpointing for layer in loaded.layers):
        return "the layers are compiled or checkpointed"
    return None


@dataclass(frozen=True)
class JointLoss(PackedLoss):
    """Its states, logits and losses have a first dimension more, for the copies."""

    stacked: Weights = field(default_factory=dict)
    logits_of_each: int = 0

    @classmethod
    def like(cls, single: PackedLoss) -> Self:
        # The variable-length kernel has no rule for vmap, and a recomputed layer would run outside it.
        # Split columns would get a weight for each copy, and the copies' rows are enough without them.
        return cls(
            single.loaded,
            single.micro_batch_tokens,
            onednn=single.onednn,
            short_last_layer=single.short_last_layer,
        )

    def backward_each(self, copies: Sequence[Weights], examples: Sequence[Tokens]) -> tuple[Tensor, int]:
        """Give each copy its gradients. Returns their losses, and the tokens that were computed for each."""
        stacked = {
            name: torch.stack([copy[name].detach() for copy in copies]).to(weight.dtype).requires_grad_()
            for name, weight in self.loaded.trainable.items()
        }
        share, logits = max(self.micro_batch_tokens // len(copies), 1), super().logits_at_once // len(copies)
        joint = dataclasses.replace(self, micro_batch_tokens=share, stacked=stacked, logits_of_each=logits)
        found = joint.backward(examples, lambda loss: loss)
        for name, weights in stacked.items():
            if weights.grad is not None:
                for copy, gradient in zip(copies, weights.grad, strict=True):
                    copy[name].grad = gradient.to(copy[name].dtype)
        return found

    @property
    def logits_at_once(self) -> int:
        return self.logits_of_each

    def _hidden_states(self, pack: Pack, targets: Targets) -> tuple[Any, Tensor]:
        outputs, alone = [], super()._hidden_states

        def states() -> Tensor:
            output, hidden_ND = alone(pack, targets)
            outputs.append(output)
            return hidden_ND

        hidden_CND = self._for_each_copy(states)
        return outputs[0], hidden_CND

    def _logits(self, output: Any, tokens_N: Tensor, hidden_CND: Tensor) -> Tensor:
        return self._for_each_copy(partial(super()._logits, output, tokens_N), hidden_CND)

    def _for_each_copy(self, work: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Do the work with each copy in the model's place. Dropout drops the same in all of them."""
        caller = _Caller(self.loaded.model, work)
        stacked = {f"model.{name}": weights for name, weights in self.stacked.items()}
        with warnings.catch_warnings():
            # vmap loops over the copies for an operation that it has no rule for, which is all that we ask.
            warnings.filterwarnings("ignore", "There is a performance drop")
            return torch.vmap(partial(torch.func.functional_call, caller), randomness="same")(stacked, inputs)  # type: ignore[no-any-return]


class _Caller(nn.Module):
    """`functional_call` swaps a module's weights only for the length of that module's own `forward`."""

    def __init__(self, model: nn.Module, work: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.forward = model, work
