"""What in a model's architecture rules out a method, where PEFT would accept it and the run then fail."""

from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from tuneoff.model.methods.configure import make_config
from tuneoff.model.methods.presets import linear_shapes
from tuneoff.model.methods.quirks import PREFIX_METHODS
from tuneoff.spec import Method

_PLAIN_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
# These models compute with a layer's weight itself, and would take packed 4-bit or 8-bit codes for it.
_READ_DIRECTLY = {"gemma3n_text": "prediction_coefs", "mamba": "dt_proj"}


def why_not_method(method: Method, skeleton: Any) -> str | None:
    """Why this method's virtual tokens or prefix cannot go into this model, and what to do."""
    if method.peft_type is None or not make_config(method, skeleton.name_or_path).is_prompt_learning:
        return None
    if any("rope_deltas" in vars(module) for module in skeleton.modules()):
        reason = "keeps position offsets from one call to the next, which virtual tokens would upset"
    elif method.peft_type in PREFIX_METHODS:
        reason = _why_no_prefix(skeleton)
    elif hasattr(skeleton.get_decoder(), "embed_tokens_per_layer"):
        reason = "looks up each token's id again in every layer, and a virtual token has no id"
    else:
        reason = ""
    return f"{type(skeleton).__name__} {reason}. Choose another method, such as lora." if reason else None


def _why_no_prefix(skeleton: Any) -> str:
    config = skeleton.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ()) - _PLAIN_ATTENTION
    if kinds or not getattr(config, "num_attention_heads", None):
        return f"has {min(kinds, default='recurrent')} layers, which take no prefix of keys and values"
    grouped_falcon = config.model_type == "falcon" and (config.multi_query or config.new_decoder_architecture)
    if getattr(config, "kv_lora_rank", None) or grouped_falcon:
        return "caches its keys and values in another shape than PEFT gives a prefix"
    return ""


def why_not_quantized(skeleton: Any) -> str | None:
    """Why bitsandbytes cannot quantize this model."""
    name = type(skeleton).__name__
    if layer := _READ_DIRECTLY.get(skeleton.config.get_text_config().model_type):
        return f"{name} reads the weights of {layer} directly"
    kinds = {type(skeleton.get_submodule(path)) for path in linear_shapes(skeleton)}
    if kinds.isdisjoint({nn.Linear, Conv1D}):
        return f"{name} has linear layers of its own kind, which bitsandbytes would leave as they are"
    return None
