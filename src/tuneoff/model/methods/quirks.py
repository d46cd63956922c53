"""What each PEFT method needs beyond the usual, so that the training loop need not know the method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft import AdaLoraConfig
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutput

from tuneoff.errors import InputError
from tuneoff.model.patching import returning

PREFIX_METHODS = ("PREFIX_TUNING", "CARTRIDGE")
"""The methods whose virtual tokens are keys and values in the cache, and not input embeddings."""
_OWN_NOISE_OPTIONS = ("monteclora_config", "generator_seed")


@dataclass(frozen=True)
class Quirks:
    no_packing: str | None = None
    """Why the fast backend cannot run this method, where that is known without trying."""
    virtual_tokens: int = 0
    """Positions that the method puts before every example. Left padding would come between them."""
    rows_interact: bool = False
    """An output depends on the other rows and on later tokens, so rows are evaluated one at a time,
    and the loss does not compare with other methods'."""
    own_noise: bool = False
    """It draws noise from a source of its own, so a layer that runs again computes something else."""
    needs_range: bool = False
    """Its adapter's inner values are too large for float16, so autocast must not put them in that type."""
    own_penalty: Callable[[], Tensor] | None = None
    """A term that the model adds to its own loss, and that the fast backend must add too."""
    extra_penalty: Callable[[], Tensor] | None = None
    """A term that the method leaves to the training loop."""
    after_update: Callable[[int], None] | None = None
    """Called with the step number after the optimizer's step, while the gradients are still there."""
    final_shape_step: int = 0
    """The step at which a method that prunes itself is done. Earlier weights are not what it would save."""


def quirks_of(model: Any) -> Quirks:
    config = getattr(model, "active_peft_config", None)
    if config is None:
        return Quirks()
    if config.is_prompt_learning:
        reason = "the method puts virtual tokens before each example"
        return Quirks(no_packing=reason, virtual_tokens=config.num_virtual_tokens)
    if config.peft_type == "LILY":
        return Quirks(no_packing="the method mixes all tokens of a batch", rows_interact=True)
    if config.peft_type == "SHADOW":
        return Quirks(no_packing="the method runs a second network, with its own attention and loss")
    if getattr(config, "alora_invocation_tokens", None):
        return Quirks(no_packing="the adapter switches on part-way through each example")
    tuner = model.base_model
    if config.peft_type == "ADALORA":
        return Quirks(
            own_penalty=partial(_adalora_penalty, tuner),
            after_update=partial(_allocate_ranks, tuner, config),
            final_shape_step=config.total_step - config.tfinal,
        )
    return Quirks(
        own_noise=any(getattr(config, key, None) is not None for key in _OWN_NOISE_OPTIONS),
        needs_range=config.peft_type == "DELORA",  # It divides by the norm of B, which starts at zero.
        extra_penalty=_lora_variant_penalty(tuner, config),
        after_update=tuner.update_and_allocate if getattr(config, "use_asa", False) else None,
    )


def require_trainable(model: Any) -> None:
    """Refuse a set of trainable weights that is empty, or that the method cannot work with."""
    weights = dict(model.named_parameters())
    if not any(weight.requires_grad and weight.numel() for weight in weights.values()):
        raise InputError("nothing is left to train. Check the method's options and train.freeze.")
    frozen = any("lora_" in name and not weight.requires_grad for name, weight in weights.items())
    if frozen and getattr(model, "peft_type", None) == "ADALORA":
        raise InputError(
            "train.freeze: AdaLoRA ranks all its weights by their gradients, so none can be frozen. "
            "Choose its layers with options.layers_to_transform or options.target_modules."
        )


def _allocate_ranks(tuner: Any, config: Any, step: int) -> None:
    """Update AdaLoRA's ranks after a step, and make the final allocation if it is overdue.

    PEFT makes that at exactly one step, from the steps before. A run of one step has none before, and
    loss scaling may skip that very step.
    """
    allocator, settling_step = tuner.rankallocator, config.total_step - config.tfinal
    settled = config.rank_pattern and not allocator.ipt
    if step >= settling_step and not settled:
        if not allocator.ipt:
            allocator.update_ipt(tuner.model)
        step = settling_step
    tuner.update_and_allocate(step)


def _adalora_penalty(tuner: Any) -> Tensor:
    """AdaLoRA's orthogonality penalty. PEFT only adds it to the model's loss, so let that loss be zero."""
    zero = torch.zeros((), device=next(tuner.parameters()).device)
    with returning(tuner.model, CausalLMOutput(loss=zero)):
        return tuner().loss  # type: ignore[no-any-return]


def _lora_variant_penalty(tuner: Any, config: Any) -> Callable[[], Tensor] | None:
    if getattr(config, "kasa_config", None):
        return tuner._get_kasa_loss  # type: ignore[no-any-return]
    if getattr(config, "monteclora_config", None):
        return partial(_monteclora_penalty, tuner)
    return None


def _monteclora_penalty(tuner: Any) -> Tensor:
    """MonteCLoRA's penalty, on a new sample: the backward pass has freed the graph of the last one."""
    for layer in tuner.modules():
        for sampler in getattr(layer, "lora_monteclora_sampler", {}).values():
            sampler()
    return tuner._get_monteclora_loss()  # type: ignore[no-any-return]


NEEDS_OTHER_INPUTS = {
    "CPT": "it needs a mask that marks the parts of every example",
    "MULTITASK_PROMPT_TUNING": "it needs a task id for every example",
    "POLY": "it needs a task id for every example",
    "XLORA": "it mixes adapters that are already trained",
}

# Without their pass over data, these fail, or quietly start as plain LoRA does.
_CALIBRATED_INITS = ("eva", "corda", "astra", "lora_ga")


def refused_option(peft_type: str, options: dict[str, Any]) -> str | None:
    """Why one of the options cannot work, where PEFT would say nothing or fail part-way through a run."""
    start = options.get("init_lora_weights")
    if isinstance(start, str) and start.startswith(_CALIBRATED_INITS):
        return (
            f"init_lora_weights: {start} needs a calibration pass before training, which tuneoff does not "
            "make. Choose an initialisation that needs only the weights, such as pissa or olora."
        )
    if options.get("arrow_config"):
        return "arrow_config routes between adapters that are already trained. Leave it out."
    if peft_type == "ADALORA":
        first, last = (options.get(key, getattr(AdaLoraConfig, key)) for key in ("init_r", "target_r"))
        if isinstance(first, int) and isinstance(last, int) and first <= last:
            return (
                f"init_r is {first}, which leaves AdaLoRA nothing to prune. Set it above target_r ({last})."
            )
    return None


def needs_plain_weights(peft_type: str | None, options: dict[str, Any], dtype: str) -> bool:
    """Whether this method is known not to adapt weights of this quantized type."""
    from_singular_vectors = str(options.get("init_lora_weights")).startswith("pissa")
    return from_singular_vectors or (dtype == "int4" and peft_type in ("LOHA", "LOKR"))


def fit_schedule(peft_type: str, options: dict[str, Any], steps: int) -> dict[str, Any]:
    """Stretch a method's own schedule over this run's steps."""
    if options.get("use_asa"):
        # AdaMSS names no total. Its defaults prune until step 1,000, and not at all in a short run.
        interval = max(steps // 20, 1)
        return {"init_warmup": interval, "final_warmup": 10 * interval, "mask_interval": interval} | options
    written_for = options.get("total_step") or steps
    if peft_type != "ADALORA" or not isinstance(written_for, int):
        return options
    counts = ("tinit", "tfinal", "deltaT")
    scaled = {key: options[key] * steps // written_for for key in counts if isinstance(options.get(key), int)}
    if "deltaT" in scaled:
        scaled["deltaT"] = max(scaled["deltaT"], 1)
    return options | scaled | {"total_step": steps}
