"""Optimizers by name, and their schedules."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from peft.optimizers import create_lorafa_optimizer, create_loraplus_optimizer, create_riemannian_optimizer
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import get_scheduler

from tuneoff.errors import InputError, suggest
from tuneoff.model.masters import NO_MASTERS, Masters
from tuneoff.spec import TrainSettings

_ADAMW_WEIGHT_DECAY = inspect.signature(AdamW).parameters["weight_decay"].default
_SCHEDULERS = {"cosine": "cosine", "linear": "linear", "constant": "constant_with_warmup"}
# The usual 1e-8 is zero in float16, as are most squared gradients, and the update divides by their sum.
_FLOAT16_EPS = 1e-4
_OWN_KIND_OF_EPS = ("Adafactor", "Muon")
_MORE_OPTIONS = {
    "lora+": ["loraplus_lr_ratio", "loraplus_lr_embedding", "loraplus_weight_decay"],
    "riemannian": ["reg"],
}
_TORCH_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    name: kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
}


def _lora_plus(model: Any, lr: float, weight_decay: float = _ADAMW_WEIGHT_DECAY, **options: Any) -> Any:
    # PEFT ignores weight_decay here in favour of its own key. A study's setting must reach every candidate.
    options = {"loraplus_lr_ratio": 16, "loraplus_weight_decay": weight_decay} | options
    return create_loraplus_optimizer(model, AdamW, lr=lr, **options)


def _lora_fa(model: Any, lr: float, weight_decay: float = _ADAMW_WEIGHT_DECAY, **options: Any) -> Any:
    AdamW([torch.zeros(1)], weight_decay=weight_decay, **options)  # Nothing below checks their values.
    optimizer = create_lorafa_optimizer(model, lr=lr, weight_decay=weight_decay)
    for group in optimizer.param_groups:
        group.update(options)  # PEFT's function does not pass betas or eps on.
    return optimizer


def _riemannian(model: Any, lr: float, **options: Any) -> Any:
    return create_riemannian_optimizer(model, AdamW, lr=lr, **options)


_LORA_OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "lora+": _lora_plus,
    "lora-fa": _lora_fa,
    "riemannian": _riemannian,
}


def optimizer_name(given: str) -> str:
    """The usual spelling of an optimizer's name."""
    names = {name.lower(): name for name in [*_TORCH_OPTIMIZERS, *_LORA_OPTIMIZERS]}
    if given.lower() not in names:
        raise InputError(f"train.optimizer: there is no {given!r}. {suggest(given, names.values())}")
    if given.lower() == "sparseadam":
        raise InputError("train.optimizer: SparseAdam needs sparse gradients, and these are dense. Use Adam.")
    if given.lower() == "lbfgs":
        raise InputError("train.optimizer: LBFGS repeats each step's batch, so its steps would not compare.")
    return names[given.lower()]


def make_optimizer(
    model: Any, settings: TrainSettings, lr: float, masters: Masters = NO_MASTERS
) -> Optimizer:
    """Build the optimizer that the settings name. It may freeze weights, as LoRA-FA does half of them."""
    name = optimizer_name(settings.optimizer)
    options: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in settings.optimizer_options.items()
        if value is not None
    }
    known = _option_names(name)
    for key in options:
        if key not in known:
            raise InputError(f"train.optimizer_options: {name} has no option {key!r}. {suggest(key, known)}")
    weights = [masters.of(weight) for weight in model.parameters() if weight.requires_grad]
    if name in _LORA_OPTIMIZERS:
        _require_lora(name, model)
    if "eps" in known and name not in _OWN_KIND_OF_EPS and any(w.dtype == torch.float16 for w in weights):
        options = {"eps": _FLOAT16_EPS} | options
    if "fused" in known and "foreach" not in options and all(map(_can_fuse, weights)):
        options = {"fused": True} | options
    try:
        if name in _LORA_OPTIMIZERS:
            return _on_masters(_LORA_OPTIMIZERS[name](model, lr, **options), masters)
        return _TORCH_OPTIMIZERS[name](weights, lr=lr, **options)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"train.optimizer_options: {name} refuses this set-up: {error}") from error


def _on_masters(optimizer: Optimizer, masters: Masters) -> Optimizer:
    """Point a new optimizer at the master weights. PEFT's take theirs from the model."""
    for group in optimizer.param_groups:
        group["params"] = list(map(masters.of, group["params"]))
    return optimizer


def _option_names(name: str) -> list[str]:
    if name == "lora-fa":
        return ["betas", "eps", "weight_decay"]
    signature = inspect.signature(_TORCH_OPTIMIZERS.get(name, AdamW))
    return [key for key in signature.parameters if key not in ("params", "lr")] + _MORE_OPTIONS.get(name, [])


def _require_lora(name: str, model: Any) -> None:
    parts = {part for path, _ in model.named_parameters() for part in path.split(".") if "lora" in part}
    if "lora_B" not in parts:
        raise InputError(f"train.optimizer: {name} needs a LoRA adapter. Give it only to such a candidate.")
    # It pairs off all of an adapter's weights in their order, so a third one would put it out of step.
    with_bias = any("lora_B" in path and path.endswith("bias") for path, _ in model.named_parameters())
    if name == "lora-fa" and (parts != {"lora_A", "lora_B"} or with_bias):
        raise InputError("train.optimizer: lora-fa needs plain LoRA, with only A and B. Use AdamW here.")


def _can_fuse(weight: torch.Tensor) -> bool:
    plain = type(weight) is torch.nn.Parameter and weight.is_floating_point() and weight.is_contiguous()
    return plain and weight.device.type in ("cpu", "cuda")  # A sharded weight is not plain.


def warmup_steps(settings: TrainSettings, steps: int) -> int:
    return int(settings.warmup * steps + 1e-9 if settings.warmup < 1 else settings.warmup)


def make_schedule(optimizer: Optimizer, settings: TrainSettings, steps: int) -> LRScheduler:
    warmup = warmup_steps(settings, steps)
    return get_scheduler(_SCHEDULERS[settings.schedule], optimizer, warmup, steps)  # type: ignore[no-any-return]
