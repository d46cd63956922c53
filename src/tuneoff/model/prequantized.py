"""Checkpoints whose weights are stored quantized. They are dequantized, trained as they are, or refused."""

from typing import Any

from transformers.quantizers import AutoHfQuantizer
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from tuneoff.errors import InputError
from tuneoff.model.quantization import preload_bitsandbytes
from tuneoff.spec import ModelSettings

# Their kernels are made for inference and for some GPUs, and transformers can undo them on any device.
_DEQUANTIZED = ("mxfp4", "fp8", "mxfp8", "compressed-tensors", "metal")
_ADVICE = "Name a checkpoint of this model that is not quantized."


def dequantizing_class(config: Any) -> str | None:
    """The name of transformers' quantization config that makes plain weights of these, if we do that."""
    return AUTO_QUANTIZATION_CONFIG_MAPPING[_format(config)].__name__ if _is_dequantized(config) else None


def validate_prequantized(config: Any, settings: ModelSettings, *, trains_all: bool = False) -> None:
    """Refuse a quantized checkpoint that cannot load as the settings say, or cannot train."""
    stored_as = _format(config)
    if stored_as is None:
        return
    holds = f"model: {settings.name} holds {stored_as} weights"
    if trains_all and not _is_dequantized(config):
        raise InputError(f"{holds}, which full fine-tuning cannot train. {_ADVICE}")
    if stored_as in ("int4", "int8"):
        quant_type = _stored(config).get("bnb_4bit_quant_type", "fp4")
        if settings.dtype != stored_as:
            raise InputError(f"{holds}. Set model.dtype: {stored_as}, or name one that is not quantized.")
        if stored_as == "int4" and settings.quant_type != quant_type:
            raise InputError(f"{holds} of type {quant_type}. Set model.quant_type: {quant_type}.")
        return
    if settings.is_quantized:
        raise InputError(f"{holds}, which cannot be quantized again to {settings.dtype}. {_ADVICE}")
    try:
        quantizer = AutoHfQuantizer.from_config(_to_load(config, settings), pre_quantized=True)
        if trainable := _is_dequantized(config) or quantizer.is_trainable:
            quantizer.validate_environment(device_map=None, weights_only=True)
    except Exception as error:  # An unknown format, or one that needs another package or a GPU.
        said = str(error).strip().split("\n")[0].partition(" - supported")[0][:300].rstrip(".")
        raise InputError(f"{holds}, which do not load here: {said}. {_ADVICE}") from error
    if not trainable:
        raise InputError(f"{holds}, which have no backward pass. {_ADVICE}")


def configure_prequantized(config: Any, settings: ModelSettings) -> bool:
    """Set in `config` how its quantized weights are to load. Returns whether it has any."""
    validate_prequantized(config, settings)
    if _format(config) is None:
        return False
    preload_bitsandbytes()
    config.quantization_config = _to_load(config, settings)
    return True


def _is_dequantized(config: Any) -> bool:
    return _format(config) in _DEQUANTIZED


def _to_load(config: Any, settings: ModelSettings) -> dict[str, Any]:
    stored = _stored(config)
    if _is_dequantized(config):
        return stored | {"dequantize": True}
    return stored | {"bnb_4bit_compute_dtype": settings.compute_dtype} if settings.dtype == "int4" else stored


def _stored(config: Any) -> dict[str, Any]:
    found = (getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    return next(filter(None, found), {})


def _format(config: Any) -> str | None:
    """int4 or int8 for bitsandbytes, and otherwise transformers' name for the method."""
    stored = _stored(config)
    if stored.get("load_in_4bit") or stored.get("load_in_8bit"):
        return "int4" if stored.get("load_in_4bit") else "int8"
    return str(stored.get("quant_method", "quantized")) if stored else None
