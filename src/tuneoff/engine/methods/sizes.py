"""Options that were sized for another model, which PEFT accepts without a word."""

from collections.abc import Iterator
from typing import Any

from tuneoff.engine.methods.presets import Fit
from tuneoff.spec import Method


def misfits(method: Method, skeleton: Any) -> list[str]:
    """One sentence for each option that does not fit the model, with its cure."""
    config = skeleton.config.get_text_config()
    return [
        *_wrong_dimensions(method, config),
        *_missing_tokens(method, skeleton),
        *_osf_ranks(method, skeleton),
    ]


def _wrong_dimensions(method: Method, config: Any) -> Iterator[str]:
    heads = getattr(config, "num_attention_heads", None)
    key_heads = getattr(config, "num_key_value_heads", heads)
    head_width = getattr(config, "head_dim", None) or (heads and config.hidden_size // heads)
    # Prefix tuning's own saved configurations hold the sizes of the keys and values.
    in_cache = method.peft_type in ("PREFIX_TUNING", "CARTRIDGE") and heads
    fitting = {
        "num_layers": [config.num_hidden_layers],
        "token_dim": [config.hidden_size, *([key_heads * head_width] if in_cache else [])],
        "num_attention_heads": [heads, key_heads],
    }
    for option, sizes in fitting.items():
        given = method.options.get(option)
        if "num_virtual_tokens" in method.options and given is not None and given not in sizes:
            yield f"{option} is {given}, but this model has {sizes[0]}. Leave it out and it is filled in."


def _missing_tokens(method: Method, skeleton: Any) -> Iterator[str]:
    vocabulary = skeleton.get_input_embeddings().weight.shape[0]
    for option in ("token_indices", "trainable_token_indices"):
        given = method.options.get(option)
        if isinstance(given, list) and any(isinstance(index, int) and index >= vocabulary for index in given):
            yield f"{option} names tokens that this model lacks. Its ids end at {vocabulary - 1}."


def _osf_ranks(method: Method, skeleton: Any) -> Iterator[str]:
    """OSF's rank is the part of a layer that it freezes, so too high a rank leaves nothing to train."""
    if method.peft_type != "OSF":
        return
    pattern = method.options.get("rank_pattern")
    for name, shape in Fit(skeleton, 0, {}).shapes.items():
        for key, rank in pattern.items() if isinstance(pattern, dict) else ():
            if name.endswith(key) and isinstance(rank, int) and rank >= min(shape):
                yield (
                    f"rank_pattern freezes {rank} directions of {key}, which has only {min(shape)}, "
                    "so nothing of it would train. Lower the ranks."
                )
                return
