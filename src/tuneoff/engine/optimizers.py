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
from tuneoff.spec import TrainSettings

_ADAMW_WEIGHT_DECAY = inspect.signature(AdamW).parameters["weight_decay"].default
_SCHEDULERS = {"cosine": "cosine", "linear": "linear", "constant": "constant_with_warmup"}
_TORCH_OPTIMIZERS = {
    name: kind
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and issubclass(kind, Optimizer) and kind is not Optimizer
}


def _lora_plus(model: Any, lr: float, weight_decay: float = _ADAMW_WEIGHT_DECAY, **options: Any) -> Any:
    # PEFT ignores weight_decay here in favour of its own key. A study's setting must reach every candidate.
    options = {"loraplus_lr_ratio": 16, "loraplus_weight_decay": weight_decay} | options
    return create_loraplus_optimizer(model, AdamW, lr=lr, **options)


def _lora_fa(model: Any, lr: float, weight_decay: float = _ADAMW_WEIGHT_DECAY) -> Any:
    return create_lorafa_optimizer(model, lr=lr, weight_decay=weight_decay)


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


def make_optimizer(model: Any, settings: TrainSettings, lr: float) -> Optimizer:
    """Count trainable parameters only after this: LoRA-FA freezes half of them."""
    name = optimizer_name(settings.optimizer)
    options = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in settings.optimizer_options.items()
        if value is not None
    }
    try:
        if name not in _LORA_OPTIMIZERS:
            return _torch_optimizer(name, model, lr, options)
        if not any("lora_B" in weight for weight, _ in model.named_parameters()):
            raise ValueError("it needs a LoRA adapter")
        return _LORA_OPTIMIZERS[name](model, lr, **options)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"train.optimizer_options: {name} refuses this set-up: {error}") from error


def _torch_optimizer(name: str, model: Any, lr: float, options: dict[str, Any]) -> Optimizer:
    kind = _TORCH_OPTIMIZERS[name]
    known = [key for key in inspect.signature(kind).parameters if key not in ("params", "lr")]
    for key in options:
        if key not in known:
            raise ValueError(f"it has no option {key!r}. {suggest(key, known)}")
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if "fused" in known and "foreach" not in options and all(map(_can_fuse, weights)):
        options = {"fused": True} | options
    return kind(weights, lr=lr, **options)  # type: ignore[call-arg]


def _can_fuse(weight: torch.Tensor) -> bool:
    return weight.device.type in ("cpu", "cuda") and weight.is_floating_point() and weight.is_contiguous()


def warmup_steps(settings: TrainSettings, steps: int) -> int:
    return int(settings.warmup * steps + 1e-9 if settings.warmup < 1 else settings.warmup)


def make_schedule(optimizer: Optimizer, settings: TrainSettings, steps: int) -> LRScheduler:
    warmup = warmup_steps(settings, steps)
    return get_scheduler(_SCHEDULERS[settings.schedule], optimizer, warmup, steps)  # type: ignore[no-any-return]
