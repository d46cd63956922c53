"""Loading a model, and applying a method to it. Importing it loads torch, transformers and PEFT."""

from tuneoff.model.adapters import locate_adapter, validate_adapter
from tuneoff.model.loading import load_skeleton, load_tokenizer, stock_classes
from tuneoff.model.locating import ModelOrigin, locate_model
from tuneoff.model.methods.configure import find_preset, peft_types, resolve_method
from tuneoff.model.methods.presets import PRESETS
from tuneoff.model.methods.quirks import NEEDS_OTHER_INPUTS
from tuneoff.model.precision import settle_precision
from tuneoff.model.preview import validate_generation, validate_method

__all__ = [
    "NEEDS_OTHER_INPUTS",
    "PRESETS",
    "ModelOrigin",
    "find_preset",
    "load_skeleton",
    "load_tokenizer",
    "locate_adapter",
    "locate_model",
    "peft_types",
    "resolve_method",
    "settle_precision",
    "stock_classes",
    "validate_adapter",
    "validate_generation",
    "validate_method",
]
