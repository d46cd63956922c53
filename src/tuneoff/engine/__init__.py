"""The only package that loads a model. Importing it loads torch, transformers and PEFT."""

from tuneoff.engine.examples import steps_per_epoch
from tuneoff.engine.loading import load_skeleton, load_tokenizer, stock_classes
from tuneoff.engine.locating import ModelOrigin, locate_model
from tuneoff.engine.methods.configure import find_preset, peft_types, resolve_method
from tuneoff.engine.methods.presets import PRESETS
from tuneoff.engine.methods.quirks import NEEDS_OTHER_INPUTS
from tuneoff.engine.precision import settle_precision
from tuneoff.engine.preview import vet_generation, vet_method
from tuneoff.engine.runs.outcome import execute
from tuneoff.engine.runs.search import search_sample_size, search_stretches

__all__ = [
    "NEEDS_OTHER_INPUTS",
    "PRESETS",
    "ModelOrigin",
    "execute",
    "find_preset",
    "load_skeleton",
    "load_tokenizer",
    "locate_model",
    "peft_types",
    "resolve_method",
    "search_sample_size",
    "search_stretches",
    "settle_precision",
    "steps_per_epoch",
    "stock_classes",
    "vet_generation",
    "vet_method",
]
