"""Validate a candidate before any weights load."""

import contextlib
import copy
import io
import re
import warnings

import torch
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel

from tuneoff.errors import InputError, suggest
from tuneoff.model.faults import needs_weights
from tuneoff.model.loading import load_config, load_tokenizer
from tuneoff.model.methods.architectures import why_not_method, why_not_quantized
from tuneoff.model.methods.quirks import PREFIX_METHODS, needs_plain_weights
from tuneoff.model.methods.sizes import misfits
from tuneoff.model.prequantized import validate_prequantized
from tuneoff.model.setup import make_trainable
from tuneoff.model.sharding import validate_sharding
from tuneoff.spec import GenerateSettings, Options, TrainSpec
from tuneoff.toolkit import ParameterCount, count_parameters

_NEEDS_THE_MODEL = re.compile(r"_ids?$|suppress|bias|cache|compile|assistant|healing")
_OUR_GENERATION_KEYS = {
    "max_new_tokens": "Set generate.max_new_tokens.",
    "max_length": "Set generate.max_length.",
    "stop_strings": "Set generate.stop.",
    "eos_token_id": "The data decides the stop tokens; add others with generate.stop.",
    "pad_token_id": "Leave it out.",
    "num_return_sequences": "Each example gets one output.",
    "return_dict_in_generate": "Leave it out.",
}


def validate_generation(settings: GenerateSettings) -> None:
    known = [key for key in GenerationConfig().to_dict() if not key.startswith("_")]
    for key in settings.options:
        if key in _OUR_GENERATION_KEYS:
            raise InputError(f"generate.options: {key} is not passed through. {_OUR_GENERATION_KEYS[key]}")
        if key not in known:
            raise InputError(f"generate.options: `generate` has no option {key!r}. {suggest(key, known)}")
    try:
        GenerationConfig(**settings.options).validate()
        _try_generating(settings.options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"generate.options: {error}") from error


def _try_generating(options: Options) -> None:
    """`generate` checks most values only as it runs, which would be after the training."""
    # Token ids and caches depend on the real model and device.
    plain = {key: value for key, value in options.items() if not _NEEDS_THE_MODEL.search(key)}
    if not plain:
        return
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        ids = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
        toy = GPT2LMHeadModel(GPT2Config(vocab_size=256, n_embd=2, n_layer=1, n_head=1, **ids)).eval()
        prompt = torch.ones(1, 2, dtype=torch.int64)
        toy.generate(prompt, attention_mask=prompt, max_new_tokens=1, **plain)


def validate_method(spec: TrainSpec, skeleton: torch.nn.Module) -> ParameterCount | None:
    """Apply the method to a model without weights, and count its parameters.

    None means that the method starts from the weights' values, so only a real run can count.
    """
    _validate_weights(spec, skeleton)
    if reason := why_not_method(spec.method, skeleton):
        raise InputError(reason)
    if problems := misfits(spec.method, skeleton):
        raise InputError(" ".join(problems))
    _validate_prefix(spec)
    try:
        with (
            torch.random.fork_rng([]),  # This runs in the caller's process, and seeds it.
            torch.device("meta"),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            loaded, _ = make_trainable(copy.deepcopy(skeleton), spec)
    except InputError as error:
        if needs_weights(error):
            return None
        raise
    except ValueError as error:
        raise InputError(f"train: {error}") from error
    if spec.train.processes > 1 and spec.train.sharding == "fsdp":
        validate_sharding(loaded, spec)
    return count_parameters(loaded.model)


def _validate_weights(spec: TrainSpec, skeleton: torch.nn.Module) -> None:
    """Refuse a type of weights that the checkpoint, the architecture or the method rules out."""
    method, dtype = spec.method, spec.model.dtype
    validate_prequantized(load_config(spec.model), spec.model, trains_all=method.peft_type is None)
    if not spec.model.is_quantized:
        return
    cure = "Give it `model: {dtype: auto}`."
    if reason := why_not_quantized(skeleton):
        raise InputError(f"this model cannot have {dtype} weights: {reason}. {cure}")
    if needs_plain_weights(method.peft_type, method.options, dtype):
        raise InputError(f"this method cannot adapt {dtype} weights. {cure}")


def _validate_prefix(spec: TrainSpec) -> None:
    in_cache = spec.method.peft_type in PREFIX_METHODS
    if spec.train.activation_checkpointing and in_cache:
        raise InputError("prefix tuning cannot use activation checkpointing. Turn it off for this candidate.")
    if not spec.train.prefix_text:
        return
    if not in_cache:
        raise InputError("train.prefix_text is for prefix tuning. Move it to that candidate's `train`.")
    if spec.method.options.get("prefix_projection"):
        raise InputError("train.prefix_text cannot start a projected prefix. Turn prefix_projection off.")
    found = len(load_tokenizer(spec.model)(spec.train.prefix_text)["input_ids"])
    wanted = spec.method.options["num_virtual_tokens"]
    if isinstance(wanted, int) and found < wanted:
        raise InputError(
            f"train.prefix_text has {found} tokens, too few to fill a prefix of {wanted}. "
            f"Write a longer text, or set options.num_virtual_tokens to {found}."
        )
