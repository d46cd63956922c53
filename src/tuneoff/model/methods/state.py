"""What methods learn outside their parameters and buffers, and a resumed run needs back."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from torch import nn

_ATTRIBUTES = (
    # AdaLoRA
    "rankallocator.ipt",
    "rankallocator.exp_avg_ipt",
    "rankallocator.exp_avg_unc",
    "rankallocator.peft_config.rank_pattern",
    # AdaMSS
    "exp_avg_ipt_A",
    "exp_avg_ipt_B",
    "exp_avg_unc_A",
    "exp_avg_unc_B",
    # VeLoRA
    "lora_velora_initialized",
    # MonteCLoRA
    "sampler.buffer",
    "sampler.index",
)


def method_state(model: nn.Module) -> dict[str, Any]:
    return {key: getattr(owner, name) for key, owner, name in _places(model)}


def load_method_state(model: nn.Module, state: dict[str, Any]) -> None:
    for key, owner, name in _places(model):
        setattr(owner, name, state[key])


def _places(model: nn.Module) -> Iterator[tuple[str, Any, str]]:
    for module_name, module in model.named_modules():
        for attribute in _ATTRIBUTES:
            *way, name = attribute.split(".")
            # Not `hasattr`: PEFT's wrappers answer for the modules inside them.
            if attribute.partition(".")[0] in vars(module) and hasattr(
                owner := reduce(getattr, way, module), name
            ):
                yield f"{module_name}.{attribute}", owner, name
