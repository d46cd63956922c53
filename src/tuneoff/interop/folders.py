"""Find PEFT's experiment folders, and read each one."""

import dataclasses
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError, suggest
from tuneoff.interop.json_file import read_object
from tuneoff.interop.params import TrainingParams
from tuneoff.spec.peft_configs import BOOKKEEPING
from tuneoff.store import StudyFolder

FULL_FINE_TUNING = "full-finetuning"
MOST_FOLDERS = 5000
MOST_LEVELS = 4

_TREE = "experiments"
_ADAPTER = "adapter_config.json"
_PARAMS = ("training_params.json", "training_parameters.json")
_DEFAULTS = "default_training_params.json"
_MOST_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Experiment:
    name: str
    folder: Path
    method: str
    options: dict[str, Any]
    params: TrainingParams
    warnings: tuple[str, ...]


def read_tree(path: Path) -> list[Experiment]:
    """The experiments in and below a folder. Every invalid one is named, not only the first."""
    root = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its name, which is the experiment's)
    if (root / _TREE).is_dir():
        root /= _TREE
    visited = list(islice(_walk(root, MOST_LEVELS), MOST_FOLDERS + 1))
    if len(visited) > MOST_FOLDERS:
        raise InputError(f"{path} holds over {MOST_FOLDERS:,} folders. Name the one with the experiments.")
    experiments, faults = [], []
    for folder in filter(_is_experiment, visited):
        try:
            experiments.append(_read(folder, root))
        except InputError as error:
            faults.append(str(error))
    if faults:
        more = len(faults) - _MOST_FAULTS_SHOWN
        raise InputError(
            "\n".join(dict.fromkeys(faults[:_MOST_FAULTS_SHOWN])) + f"\n{more} more." * (more > 0)
        )
    if not experiments:
        raise InputError(
            f"{path} holds no experiments. Name a study file, or a folder that has {_ADAPTER} or "
            f"{_PARAMS[0]} in it or at most {MOST_LEVELS} levels below."
        )
    return experiments


def _walk(folder: Path, levels: int) -> Iterator[Path]:
    # The weights that a study has stored come with an adapter_config.json too.
    if StudyFolder(folder).exists():
        return
    yield folder
    if levels and not _has_settings(folder):
        for inner in sorted(folder.glob("[!._]*/")):
            yield from _walk(inner, levels - 1)


def _has_settings(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (_ADAPTER, *_PARAMS))


def _is_experiment(folder: Path) -> bool:
    """Whether a folder has settings, or lies where PEFT's tree takes an empty one for full fine-tuning."""
    return _has_settings(folder) or (folder.parent.parent.name == _TREE and not any(folder.glob("[!._]*/")))


def _read(folder: Path, root: Path) -> Experiment:
    warnings: list[str] = []
    params = _read_params(folder, warnings)
    peft_type, options = _read_adapter(folder / _ADAPTER, warnings)
    if peft_type is None:
        _refuse_misnamed_files(folder)
    if folder != root:
        name = "/".join(folder.parts[-max(len(folder.relative_to(root).parts), 2) :])
    elif folder.parent.parent.name == _TREE:
        name = f"{folder.parent.name}/{folder.name}"
    else:
        name = f"{(peft_type or FULL_FINE_TUNING).lower()}/{folder.name}"
    method = f"peft:{peft_type}" if peft_type else "full"
    return Experiment(name, folder, method, options, params, tuple(f"{name}: {text}" for text in warnings))


def _refuse_misnamed_files(folder: Path) -> None:
    """Raise if the adapter's file seems misnamed, which would turn it into full fine-tuning."""
    for file in folder.glob("*"):
        if file.name.lower().startswith("adapter"):
            raise InputError(f"{folder} has {file.name} but no {_ADAPTER}. Rename it, or remove it.")


def _read_params(folder: Path, warnings: list[str]) -> TrainingParams:
    defaults = next((file for above in folder.parents if (file := above / _DEFAULTS).is_file()), None)
    own = [folder / name for name in _PARAMS if os.path.lexists(folder / name)]
    if len(own) > 1:
        warnings.append(f"{own[1].name} is ignored, since there is also {own[0].name}.")
    params, written = TrainingParams(), dict[str, Any]()
    for file in filter(None, [defaults, *own[:1]]):
        written |= read_object(file)  # Shallowly, as PEFT does: a new lr drops the default weight decay.
        params = TrainingParams.parse(written, str(file))
    if params.optimizer_type == "lora+" and params.optimizer_kwargs.get("weight_decay"):
        warnings.append(
            "weight_decay is ignored, as PEFT's LoRA+ ignores it. It reads loraplus_weight_decay."
        )
    return params


def _read_adapter(file: Path, warnings: list[str]) -> tuple[str | None, dict[str, Any]]:
    if not os.path.lexists(file):
        return None, {}
    config = read_object(file)
    known = _options_by_type()
    peft_type = config.get("peft_type")
    if not isinstance(peft_type, str):
        raise InputError(f'{file}: peft_type is required, as in "peft_type": "LORA".')
    if peft_type.upper() not in known:
        raise InputError(
            f"{file}: peft_type: this PEFT has no {peft_type!r:.60}. {suggest(peft_type, known)}"
        )
    peft_type = peft_type.upper()
    options = {key: value for key, value in config.items() if key not in BOOKKEEPING}
    if stale := sorted(options.keys() - known[peft_type]):
        # Without such a key, another method would be trained under this experiment's name.
        if variants := [key for key in stale if options[key] and re.fullmatch(r"use_.*|.*_config", key)]:
            raise InputError(f"{file}: this PEFT has no {variants[0]}. Upgrade PEFT, or remove that key.")
        warnings.append(
            f"{_ADAPTER} has keys that this PEFT does not know, which are ignored: {', '.join(stale)}."
        )
    return peft_type, {key: value for key, value in options.items() if key not in stale}


def _options_by_type() -> dict[str, set[str]]:
    # Only the installed PEFT knows which keys are stale. It loads torch, so it is fetched only here,
    # for a folder that is about to be trained, and never for reading results.
    configs = import_module("peft").PEFT_TYPE_TO_CONFIG_MAPPING
    return {
        peft_type.value: {field.name for field in dataclasses.fields(config) if field.init}
        for peft_type, config in configs.items()
    }
