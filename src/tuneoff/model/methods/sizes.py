"""Find options that were sized for another model. PEFT accepts some silently, and suggests no fix."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from peft import PEFT_TYPE_TO_TUNER_MAPPING
from peft.tuners.tuners_utils import check_target_module_exists

from tuneoff.model.methods.configure import make_config
from tuneoff.model.methods.presets import linear_shapes
from tuneoff.model.methods.quirks import PREFIX_METHODS
from tuneoff.spec import Method


@dataclass(frozen=True)
class _Limit:
    """What an adapted layer's input and output width demand of one option."""

    option: str
    bound: Callable[[int, int], int]
    divides: bool = False
    """Whether the option must divide the bound, and not just stay within it."""
    applies: Callable[[Any], object] = lambda _: True


def _starts_from_svd(config: Any) -> bool:
    return str(config.init_lora_weights).startswith(("pissa", "olora", "mica"))


_FREQUENCIES = _Limit("n_frequency", lambda inputs, outputs: inputs * outputs)
_LIMITS = {
    "C3A": [_Limit("block_size", math.gcd, divides=True)],
    "FOURIERFT": [_FREQUENCIES],
    "LORA": [
        _Limit("r", lambda *widths: min(widths) - 1, applies=lambda config: config.kasa_config),
        _Limit("r", min, applies=_starts_from_svd),
    ],
    "MISS": [
        _Limit("r", math.gcd, divides=True, applies=lambda config: config.init_weights == "bat"),
        _Limit("mini_r", lambda _, outputs: outputs, True, lambda config: config.init_weights == "mini"),
    ],
    "PSOFT": [_Limit("r", min)],
    "ROAD": [_Limit("group_size", lambda _, outputs: outputs, divides=True)],
    "SHIRA": [_Limit("r", lambda inputs, outputs: inputs * outputs // (inputs + outputs))],
    "VBLORA": [_Limit("vector_length", math.gcd, divides=True)],
    "WAVEFT": [_FREQUENCIES],
}


def misfits(method: Method, skeleton: Any) -> list[str]:
    """One sentence for each option that does not fit the model, with how to fix it."""
    if method.peft_type is None:
        return []
    config, model_config = make_config(method, skeleton.name_or_path), skeleton.config.get_text_config()
    if config.is_prompt_learning:
        return [*_wrong_dimensions(config, model_config), *_no_room(config, model_config)]
    shapes = _adapted_shapes(config, skeleton)
    return [
        *_beyond_limits(config, shapes),
        *_too_deep(config, model_config),
        *_missing_tokens(config, skeleton),
        *_osf_ranks(config, shapes),
    ]


def _adapted_shapes(config: Any, skeleton: Any) -> dict[str, tuple[int, int]]:
    if config.peft_type not in (*_LIMITS, "OSF"):
        return {}
    shapes = linear_shapes(skeleton)
    if config.target_modules == "all-linear":
        config.target_modules = set(shapes)
    if config.target_modules is None:
        usual = PEFT_TYPE_TO_TUNER_MAPPING[config.peft_type].target_module_mapping
        config.target_modules = usual.get(skeleton.config.model_type, ())
    return {name: shape for name, shape in shapes.items() if check_target_module_exists(config, name)}


def _beyond_limits(config: Any, shapes: dict[str, tuple[int, int]]) -> Iterator[str]:
    # With a size for each layer, the general one may apply to none. PEFT is then left to judge.
    patterns = ("rank_pattern", "block_size_pattern", "n_frequency_pattern")
    if not shapes or any(getattr(config, pattern, None) for pattern in patterns):
        return
    for limit in _LIMITS.get(config.peft_type, ()):
        given = getattr(config, limit.option)
        if not limit.applies(config) or not isinstance(given, int) or given < 1:
            continue
        bounds = [limit.bound(*shape) for shape in shapes.values()]
        if limit.divides and math.gcd(*bounds) % given:
            yield (
                f"{limit.option} is {given}, which does not divide the widths of the adapted layers. "
                f"Set it to {math.gcd(*bounds)} or a divisor of that."
            )
        elif given > (most := min(bounds)):
            yield f"{limit.option} is {given}, too much for the adapted layers. Set it to {most} or less."


def _wrong_dimensions(config: Any, model: Any) -> Iterator[str]:
    layers = list(model.per_layer_config)  # Gemma 4's differ in their heads.
    heads = [getattr(layer, "num_attention_heads", None) for layer in layers]
    keys = [_key_shape(layer) for layer in layers if getattr(layer, "num_attention_heads", None)]
    # Prefix tuning's own saved configurations hold the sizes of the keys and values.
    in_cache = config.peft_type in PREFIX_METHODS
    fitting = {
        "num_layers": [model.num_hidden_layers],
        "token_dim": [model.hidden_size, *(count * width for count, width in keys if in_cache)],
        "num_attention_heads": [*heads, *(count for count, _ in keys)],
    }
    for option, sizes in fitting.items():
        given = getattr(config, option)
        if given is not None and sizes[0] and given not in sizes:
            yield f"{option} is {given}, but this model has {sizes[0]}. Set it to null and it is filled in."


def _key_shape(layer: Any) -> tuple[int, int]:
    """How many heads a layer's keys have, and how wide each is."""
    heads = layer.num_attention_heads
    key_heads = getattr(layer, "num_key_value_heads", None) or heads
    return key_heads, getattr(layer, "head_dim", None) or layer.hidden_size // heads


def _no_room(config: Any, model: Any) -> Iterator[str]:
    given, context = config.num_virtual_tokens, getattr(model, "max_position_embeddings", None)
    if not isinstance(given, int) or given < 1:
        yield f"num_virtual_tokens is {given}. Set it to a count, such as 20."
    elif context and given > context - 2:
        yield f"num_virtual_tokens is {given}, which fills this model's {context} positions. Lower it."


def _too_deep(config: Any, model: Any) -> Iterator[str]:
    given = getattr(config, "adapter_layers", None)
    if isinstance(given, int) and given > (layers := model.num_hidden_layers):
        yield f"adapter_layers is {given}, but this model has {layers} layers. Set it to {layers} or less."


def _missing_tokens(config: Any, skeleton: Any) -> Iterator[str]:
    vocabulary = skeleton.get_input_embeddings().weight.shape[0]
    for option in ("token_indices", "trainable_token_indices"):
        given = getattr(config, option, None)
        if isinstance(given, list) and any(isinstance(index, int) and index >= vocabulary for index in given):
            yield f"{option} names tokens that this model lacks. Set it to ids below {vocabulary}."


def _osf_ranks(config: Any, shapes: dict[str, tuple[int, int]]) -> Iterator[str]:
    """Say so if OSF's rank, which is the part of a layer that it freezes, leaves nothing to train."""
    if config.peft_type != "OSF":
        return
    patterns = config.rank_pattern if isinstance(config.rank_pattern, dict) else {}
    for name, shape in shapes.items():
        own = (("rank_pattern", rank) for pattern, rank in patterns.items() if re.search(pattern, name))
        option, rank = next(own, ("effective_rank", config.effective_rank))
        if isinstance(rank, int) and rank >= min(shape):
            yield (
                f"{option} freezes {rank} directions of {name}, which has only {min(shape)}, so nothing "
                "of it would train. Set it to a lower rank, or to a share such as 0.9."
            )
            return
