"""Turn whatever a loop logs into JSON values, without importing the libraries that it came from."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

JSON_SCALARS = frozenset({int, float, str, bool, type(None)})


def snapshot(value: Any) -> Any:
    """A copy that later changes cannot reach. A tensor loses its graph and stays on its device."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(value, torch.Tensor)):
        return plain(value)
    # A number in the host's own memory has no device to wait for, and is ten times cheaper read than copied.
    if type(value) is torch.Tensor and value.is_cpu and value.ndim == 0:
        number = value.item()
        return number if type(number) in JSON_SCALARS else plain(number)
    return value.detach().clone()


def fetch(snapshots: Sequence[Any]) -> Sequence[Any]:
    """Turn snapshots into plain values. Tensors of one shape and type leave their device in one transfer."""
    torch = sys.modules.get("torch")
    first = snapshots[0]
    if torch and type(first) is torch.Tensor:
        form = (first.dtype, first.device, first.shape)
        if all(type(one) is torch.Tensor and (one.dtype, one.device, one.shape) == form for one in snapshots):
            snapshots = torch.stack(snapshots).cpu()
    return [plain(value) for value in snapshots]


def plain(value: Any) -> Any:
    """The value as JSON's types. An array of one element becomes a number, and an unknown object text."""
    if type(value) in JSON_SCALARS:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "full_tensor"):  # A sharded tensor, such as the gradient norm under `fully_shard`.
        return plain(value.full_tensor())
    if hasattr(value, "tolist"):
        single = all(size == 1 for size in getattr(value, "shape", (0,)))
        listed = value.item() if single else value.tolist()
        # numpy's long double has no Python type to turn into, and returns itself.
        return float(listed) if type(listed) is type(value) else plain(listed)
    for kind in (int, float):
        if isinstance(value, kind):
            return kind(value)
    return str(value)


def is_number(value: Any) -> bool:
    return type(value) is float or type(value) is int
