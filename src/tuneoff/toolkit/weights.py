"""Freezing and casting a model's weights in place."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import nn

from tuneoff.errors import InputError, suggest
from tuneoff.toolkit.dtypes import DTypeLike, parse_dtype

_Model = TypeVar("_Model", bound=nn.Module)

# What PEFT, torch.compile and activation checkpointing insert into the path of a parameter.
_INNER_WRAPPERS = re.compile(
    r"(?<![^.])(base_layer|original_module|modules_to_save\.[^.]+|_orig_mod|_checkpoint_wrapped_module)\."
)


def freeze_layers(model: nn.Module, names: str | Iterable[str]) -> int:
    """Freeze modules or parameters by dotted path, and return how many tensors stopped being trainable.

    Paths are those of the bare model, such as "model.layers.0" or "lm_head.weight", or of the wrapped one.
    If any path names nothing, nothing is frozen.
    """
    paths = _parameters_by_path(model)
    chosen: set[nn.Parameter] = set()
    for name in [names] if isinstance(names, str) else names:
        if name not in paths:
            raise InputError(f"The model has no weights at {name!r}. {suggest(str(name), paths)}")
        chosen.update(parameter for parameter in paths[name] if parameter.requires_grad)
    for parameter in chosen:
        parameter.requires_grad_(False)
        parameter.grad = None  # An optimizer goes on applying a gradient that is left behind.
    return len(chosen)


def cast_model(model: _Model, dtype: DTypeLike) -> _Model:
    """Cast the floating-point weights and return the model.

    Unlike `model.to(dtype)`, it leaves alone the tables that a model computes for itself, such as rotary
    frequencies, which would lose the precision that positions need. Quantized weights stay as they are.
    """
    dtype = parse_dtype(dtype)
    if not dtype.is_floating_point:
        raise InputError(f"A model cannot be cast to {dtype}. To quantize it, load it with bitsandbytes.")
    for parameter in model.parameters():
        if parameter.is_floating_point() and getattr(parameter, "quant_state", None) is None:
            parameter.data = parameter.data.to(dtype)
            if parameter.grad is not None:
                parameter.grad = parameter.grad.to(dtype)
    stored = model.state_dict().keys()
    for path, buffer in list(model.named_buffers(remove_duplicate=False)):
        owner, _, name = path.rpartition(".")
        if buffer.is_floating_point() and path in stored and "inv_freq" not in name:
            setattr(model.get_submodule(owner), name, buffer.to(dtype))
    config: Any = getattr(model, "config", None)
    if hasattr(config, "dtype"):
        config.dtype = dtype
    return model


def _parameters_by_path(model: nn.Module) -> dict[str, list[nn.Parameter]]:
    """Every path, wrapped or bare, with the parameters at and below it."""
    paths: dict[str, list[nn.Parameter]] = {}
    prefix = _wrapper_prefix(model)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        for spelling in (_INNER_WRAPPERS.sub("", name.removeprefix(prefix)), name):
            parts = spelling.split(".")
            for depth in range(1, len(parts) + 1):
                paths.setdefault(".".join(parts[:depth]), []).append(parameter)
    return paths


def _wrapper_prefix(model: Any) -> str:
    """The path from the outermost wrapper to the model itself."""
    children = dict(model.named_children())
    if len(children) == 1 and (name := next(iter(children))) in ("module", "_orig_mod"):
        return f"{name}.{_wrapper_prefix(children[name])}"
    if hasattr(model, "get_base_model"):
        bare = model.get_base_model()
        return next((f"{path}." for path, module in model.named_modules() if path and module is bare), "")
    return ""
