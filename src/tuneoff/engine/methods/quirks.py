"""What each PEFT method needs beyond the usual. No other module asks which method it has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutput

from tuneoff.engine.standin import returning


@dataclass(frozen=True)
class Quirks:
    no_packing: str | None = None
    """Why the fast paths cannot serve this method, where that is known without trying."""
    virtual_tokens: int = 0
    """Positions that the method puts before every example. Left padding would come between them."""
    rows_interact: bool = False
    """An output depends on the other rows and on later tokens, so rows are evaluated one at a time,
    and the loss does not compare with other methods'."""
    own_penalty: Callable[[], Tensor] | None = None
    """A term that the model adds to its own loss, which a path that computes the loss itself must add."""
    extra_penalty: Callable[[], Tensor] | None = None
    """A term that the method leaves to the training loop."""
    after_update: Callable[[int], None] | None = None
    """Called with the step number after the optimizer's step, while the gradients are still there."""


def quirks_of(model: Any) -> Quirks:
    config = getattr(model, "active_peft_config", None)
    if config is None:
        return Quirks()
    if config.is_prompt_learning:
        reason = "the method puts virtual tokens before each example"
        return Quirks(no_packing=reason, virtual_tokens=config.num_virtual_tokens)
    if config.peft_type == "LILY":
        return Quirks(no_packing="the method mixes all tokens of a batch", rows_interact=True)
    if getattr(config, "alora_invocation_tokens", None):
        return Quirks(no_packing="the adapter switches on part-way through each example")
    tuner = model.base_model
    return Quirks(
        own_penalty=(lambda: _adalora_penalty(tuner)) if config.peft_type == "ADALORA" else None,
        extra_penalty=_lora_variant_penalty(tuner, config),
        after_update=getattr(tuner, "update_and_allocate", None) if _allocates(config) else None,
    )


def _allocates(config: Any) -> bool:
    return config.peft_type == "ADALORA" or bool(getattr(config, "use_asa", False))


def _adalora_penalty(tuner: Any) -> Tensor:
    """PEFT offers the penalty only as an addition to the model's loss, so let that loss be zero."""
    zero = torch.zeros((), device=next(tuner.parameters()).device)
    with returning(tuner.model, CausalLMOutput(loss=zero)):
        return tuner().loss  # type: ignore[no-any-return]


def _lora_variant_penalty(tuner: Any, config: Any) -> Callable[[], Tensor] | None:
    if getattr(config, "kasa_config", None):
        return tuner._get_kasa_loss  # type: ignore[no-any-return]
    if getattr(config, "monteclora_config", None):
        return tuner._get_monteclora_loss  # type: ignore[no-any-return]
    return None


NEEDS_OTHER_INPUTS = {
    "CPT": "it needs a mask that marks the parts of every example",
    "MULTITASK_PROMPT_TUNING": "it needs a task id for every example",
    "POLY": "it needs a task id for every example",
    "XLORA": "it mixes adapters that are already trained",
}

# Options that count steps, beside the option that says how long a run they were written for.
_SCHEDULES = {"ADALORA": ("total_step", ("tinit", "tfinal", "deltaT"))}


def fit_schedule(peft_type: str, options: dict[str, Any], steps: int) -> dict[str, Any]:
    """Stretch a method's own schedule over this run's steps."""
    if peft_type not in _SCHEDULES:
        return options
    total, counts = _SCHEDULES[peft_type]
    written_for = options.get(total) or steps
    if not isinstance(written_for, int):
        return options
    scaled = {key: options[key] * steps // written_for for key in counts if isinstance(options.get(key), int)}
    if "deltaT" in scaled:
        scaled["deltaT"] = max(scaled["deltaT"], 1)
    return options | scaled | {total: steps}
