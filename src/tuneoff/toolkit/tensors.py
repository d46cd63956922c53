"""Convert, pad and measure lists, tuples, arrays and tensors alike."""

import functools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch

from tuneoff.errors import InputError
from tuneoff.toolkit.dtypes import DTypeLike, parse_dtype

_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def to_tensors(data: Any, dtype: DTypeLike | None = None, device: str | torch.device | None = None) -> Any:
    """Turn the numbers in a nested structure into tensors.

    Mappings become dicts, rows of equal shape one tensor, and ragged rows a list of tensors.
    Text and other objects pass through.
    """
    if isinstance(data, Mapping):
        return {key: to_tensors(value, dtype, device) for key, value in data.items()}
    if isinstance(data, np.ndarray) and data.dtype.kind == "O":
        data = data.tolist()
    if isinstance(data, list | tuple | range) and not all(map(_is_number, data)):
        rows = [to_tensors(row, dtype, device) for row in data]
        if all(isinstance(row, torch.Tensor) and row.shape == rows[0].shape for row in rows):
            common = _common_dtype(rows)
            return torch.stack([row.to(common) for row in rows])
        return rows
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            return data
        # torch cannot share memory that is read-only or runs backwards.
        data = data if data.flags.writeable and data.flags.c_contiguous else data.copy()
    elif not (isinstance(data, torch.Tensor | list | tuple | range) or _is_number(data)):
        return data
    return torch.as_tensor(data, dtype=None if dtype is None else parse_dtype(dtype), device=device)


def pad_sequences(
    sequences: Iterable[Any], padding_value: float = 0, padding_side: Literal["left", "right"] = "right"
) -> torch.Tensor:
    """Stack sequences of different lengths, in a type that holds them all and the padding too."""
    if padding_side not in ("left", "right"):
        raise InputError(f"padding_side is 'left' or 'right', not {padding_side!r}.")
    sequences = list(sequences)
    rows = [to_tensors(sequence) for sequence in sequences]
    for index, row in enumerate(rows):
        if not isinstance(row, torch.Tensor) or row.ndim == 0:
            raise InputError(f"Sequence {index} is not a sequence of numbers: {sequences[index]!r:.60}")
    # An empty list has no type of its own. Taken for float32, it would round token ids above 2**24.
    typed = [row for row in rows if len(row)] or [row for row in sequences if isinstance(row, torch.Tensor)]
    like = typed[0] if typed else torch.zeros(0, dtype=torch.int64)
    if any(row.shape[1:] != like.shape[1:] for row in typed):
        raise InputError("Sequences may differ in their first dimension only.")

    dtype = _holding(_common_dtype(typed or [like]), padding_value)
    length = max(map(len, rows), default=0)
    padded = torch.full((len(rows), length, *like.shape[1:]), padding_value, dtype=dtype, device=like.device)
    for index, row in enumerate(rows):
        if len(row):
            start = 0 if padding_side == "right" else length - len(row)
            padded[index, start : start + len(row)] = row
    return padded


def ones_like(data: Any) -> Any:
    """The same structure and types with every number 1, such as an attention mask for unpadded ids."""
    if isinstance(data, torch.Tensor):
        return torch.ones_like(data)
    if isinstance(data, np.ndarray):
        return np.ones_like(data)
    if isinstance(data, Mapping):
        return {key: ones_like(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        ones = [ones_like(item) for item in data]
        return ones if isinstance(data, list) else tuple(ones)
    if _is_number(data):
        return type(data)(1)
    raise InputError(f"ones_like takes numbers in lists, arrays and tensors, not {type(data).__name__}.")


def first_dim(data: Any) -> int:
    """The length of a sequence, array or tensor, or the number of rows in a batch of them."""
    if isinstance(data, Mapping):
        lengths = {
            first_dim(value) for value in data.values() if isinstance(value, Mapping) or _has_rows(value)
        }
        if len(lengths) != 1:
            raise InputError(
                f"The batch has no one first dimension: its entries have {sorted(lengths)} rows."
            )
        return lengths.pop()
    if not _has_rows(data):
        raise InputError(f"{data!r:.60} has no first dimension.")
    return len(data)


def shape_of(data: Any) -> Any:
    """The shape as a tuple, with None where rows differ; for a mapping, a dict of those."""
    if isinstance(data, Mapping):
        return {key: shape_of(value) for key, value in data.items()}
    if isinstance(data, torch.Tensor | np.ndarray):
        return tuple(data.shape)
    if not _has_rows(data):
        return ()
    shapes = [() if isinstance(row, Mapping) else shape_of(row) for row in data]
    return (len(data), *(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=False)))


def sample_size_bytes(sample: Any) -> int:
    """The size of all the data in a nested sample, without Python's overhead or the keys of mappings.

    A Python number counts 8 bytes, a boolean 1, and text its length in UTF-8.
    """
    if isinstance(sample, np.ndarray) and sample.dtype.kind == "O":
        return sum(map(sample_size_bytes, sample.flat))
    if isinstance(sample, str):
        return len(sample.encode(errors="replace"))
    if isinstance(sample, torch.Tensor | np.ndarray | np.generic | memoryview):
        return sample.nbytes
    if isinstance(sample, bytes | bytearray):
        return len(sample)
    if isinstance(sample, bool | int | float | complex):
        return np.dtype(type(sample)).itemsize
    if isinstance(sample, Mapping):
        return sum(map(sample_size_bytes, sample.values()))
    if isinstance(sample, list | tuple | set | frozenset | range):
        return sum(map(sample_size_bytes, sample))
    if sample is None:
        return 0
    if hasattr(sample, "__array_interface__"):  # Such as an image.
        return int(np.asarray(sample).nbytes)
    if hasattr(sample, "__dataclass_fields__"):
        return sum(sample_size_bytes(getattr(sample, name)) for name in sample.__dataclass_fields__)
    raise InputError(f"Cannot tell the size of a {type(sample).__name__}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | numbers.Number | np.bool_)


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _common_dtype(rows: Iterable[torch.Tensor]) -> torch.dtype:
    dtypes = {row.dtype for row in rows}
    if len(dtypes) > 1:  # torch cannot promote these, though token ids are often stored in them.
        dtypes = {torch.int64 if dtype in _WIDE_UNSIGNED else dtype for dtype in dtypes}
    return functools.reduce(torch.promote_types, dtypes)


def _holding(dtype: torch.dtype, value: float) -> torch.dtype:
    """`dtype`, widened if it cannot hold `value`: -100 would wrap around in uint8."""
    if dtype.is_floating_point or dtype.is_complex:
        return dtype
    if not float(value).is_integer():
        return torch.get_default_dtype()
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return dtype if low <= value <= high else torch.int64
