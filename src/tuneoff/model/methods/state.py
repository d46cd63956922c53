"""Save and restore what methods learn outside their parameters and buffers."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import peft
from torch import nn

from tuneoff.errors import TuneoffError

# By PEFT type, or by the option that switches a variant on. They are no part of PEFT's public interface.
_ATTRIBUTES = {
    "ADALORA": (
        "rankallocator.ipt",
        "rankallocator.exp_avg_ipt",
        "rankallocator.exp_avg_unc",
        "rankallocator.peft_config.rank_pattern",
    ),
    "ADAMSS": ("exp_avg_ipt_A", "exp_avg_ipt_B", "exp_avg_unc_A", "exp_avg_unc_B"),
    "velora_config": ("lora_velora_initialized",),
    "monteclora_config": ("sampler.buffer", "sampler.index"),
}


def method_state(model: nn.Module) -> dict[str, Any]:
    return {key: getattr(owner, name) for key, owner, name in _locations(model)}


def load_method_state(model: nn.Module, state: dict[str, Any]) -> None:
    for key, owner, name in _locations(model):
        setattr(owner, name, state[key])


def _locations(model: nn.Module) -> Iterator[tuple[str, Any, str]]:
    """The key, owner and name of each attribute that this model's method must have."""
    config = getattr(model, "active_peft_config", None)
    for method, attributes in _ATTRIBUTES.items():
        if not config or (config.peft_type != method and not getattr(config, method, None)):
            continue
        for attribute in attributes:
            if not (found := list(_find(model, attribute))):
                raise TuneoffError(
                    f"PEFT {peft.__version__} has no {attribute}, without which a run of {method} cannot "
                    "resume. Install the version of PEFT that tuneoff's constraints.txt names."
                )
            yield from found


def _find(model: Any, attribute: str) -> Iterator[tuple[str, Any, str]]:
    *parents, name = attribute.split(".")
    for module_name, module in model.named_modules():
        # Not `hasattr`: PEFT's wrappers answer for the modules inside them.
        if attribute.partition(".")[0] in vars(module):
            owner = reduce(lambda parent, part: getattr(parent, part, None), parents, module)
            if hasattr(owner, name):
                yield f"{module_name}.{attribute}", owner, name
