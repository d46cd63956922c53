"""Helpers for models, batches, tensors and devices, for any torch training loop.

`tuneoff.toolkit.trainer` is imported only on first use, because it loads transformers' Trainer.
"""

from importlib import import_module
from types import ModuleType

from tuneoff.toolkit.devices import (
    best_device,
    device_name,
    fast_dtype,
    free_memory,
    limit_memory,
    measure_peak_flops,
    peak_memory,
    seed_everything,
)
from tuneoff.toolkit.dtypes import dtype_size, parse_dtype
from tuneoff.toolkit.environment import describe_environment, environment_report
from tuneoff.toolkit.flops import flops_per_token
from tuneoff.toolkit.masks import show_masks
from tuneoff.toolkit.parameters import ParameterCount, count_parameters, model_summary, parameter_report
from tuneoff.toolkit.tensors import (
    first_dim,
    ones_like,
    pad_sequences,
    sample_size_bytes,
    shape_of,
    to_tensors,
)
from tuneoff.toolkit.weights import cast_model, freeze_layers

__all__ = [
    "ParameterCount",
    "best_device",
    "cast_model",
    "count_parameters",
    "describe_environment",
    "device_name",
    "dtype_size",
    "environment_report",
    "fast_dtype",
    "first_dim",
    "flops_per_token",
    "free_memory",
    "freeze_layers",
    "limit_memory",
    "measure_peak_flops",
    "model_summary",
    "ones_like",
    "pad_sequences",
    "parameter_report",
    "parse_dtype",
    "peak_memory",
    "sample_size_bytes",
    "seed_everything",
    "shape_of",
    "show_masks",
    "to_tensors",
]


def __getattr__(name: str) -> ModuleType:
    if name == "trainer":
        return import_module("tuneoff.toolkit.trainer")
    raise AttributeError(f"module 'tuneoff.toolkit' has no attribute {name!r}")
