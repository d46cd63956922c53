"""`grid:` expands a candidate into one for each combination of the listed values."""

import math
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import product
from typing import Any

from tuneoff.errors import InputError
from tuneoff.spec.candidate import Candidate, CandidateData
from tuneoff.spec.section import Section, merge
from tuneoff.spec.settings import GenerateSettings, ModelSettings, TrainSettings
from tuneoff.spec.study import Study

MOST_CANDIDATES = 500

Address = tuple[str, ...]
"""The keys that lead to a setting inside a candidate, such as ("options", "r")."""
Axes = dict[Address, list[Any] | None]

_LONGEST_LABEL = 40
_SETTINGS: dict[str, Section] = {
    "train": TrainSettings(),
    "model": ModelSettings(name="any"),
    "generate": GenerateSettings(),
    "data": CandidateData(),
}
_SECTIONS = ("options", *_SETTINGS)


def expanded(study: Study, origin: str) -> dict[str, Any]:
    """The study as it could have been written without any grid."""
    shared = _axes(study.grid, f"{origin}: grid")
    grids = [_axes_of(candidate, shared, origin) for candidate in study.candidates]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MOST_CANDIDATES:
        size = f"{count:,}" if count < 10**9 else "over a billion"
        raise InputError(
            f"{origin}: this makes {size} candidates, and a study holds at most {MOST_CANDIDATES}. "
            "List fewer values, or split the study."
        )
    candidates = [
        each
        for candidate, grid in zip(study.candidates, grids, strict=True)
        for each in _each(candidate, grid)
    ]
    return study.model_dump(exclude_unset=True, exclude={"grid", "candidates"}) | {"candidates": candidates}


def with_axis(grid: Any, keys: list[str], values: Any) -> dict[str, Any]:
    """A grid as written, with one key set, in whichever spelling it had before."""
    axes = _flattened(grid) if isinstance(grid, Mapping) else ()
    address = _address(tuple(keys))
    kept = {".".join(path): listed for path, listed in axes}
    return kept | {
        next((key for key in kept if _address(tuple(key.split("."))) == address), ".".join(keys)): values
    }


def _axes_of(candidate: Candidate, shared: Axes, origin: str) -> dict[Address, list[Any]]:
    shared = {address: values for address, values in shared.items() if _applies(address, candidate)}
    axes = shared | _axes(candidate.grid, f"{origin}: candidates.{candidate.name}.grid")
    return {address: values for address, values in axes.items() if values}


def _applies(address: Address, candidate: Candidate) -> bool:
    """Whether a key of the study's grid means anything to this candidate."""
    if address == ("options", "shots"):
        return candidate.kind in ("few-shot", "endpoint")
    if address[0] == "options":
        return candidate.kind == "trained" and str(candidate.method).casefold() != "full"
    if address[:2] == ("data", "limit"):
        return candidate.kind in ("trained", "majority", "tfidf")
    if address == ("generate", "constrain"):
        return candidate.takes("model")
    if candidate.outputs:
        return address in (("generate",), ("generate", "stop"))
    return candidate.takes(address[0]) and not (candidate.adapter and address[0] == "model")


def _axes(grid: Mapping[str, Any], place: str) -> Axes:
    axes: Axes = {}
    for path, values in _flattened(grid):
        here, address = ".".join([place, *path]), _address(path)
        _check_key(path, here)
        if address in axes:
            raise InputError(f"{here}: {'.'.join(address)} is listed twice; keep one.")
        if values is not None:
            _check_values(address, values, here)
        axes[address] = values
    return axes


def _flattened(grid: Mapping[str, Any], above: Address = ()) -> Iterator[tuple[Address, Any]]:
    for key, value in grid.items():
        path = (*above, *str(key).split("."))
        if isinstance(value, Mapping):
            yield from _flattened(value, path)
        else:
            yield path, value


def _address(path: Address) -> Address:
    if path[0] in _SECTIONS:
        return path
    owners = (name for name in ("train", "model") if path[0] in type(_SETTINGS[name]).model_fields)
    return (next(owners, "options"), *path)


def _check_key(path: Address, here: str) -> None:
    first = path[0]
    if not all(path) or len(path) > 8:
        raise InputError(f"{here}: a key should look like r, options.r or train.batch_size.")
    if first in _SECTIONS:
        return
    if first in ("method", "adapter", "outputs", "endpoint"):
        raise InputError(f"{here}: list each {first} under `candidates`, and put the grid on the study.")
    if first in Study.model_fields:
        raise InputError(f"{here}: all candidates share `{first}`. A grid varies {', '.join(_SECTIONS)}.")
    if len(path) > 1 and (meant := get_close_matches(first, _SECTIONS, n=1, cutoff=0.75)):
        raise InputError(f"{here}: unknown key {first!r}. Did you mean {meant[0]!r}?")


def _check_values(address: Address, values: Any, here: str) -> None:
    if not isinstance(values, list) or not values:
        raise InputError(f"{here}: {values!r:.60} will not do. List the values to try, as in [8, 32].")
    if len(values) > MOST_CANDIDATES:
        raise InputError(f"{here}: a study holds at most {MOST_CANDIDATES} candidates. List fewer values.")
    for place, value in enumerate(values):
        if value in values[:place]:
            raise InputError(f"{here}: {value!r:.60} is listed twice; keep one.")
        [(section, settings)] = _nested(address, value).items()
        if not isinstance(settings, dict):
            raise InputError(f"{here}: name the key to vary, as in options.r or train.batch_size.")
        if section in _SETTINGS:
            _SETTINGS[section].overridden(settings, here)


def _nested(address: Address, value: Any) -> Any:
    if address == ("model",) and isinstance(value, str):
        value = {"name": value}
    for key in reversed(address):
        value = {key: value}
    return value


def _each(candidate: Candidate, axes: dict[Address, list[Any]]) -> Iterator[dict[str, Any]]:
    choices = [
        [
            (label, _nested(address, value))
            for label, value in zip(_labels(address, values), values, strict=True)
        ]
        for address, values in axes.items()
    ]
    base = candidate.model_dump(exclude_unset=True, exclude={"grid"})
    for combination in product(*choices):
        settings = base
        for label, change in combination:
            settings = merge(settings, change) | {"name": f"{settings['name']}-{label}"}
        yield settings


def _labels(address: Address, values: list[Any]) -> list[str]:
    """A name suffix for each value, without `=` or spaces, so that `--set` and a shell can take it."""
    labels = [re.sub(r"[^\w.+-]+", "_", _label(address[-1], value)).strip("_") for value in values]
    if len(set(labels)) == len(labels) and all(0 < len(label) <= _LONGEST_LABEL for label in labels):
        return labels
    return [f"{address[-1]}.{place}" for place in range(1, len(values) + 1)]


def _label(key: str, value: Any) -> str:
    match value:
        case True:
            return key
        case False | None:
            return f"no-{key}"
        case int():
            return f"{key}{value}"
        case float():
            return f"{key}{value:g}"
        case list():
            return "+".join(_label(key, item) for item in value)
        case dict():
            return "-".join(_label(inner, item) for inner, item in value.items())
    return str(value).rstrip("/").rpartition("/")[2]
