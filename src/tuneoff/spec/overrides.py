"""`--set dotted.key=value`, applied to a study as it was written."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError, suggest
from tuneoff.spec.grid import with_axis
from tuneoff.spec.section import merge
from tuneoff.spec.study import DEFAULT_CANDIDATES
from tuneoff.spec.yaml_text import MOST_DEPTH, parse_yaml

# A plain string under one of these keys is short for a mapping with this one key.
_SHORTHANDS = {
    "model": "name",
    "forgetting": "text",
    "text": "path",
    "train": "path",
    "validation": "path",
    "test": "path",
}
_PATH_KEYS = (*_SHORTHANDS, "path", "adapter", "outputs")
# What describes one model or file, and so does not pass to the one that is set in its place.
_OWN_KEYS = ("revision", "trust_remote_code", "columns", "encoding", "sheet", "first")
_TEXT_KEYS = ("prompt", "target", "system", "prefix_text", "revision")


class NoSuchCandidateError(InputError):
    """An override names a candidate that the study does not list, though its grid may yet make it."""


def overridden(written: dict[str, Any], overrides: Iterable[str], folder: Path) -> dict[str, Any]:
    """A study as written, whose paths start at `folder`, with each override applied in turn."""
    for override in overrides:
        written = _apply(written, override, folder)
    return written


def _apply(written: dict[str, Any], override: str, folder: Path) -> Any:
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys) or len(keys) > MOST_DEPTH:
        raise InputError(f"--set {override!r:.100} should look like train.steps=100.")
    origin = f"--set {dotted}"
    value = parse_yaml(text, origin) if "grid" in keys else _value(keys[-1], text, origin)
    value = _with_typed_paths(value, keys, folder)
    if keys[0] == "candidates":
        listed = written.get("candidates", list(DEFAULT_CANDIDATES))
        written = written | {"candidates": [listed] if isinstance(listed, str) else listed}
    return _assign(written, keys, value, parent="")


def _with_typed_paths(value: Any, keys: list[str], folder: Path) -> Any:
    """The value for these keys, with each file that it names as `_typed_path` finds it."""
    if isinstance(value, list):
        return [_with_typed_paths(item, keys, folder) for item in value]
    if isinstance(value, dict):
        return {key: _with_typed_paths(item, [*keys, key], folder) for key, item in value.items()}
    if not isinstance(value, str) or {"columns", "options", "endpoint"} & set(keys):
        return value
    if keys == ["metric"]:
        file, colon, function = value.rpartition(":")
        return _typed_path(file, folder) + colon + function if file.endswith(".py") else value
    return _typed_path(value, folder) if keys[-1] in _PATH_KEYS or keys[-2:] == ["model", "name"] else value


def _typed_path(path: str, folder: Path) -> str:
    """The path, made absolute if only the working directory has it, since shells complete from there."""
    only_here = os.path.exists(path) and not os.path.exists(folder / path)  # noqa: PTH110 (never raises)
    return str(Path(path).absolute()) if only_here else path


def _value(key: str, text: str, origin: str) -> Any:
    """The value as YAML. A template such as `{text}: ` is not YAML, so unless quoted it stays as typed."""
    if key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text.replace("\\n", "\n") if key != "revision" else text
    return parse_yaml(text, origin)


def _assign(node: Any, keys: list[str], value: Any, parent: str) -> Any:
    if not keys:
        main = _SHORTHANDS.get(parent)
        if not (isinstance(value, str) and isinstance(node, dict) and main in node):
            return value
        # `model=NAME` swaps the name alone: the dtype still holds, as a limit does for another file.
        return {key: item for key, item in node.items() if key not in _OWN_KEYS} | {main: value}
    if parent == "grid":
        return with_axis(node, keys, value)
    if parent == "seeds" and keys == ["max"]:
        node = {}  # A race takes the place of `auto`, or of fixed seeds.
    key, *rest = keys
    if isinstance(node, list):
        index, rest = _item(node, keys, parent)
        return [*node[:index], _assign(node[index], rest, value, parent), *node[index + 1 :]]
    if isinstance(node, str):
        node = {_SHORTHANDS.get(parent, "method"): node}
    if not isinstance(node, dict):
        node = {}
    assigned = {key: _assign(node.get(key), rest, value, key)}
    return merge(node, assigned) | assigned


def _item(items: list[Any], keys: list[str], parent: str) -> tuple[int, list[str]]:
    """The item that the first keys address, by a name that may hold dots or by position, and the rest."""
    names = [str(item.get("name", item.get("method")) if isinstance(item, dict) else item) for item in items]
    if keys[0] in map(str, range(len(items))):
        return int(keys[0]), keys[1:]
    for length in range(len(keys), 0, -1):
        if (name := ".".join(keys[:length])) in names:
            return names.index(name), keys[length:]
    error = NoSuchCandidateError if parent == "candidates" else InputError
    raise error(f"--set: {parent} has no item {keys[0]!r}. {suggest(keys[0], names)}")
