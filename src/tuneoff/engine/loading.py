"""Find and load models and tokenizers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tuneoff.engine.quantization import float_dtype, quantization_config, ready_to_train
from tuneoff.errors import InputError
from tuneoff.files import digest, file_digest
from tuneoff.spec import ModelSettings

_HUB_TIMEOUT_SECONDS = 10
_NOT_CAUSAL = "it is not a causal language model. Name a decoder, such as a Llama, a Qwen or GPT-2."
_WEIGHT_SUFFIXES = {".safetensors", ".bin"}
_MODEL_SUFFIXES = _WEIGHT_SUFFIXES | {".json", ".model", ".txt", ".jinja", ".tiktoken", ".py"}


@dataclass(frozen=True)
class ModelOrigin:
    name: str
    digest: str
    """What identifies the weights: the Hub commit, or a hash of the folder's files."""
    commit: str | None = None
    created_at: str | None = None


def locate_model(settings: ModelSettings) -> ModelOrigin:
    """Pin down which weights a name stands for, without loading them."""
    folder = Path(settings.name)
    if not folder.is_dir():
        return _locate_on_hub(settings)
    files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES and path.is_file())
    if folder / "config.json" not in files or not any(path.suffix in _WEIGHT_SUFFIXES for path in files):
        raise InputError(
            f"model: {folder} does not hold a config.json and weights. "
            "Name a folder that a model's save_pretrained wrote."
        )
    return ModelOrigin(settings.name, digest({path.name: file_digest(path) for path in files}))


def _locate_on_hub(settings: ModelSettings) -> ModelOrigin:
    try:
        info = huggingface_hub.model_info(
            settings.name, revision=settings.revision, timeout=_HUB_TIMEOUT_SECONDS
        )
        if info.sha:
            created_at = info.created_at.isoformat() if info.created_at else None
            return ModelOrigin(settings.name, info.sha, info.sha, created_at)
    except Exception as error:  # Offline, refused or misnamed: the local cache may still hold it.
        logging.getLogger(__name__).debug("The Hub did not describe %s: %s", settings.name, error)
    try:
        config = huggingface_hub.hf_hub_download(
            settings.name, "config.json", revision=settings.revision, local_files_only=True
        )
    except (OSError, ValueError):
        revision = f" at revision {settings.revision!r}" if settings.revision else ""
        raise InputError(
            f"model: cannot find {settings.name!r}{revision} as a folder, on the Hub or in the local cache. "
            "Check the spelling and the network; a gated or private model also needs `hf auth login`."
        ) from None
    commit = Path(config).parent.name
    return ModelOrigin(settings.name, commit, commit)


def load_tokenizer(settings: ModelSettings) -> Any:
    with _explained(settings, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(settings.name, **_source(settings))
    # Given no files, transformers builds an empty tokenizer of the model's class.
    if not tokenizer("a b", add_special_tokens=False)["input_ids"]:
        raise InputError(f"model: {settings.name} has no tokenizer. Save one there with save_pretrained.")
    return tokenizer


def load_skeleton(settings: ModelSettings) -> Any:
    """The model's modules and shapes on the meta device: no weights are read."""
    with _explained(settings, "model"):
        config = AutoConfig.from_pretrained(settings.name, **_source(settings))
        # transformers has causal classes for BERT and BART too, but their checkpoints were not made for them.
        sees_ahead = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
        if sees_ahead or config.is_encoder_decoder:
            raise ValueError(_NOT_CAUSAL)
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(
                config,
                dtype=torch.float32,
                attn_implementation=settings.attention,
                trust_remote_code=settings.trust_remote_code,
            )


def load_model(settings: ModelSettings, device: torch.device) -> Any:
    """The bare model on the device, in the type that resolved settings name."""
    options = _source(settings) | {"attn_implementation": settings.attention, "device_map": {"": device}}
    # On a GPU, transformers would swap layers for code from the Hub, if it is in reach just then. Runs that
    # are compared must compute alike.
    options["use_kernels"] = False
    quantized = settings.is_quantized
    if quantized:
        options["quantization_config"] = quantization_config(settings)
    dtype = float_dtype(settings)
    with _explained(settings, "weights"):
        model, report = AutoModelForCausalLM.from_pretrained(
            settings.name, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    if mismatched := sorted(name for name, *_ in report["mismatched_keys"]):
        raise InputError(
            f"model: {len(mismatched)} weights of {settings.name}, such as {mismatched[0]}, do not have the "
            "shapes that its config.json describes. Save or download the model again."
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"model: {settings.name} lacks {len(missing)} of its weights, such as {missing[0]}, which would "
            "start at random. Name a complete causal language model."
        )
    return ready_to_train(model) if quantized else model


def _source(settings: ModelSettings) -> dict[str, Any]:
    return {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}


@contextmanager
def _explained(settings: ModelSettings, part: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError):
        raise
    except Exception as error:  # transformers, tokenizers and safetensors each raise their own kinds.
        reason = str(error).strip().split("\n")[0][:400]
        if "trust_remote_code" in str(error):
            reason = "it needs its own code to run. If you trust it, set model.trust_remote_code: true."
        elif "Unrecognized configuration class" in reason:
            reason = _NOT_CAUSAL
        raise InputError(f"model: cannot load the {part} of {settings.name}: {reason}") from error
