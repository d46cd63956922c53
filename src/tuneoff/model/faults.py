"""Recognise kinds of errors, and describe any error in one line."""

import re

import torch

from tuneoff.errors import TuneoffError

# The allocators of the CPU, of MPS and of CUDA's libraries raise a plain RuntimeError.
_OUT_OF_MEMORY_PHRASES = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "bad_alloc",
    "_status_alloc_failed",
    "invalid buffer size",
)
_META_DEVICE = re.compile(r"(?<![a-z])meta(?![a-z-])", re.IGNORECASE)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    said = str(error).lower()
    return isinstance(error, RuntimeError | OSError) and any(each in said for each in _OUT_OF_MEMORY_PHRASES)


def needs_weights(error: BaseException) -> bool:
    """Whether the cause of an error is only that the model was a skeleton, whose weights have no values."""
    return bool(_META_DEVICE.search(str(error.__cause__)))


def describe(error: BaseException) -> str:
    if isinstance(error, TuneoffError):
        return str(error)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
