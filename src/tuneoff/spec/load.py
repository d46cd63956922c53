"""From a file or a mapping, and any `--set` overrides, to a Study whose paths are absolute."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError, suggest
from tuneoff.files import StrPath
from tuneoff.spec.section import merge
from tuneoff.spec.study import Candidate, Study
from tuneoff.spec.yaml_text import parse_yaml, read_yaml

StudyLike = Study | Mapping[str, Any] | StrPath

# A plain string under one of these keys is short for a mapping with this one key.
_SHORTHANDS = {
    "model": "name",
    "forgetting": "text",
    "text": "path",
    "train": "path",
    "validation": "path",
    "test": "path",
}
_TEXT_KEYS = ("prompt", "target", "system", "prefix_text", "revision")


def load_study(study: StudyLike, overrides: Iterable[str] = ()) -> Study:
    """Read and validate a study. Each override is `dotted.key=value`, with the value in YAML."""
    folder, origin = Path.cwd(), "study"
    if isinstance(study, Study):
        written = study.model_dump(mode="json", exclude_unset=True)
    elif isinstance(study, Mapping):
        written = _plain(study)
    else:
        folder, origin = Path(study).absolute().parent, str(study)
        written = read_yaml(Path(study))
    if not isinstance(written, dict):
        raise InputError(
            f"{origin} is not a study: it should be YAML with at least `model` and `data.train`."
        )
    for override in overrides:
        written = _apply(written, override)
    return _anchored(Study.parse(written, origin), folder)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _apply(written: dict[str, Any], override: str) -> Any:
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {override!r} should look like train.steps=100.")
    return _assign(written, keys, _value(keys[-1], text, f"--set {dotted}"), parent="")


def _value(key: str, text: str, origin: str) -> Any:
    """A template such as `{text}: ` is not YAML, so unless it is quoted it is taken as typed."""
    if key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text.replace("\\n", "\n") if key != "revision" else text
    return parse_yaml(text, origin)


def _assign(node: Any, keys: list[str], value: Any, parent: str) -> Any:
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node, list):
        index = _index(node, key, parent)
        return [*node[:index], _assign(node[index], rest, value, parent), *node[index + 1 :]]
    if isinstance(node, str):
        node = {_SHORTHANDS.get(parent, "method"): node}
    if not isinstance(node, dict):
        node = {}
    return merge(node, {key: True}) | {key: _assign(node.get(key), rest, value, key)}


def _index(items: list[Any], key: str, parent: str) -> int:
    """An item of a list is addressed by its position, and a candidate also by its name."""
    names = [str(item.get("name", item.get("method")) if isinstance(item, dict) else item) for item in items]
    if key.isdecimal() and int(key) < len(items):
        return int(key)
    if key not in names:
        raise InputError(f"--set: {parent} has no item {key!r}. {suggest(key, names)}")
    return names.index(key)


def _anchored(study: Study, folder: Path) -> Study:
    changes: dict[str, Any] = {
        "model": study.model.model_copy(update={"name": _model_name(study.model.name, folder)}),
        "data": study.data.relative_to(folder),
        "candidates": tuple(_anchored_candidate(candidate, folder) for candidate in study.candidates),
    }
    if study.metric:
        changes["metric"] = anchored_metric(study.metric, folder)
    if study.forgetting and study.forgetting.text:
        text = study.forgetting.text.relative_to(folder)
        changes["forgetting"] = study.forgetting.model_copy(update={"text": text})
    return study.model_copy(update=changes)


def _anchored_candidate(candidate: Candidate, folder: Path) -> Candidate:
    name = candidate.model.get("name")
    if not isinstance(name, str):
        return candidate
    return candidate.model_copy(update={"model": candidate.model | {"name": _model_name(name, folder)}})


def _model_name(name: str, folder: Path) -> str:
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path's version raises for an unknown user)
    return str(path.resolve()) if os.path.isdir(path) else name  # noqa: PTH112 (never raises)


def anchored_metric(metric: str, folder: Path) -> str:
    """Name a scorer's file from `folder`, also where it is written as a module that lies there."""
    source, colon, function = metric.rpartition(":")
    if not colon:
        return metric
    if source.endswith(".py"):
        return f"{folder / source}:{function}"
    beside = folder / f"{source.replace('.', '/')}.py"
    return f"{beside}:{function}" if beside.is_file() else metric
