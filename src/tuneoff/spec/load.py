"""From a file or a mapping, and any `--set` overrides, to a Study with absolute paths and no grid."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.spec.candidate import Candidate
from tuneoff.spec.data import SplitName, from_folder
from tuneoff.spec.grid import expanded
from tuneoff.spec.objects import NamedFunction, Objects, TableSource
from tuneoff.spec.overrides import NoSuchCandidateError, overridden
from tuneoff.spec.peft_configs import without_configs
from tuneoff.spec.section import Section
from tuneoff.spec.study import Study
from tuneoff.spec.yaml_text import MOST_DEPTH, read_yaml

StudyLike = Study | Mapping[str, Any] | StrPath


def load_study(study: StudyLike, overrides: Iterable[str] = ()) -> Study:
    """Read and validate a study. Each override is `dotted.key=value`, with the value in YAML."""
    folder, origin, objects = Path.cwd(), "study", Objects()
    if isinstance(study, str | os.PathLike):
        folder, origin = Path(study).absolute().parent, str(study)
        written = read_yaml(Path(study))
    else:
        written = _plain(study, objects)
    if not isinstance(written, dict):
        raise InputError(
            f"{origin} is not a study: it should be YAML with at least `model` and `data.train`."
        )
    of_grid_candidates = []
    for override in as_list(overrides):
        try:
            written = overridden(written, [override], folder)
        except NoSuchCandidateError:
            of_grid_candidates.append(override)
    written = expanded(Study.parse(written, origin), origin)
    if of_grid_candidates:
        written = expanded(Study.parse(overridden(written, of_grid_candidates, folder), origin), origin)
    return _anchored(Study.parse(written, origin), folder, objects)


def as_list(overrides: Iterable[str]) -> list[str]:
    """The overrides as a list. A lone string is one override, not one for each letter."""
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _plain(value: Any, objects: Objects, keys: tuple[Any, ...] = ()) -> Any:
    """Python values as YAML would have given them. `keys` lead to this one."""
    if len(keys) > MOST_DEPTH:
        raise InputError(f"study: values are nested more than {MOST_DEPTH} deep.")
    value, name = _as_written(value), ".".join(map(str, keys))
    match keys:
        case ("metric",):
            value = objects.metrics_as_text(value)
        case ("candidates",):
            value = without_configs(value)
        case ("candidates", _, "outputs"):
            several = [*map(_as_written, value)] if _has_sections(value) else value
            value = objects.outputs_as_text(several, name)
        case ("data", split) if split in get_args(SplitName):
            value = objects.source_as_text(value, name)
        case ("forgetting", "text"):
            value = objects.source_as_text(value, name)
    if isinstance(value, Mapping):
        return {key: _plain(item, objects, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, objects, (*keys, at)) for at, item in enumerate(value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_written(value: Any) -> Any:
    """A section as the mapping that gives it again."""
    if not isinstance(value, Section):
        return value
    written = {key: item for key, item in value if key in value.model_fields_set}
    return written | {"path": value.table} if isinstance(value, TableSource) else written


def _has_sections(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, Section) for each in value)


def _anchored(study: Study, folder: Path, objects: Objects) -> Study:
    """The study with its files named from `folder`, and with its Python objects put back."""
    changes: dict[str, Any] = {
        "data": study.data.with_sources(objects.source).relative_to(folder),
        "candidates": tuple(_anchored_candidate(each, folder, objects) for each in study.candidates),
    }
    if study.model:
        changes["model"] = study.model.model_copy(update={"name": _model_name(study.model.name, folder)})
    if study.metric:
        metrics = (anchored_metric(objects.metric(each), folder) for each in study.metric)
        changes["metric"] = tuple(dict.fromkeys(metrics))
    if study.forgetting and study.forgetting.text:
        text = objects.source(study.forgetting.text).relative_to(folder)
        changes["forgetting"] = study.forgetting.model_copy(update={"text": text})
    return study.model_copy(update=changes)


def _anchored_candidate(candidate: Candidate, folder: Path, objects: Objects) -> Candidate:
    changes: dict[str, Any] = {}
    if isinstance(name := candidate.model.get("name"), str):
        changes["model"] = candidate.model | {"name": _model_name(name, folder)}
    if candidate.adapter:
        changes["adapter"] = _model_name(candidate.adapter, folder)
    if candidate.outputs:
        changes["outputs"] = tuple(objects.source(file).relative_to(folder) for file in candidate.outputs)
    return candidate.model_copy(update=changes)


def _model_name(name: str, folder: Path) -> str:
    path = from_folder(name, folder)
    return str(path.resolve()) if os.path.isdir(path) else name  # noqa: PTH112 (never raises)


def anchored_metric(metric: str, folder: Path) -> str:
    """Name a scorer's file from `folder`, also where it is written as a module that lies there."""
    source, colon, function = metric.rpartition(":")
    if not colon or isinstance(metric, NamedFunction):
        return metric
    if source.endswith(".py"):
        return f"{from_folder(source, folder)}:{function}"
    beside = folder / f"{source.replace('.', '/')}.py"
    return f"{beside}:{function}" if os.path.isfile(beside) else metric  # noqa: PTH113 (never raises)
