"""Load models and tokenizers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedModel,
)

from tuneoff.errors import InputError
from tuneoff.model.locating import gated_advice, is_only_in_cache
from tuneoff.model.prequantized import configure_prequantized, dequantizing_class, validate_prequantized
from tuneoff.model.quantization import quantization_config, ready_to_train
from tuneoff.spec import ModelSettings
from tuneoff.toolkit import parse_dtype
from tuneoff.toolkit.towers import find_towers

_NOT_CAUSAL = "it is not a causal language model. Name a decoder, such as a Llama, a Qwen or GPT-2."
# Given only text these are causal language models, though AutoModelForCausalLM does not list them.
# Not every image-text model is: PaliGemma sees ahead in its prompt, and BLIP-2 needs an image.
_IMAGE_TEXT_MODELS = ("lfm2_vl", "llava", "mistral3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")


def load_tokenizer(settings: ModelSettings) -> Any:
    # Even for a commit that it has, transformers asks the Hub for a listing, and waits while that fails.
    local = is_only_in_cache(settings, "tokenizer_config.json")
    with _explained(settings, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(settings.name, local_files_only=local, **_source(settings))
    # Given no files, transformers builds an empty tokenizer of the model's class.
    if not tokenizer("a b", add_special_tokens=False)["input_ids"]:
        raise InputError(f"model: {settings.name} has no tokenizer. Save one there with save_pretrained.")
    return tokenizer


def load_config(settings: ModelSettings) -> Any:
    with _explained(settings, "model"):
        config = AutoConfig.from_pretrained(settings.name, **_source(settings))
        # transformers has causal classes for BERT and BART too, but their checkpoints were not made for them.
        sees_ahead = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
        if sees_ahead or config.is_encoder_decoder:
            raise ValueError(_NOT_CAUSAL)
    return config


def auto_class(config: Any) -> Any:
    """The class of transformers that loads a model of this configuration."""
    return AutoModelForImageTextToText if config.model_type in _IMAGE_TEXT_MODELS else AutoModelForCausalLM


def stock_classes(settings: ModelSettings) -> tuple[str, str | None]:
    """The names of transformers' auto class for this model, and of any config that dequantizes it."""
    config = load_config(settings)
    return auto_class(config).__name__, dequantizing_class(config)


def load_skeleton(settings: ModelSettings) -> Any:
    """The language model's modules and shapes on the meta device: no weights are read."""
    config = load_config(settings)
    validate_prequantized(config, settings)
    with _explained(settings, "model"), torch.device("meta"):
        skeleton = auto_class(config).from_config(
            config,
            dtype=torch.float32,
            attn_implementation=settings.attention,
            trust_remote_code=settings.trust_remote_code,
        )
    return _without_towers(skeleton)


def load_model(settings: ModelSettings, device: torch.device) -> Any:
    """The bare language model on the device, in the type that resolved settings name."""
    model, missing = _from_pretrained(settings, device)
    towers = tuple(f"{path}." for path in find_towers(model))
    _require_none_missing([name for name in missing if not name.startswith(towers)], settings)
    return _without_towers(model)


def load_checkpoint(settings: ModelSettings, device: torch.device) -> Any:
    """The whole model, with any vision and audio towers, as the user of an export loads it."""
    model, missing = _from_pretrained(settings, device)
    _require_none_missing(missing, settings)
    return model


def _from_pretrained(settings: ModelSettings, device: torch.device) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its files lack."""
    options = _source(settings) | {"attn_implementation": settings.attention, "device_map": {"": device}}
    # On a GPU, transformers would swap layers for code from the Hub, if it is in reach just then. Runs that
    # are compared must compute alike.
    options["use_kernels"] = False
    config = load_config(settings)
    quantized = settings.is_quantized
    if configure_prequantized(config, settings):
        options["config"] = config
    elif quantized:
        options["quantization_config"] = quantization_config(settings)
    dtype = parse_dtype(settings.float_type)
    with _explained(settings, "weights"):
        model, report = auto_class(config).from_pretrained(
            settings.name, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    if mismatched := sorted(name for name, *_ in report["mismatched_keys"]):
        raise InputError(
            f"model: {len(mismatched)} weights of {settings.name}, such as {mismatched[0]}, do not have the "
            "shapes that its config.json describes. Restore the config.json that was saved with them."
        )
    return ready_to_train(model) if quantized else model, sorted(report["missing_keys"])


def _require_none_missing(missing: list[str], settings: ModelSettings) -> None:
    if missing:
        raise InputError(
            f"model: {settings.name} lacks {len(missing)} of its weights, such as {missing[0]}, which would "
            "be random. Name a complete causal language model."
        )


def _without_towers(model: Any) -> Any:
    """Take out the towers, so that nothing adapts, trains, counts or saves them. No other name changes."""
    for path, tower in find_towers(model).items():
        owner, _, name = path.rpartition(".")
        parent = model.get_submodule(owner)
        delattr(parent, name)
        # As a plain attribute it is no submodule, but still there for Gemma 3n, which projects all text.
        vars(parent)[name] = tower.requires_grad_(False)
        for encoder in tower.modules():
            if isinstance(encoder, PreTrainedModel):
                encoder.to_empty(device="meta")
    return model


def _source(settings: ModelSettings) -> dict[str, Any]:
    return {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}


@contextmanager
def _explained(settings: ModelSettings, part: str) -> Iterator[None]:
    """Turn an error in loading into a short InputError."""
    try:
        yield
    except (MemoryError, RuntimeError):
        raise
    except Exception as error:  # transformers, tokenizers and safetensors each raise their own kinds.
        reason = str(error).strip().split("\n")[0][:400]
        if advice := gated_advice(error):
            reason = advice
        elif isinstance(error, ImportError):  # The command to run comes after the first line.
            reason = " ".join(str(error).split())[:400]
        elif "trust_remote_code" in str(error):
            reason = "it needs its own code to run. If you trust it, set model.trust_remote_code: true."
        elif "Unrecognized configuration class" in reason:
            reason = _NOT_CAUSAL
        raise InputError(f"model: cannot load the {part} of {settings.name}: {reason}") from error
