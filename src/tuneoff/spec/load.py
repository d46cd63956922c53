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
# What describes one model or file, and so does not pass to the one that is set in its place.
_OWN_KEYS = ("revision", "trust_remote_code", "columns", "encoding", "sheet", "first")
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
    return _anchored(Study.parse(overridden(written, overrides, folder), origin), folder)


def overridden(written: dict[str, Any], overrides: Iterable[str], folder: Path) -> dict[str, Any]:
    """A study as written, whose paths start at `folder`, with each override applied in turn."""
    for override in overrides:
        written = _apply(written, override, folder)
    return written


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _apply(written: dict[str, Any], override: str, folder: Path) -> Any:
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {override!r} should look like train.steps=100.")
    value = _value(keys[-1], text, f"--set {dotted}")
    if isinstance(value, str) and (keys[-1] in (*_SHORTHANDS, "path") or keys[-2:] == ["model", "name"]):
        value = _typed_path(value, folder)
    return _assign(written, keys, value, parent="")


def _typed_path(path: str, folder: Path) -> str:
    """A shell completes paths from the working directory, so look there for what the study's folder lacks."""
    only_here = os.path.exists(path) and not os.path.exists(folder / path)  # noqa: PTH110 (never raises)
    return str(Path(path).absolute()) if only_here else path


def _value(key: str, text: str, origin: str) -> Any:
    """A template such as `{text}: ` is not YAML, so unless it is quoted it is taken as typed."""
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
    key, *rest = keys
    if isinstance(node, list):
        index, rest = _item(node, keys, parent)
        return [*node[:index], _assign(node[index], rest, value, parent), *node[index + 1 :]]
    if isinstance(node, str):
        node = {_SHORTHANDS.get(parent, "method"): node}
    if not isinstance(node, dict):
        node = {}
    return merge(node, {key: True}) | {key: _assign(node.get(key), rest, value, key)}


def _item(items: list[Any], keys: list[str], parent: str) -> tuple[int, list[str]]:
    """The item that the first keys address, by position or by a name that may hold dots, and the rest."""
    names = [str(item.get("name", item.get("method")) if isinstance(item, dict) else item) for item in items]
    if keys[0].isdecimal() and int(keys[0]) < len(items):
        return int(keys[0]), keys[1:]
    for length in range(len(keys), 0, -1):
        if (name := ".".join(keys[:length])) in names:
            return names.index(name), keys[length:]
    raise InputError(f"--set: {parent} has no item {keys[0]!r}. {suggest(keys[0], names)}")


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
