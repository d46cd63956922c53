"""Data types by any of their usual names."""

import numpy as np
import torch

from tuneoff.errors import InputError, suggest

DTypeLike = str | torch.dtype | np.dtype | type

_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)} | {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
}


def parse_dtype(dtype: DTypeLike) -> torch.dtype:
    """The torch type for a numpy type or a name such as "fp16", "BF16", "half" or "torch.float16"."""
    if isinstance(dtype, torch.dtype):
        return dtype
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype)
    name = name.strip().lower().removeprefix("torch.")
    if name not in _DTYPES:
        raise InputError(f"{dtype!r} is not a dtype. {suggest(name, _DTYPES)}")
    return _DTYPES[name]


def dtype_size(dtype: DTypeLike) -> float:
    """The bytes of one element. It is a fraction for types narrower than a byte, such as 0.5 for "int4"."""
    if isinstance(dtype, np.dtype | type) and np.dtype(dtype).kind != "O":
        return np.dtype(dtype).itemsize
    dtype = parse_dtype(dtype)
    # torch gives these a whole byte, but real weights of such a type are stored packed.
    bits = str(dtype).removeprefix("torch.").removeprefix("u").removeprefix("int")
    return int(bits) / 8 if bits.isdigit() and int(bits) < 8 else dtype.itemsize
