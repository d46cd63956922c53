"""From a file or a mapping, and any `--set` overrides, to a Study with absolute paths and no grid."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.spec.candidate import Candidate
from tuneoff.spec.data import from_folder
from tuneoff.spec.grid import expanded
from tuneoff.spec.overrides import NoSuchCandidateError
from tuneoff.spec.overrides import overridden as overridden
from tuneoff.spec.section import Section
from tuneoff.spec.study import Study
from tuneoff.spec.yaml_text import MOST_DEPTH, read_yaml

StudyLike = Study | Mapping[str, Any] | StrPath


def load_study(study: StudyLike, overrides: Iterable[str] = ()) -> Study:
    """Read and validate a study. Each override is `dotted.key=value`, with the value in YAML."""
    folder, origin = Path.cwd(), "study"
    if isinstance(study, str | os.PathLike):
        folder, origin = Path(study).absolute().parent, str(study)
        written = read_yaml(Path(study))
    else:
        written = _plain(study)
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
    return _anchored(Study.parse(written, origin), folder)


def as_list(overrides: Iterable[str]) -> list[str]:
    """The overrides as a list. A lone string is one override, not one for each letter."""
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _plain(value: Any, depth: int = 0) -> Any:
    """Python values as YAML would have given them."""
    if depth > MOST_DEPTH:
        raise InputError(f"study: values are nested more than {MOST_DEPTH} deep.")
    if isinstance(value, Section):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _anchored(study: Study, folder: Path) -> Study:
    changes: dict[str, Any] = {
        "data": study.data.relative_to(folder),
        "candidates": tuple(_anchored_candidate(candidate, folder) for candidate in study.candidates),
    }
    if study.model:
        changes["model"] = study.model.model_copy(update={"name": _model_name(study.model.name, folder)})
    if study.metric:
        changes["metric"] = tuple(dict.fromkeys(anchored_metric(each, folder) for each in study.metric))
    if study.forgetting and study.forgetting.text:
        text = study.forgetting.text.relative_to(folder)
        changes["forgetting"] = study.forgetting.model_copy(update={"text": text})
    return study.model_copy(update=changes)


def _anchored_candidate(candidate: Candidate, folder: Path) -> Candidate:
    changes: dict[str, Any] = {}
    if isinstance(name := candidate.model.get("name"), str):
        changes["model"] = candidate.model | {"name": _model_name(name, folder)}
    if candidate.adapter:
        changes["adapter"] = _model_name(candidate.adapter, folder)
    if candidate.outputs:
        changes["outputs"] = tuple(file.relative_to(folder) for file in candidate.outputs)
    return candidate.model_copy(update=changes)


def _model_name(name: str, folder: Path) -> str:
    path = from_folder(name, folder)
    return str(path.resolve()) if os.path.isdir(path) else name  # noqa: PTH112 (never raises)


def anchored_metric(metric: str, folder: Path) -> str:
    """Name a scorer's file from `folder`, also where it is written as a module that lies there."""
    source, colon, function = metric.rpartition(":")
    if not colon:
        return metric
    if source.endswith(".py"):
        return f"{from_folder(source, folder)}:{function}"
    beside = folder / f"{source.replace('.', '/')}.py"
    return f"{beside}:{function}" if os.path.isfile(beside) else metric  # noqa: PTH113 (never raises)
