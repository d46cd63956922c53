"""Someone's trained adapter: pin it down, try it on a model without weights, and load it."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from peft import PEFT_TYPE_TO_CONFIG_MAPPING

from tuneoff.errors import InputChangedError, InputError
from tuneoff.files import digest, file_digest, read_json
from tuneoff.model.faults import describe, is_out_of_memory, needs_weights
from tuneoff.model.locating import locate_on_hub
from tuneoff.model.methods.quirks import NEEDS_OTHER_INPUTS
from tuneoff.model.setup import with_adapter
from tuneoff.spec import ModelSettings, TrainSpec
from tuneoff.spec.sources import Adapter
from tuneoff.store import JobFolder

_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
"""In the order in which PEFT looks for them. It reads the second with torch's weights-only loader."""
_EXPORT_RECORD = "tuneoff.json"
_COMMIT_LENGTH = 40
_LARGEST_CONFIG_BYTES = 10_000_000


@dataclass(frozen=True)
class AdapterOrigin:
    name: str
    digest: str
    """What identifies the adapter: the Hub commit, or a hash of the folder's files."""
    base: ModelSettings | None
    """The model that it was trained on. None if it names none, or a folder that is not there."""


def locate_adapter(name: str) -> AdapterOrigin:
    """Pin down which adapter a folder or a name on the Hub stands for. One on the Hub is downloaded."""
    commit = None if Path(name).is_dir() else locate_on_hub(ModelSettings(name=name), "adapter").digest
    folder = _folder(name, commit)
    base = _base(folder, _read_config(folder, name))
    return AdapterOrigin(name, commit or _folder_digest(folder), base)


def validate_adapter(source: Adapter, skeleton: torch.nn.Module) -> None:
    """Refuse an adapter that does not fit, by loading it onto a model without weights."""
    try:
        # This runs in the caller's process, and seeds it.
        with torch.random.fork_rng([]), torch.device("meta"), warnings.catch_warnings(action="ignore"):
            load_adapter(copy.deepcopy(skeleton), source)
    except InputError as error:
        if not needs_weights(error):
            raise


def load_adapter(bare: Any, source: Adapter) -> Any:
    """The bare model with the adapter. Raises InputError unless each has a place for all of the other."""
    with _as_planned(source) as folder:
        _read_config(folder, source.adapter)
        run = _training_of(folder)
        try:
            return with_adapter(bare, folder, source.model, run.seed if run else 0, strict=True)
        except Exception as error:  # PEFT, torch and safetensors each raise their own kinds.
            if is_out_of_memory(error):
                raise
            raise InputError(
                f"adapter: {source.adapter} does not load onto {source.model.name}. Check that its files are "
                f"whole, and set `model` to the one that it was trained on. PEFT says: {describe(error)}"
            ) from error


def adapter_bytes(source: Adapter) -> int:
    with _as_planned(source) as folder:
        return sum(path.stat().st_size for path in _files(folder))


@contextmanager
def _as_planned(source: Adapter) -> Iterator[Path]:
    """The adapter's folder. Raises InputChangedError afterwards if its files are not those planned."""
    on_hub = len(source.adapter_digest) == _COMMIT_LENGTH  # A folder's hash is longer.
    folder = _folder(source.adapter, source.adapter_digest if on_hub else None)
    try:
        yield folder
    finally:
        if not on_hub and _folder_digest(folder) != source.adapter_digest:
            raise InputChangedError(f"The adapter in {source.adapter}")


def _folder(name: str, commit: str | None) -> Path:
    """Where the adapter's files are on this machine, once those of a Hub commit are downloaded."""
    if commit is None:
        return Path(name)
    try:
        folder = Path(huggingface_hub.hf_hub_download(name, _CONFIG, revision=commit)).parent
        for file in _WEIGHTS:
            with suppress(huggingface_hub.errors.EntryNotFoundError):
                huggingface_hub.hf_hub_download(name, file, revision=commit)
                break
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(f"adapter: cannot get {_CONFIG} and weights of {name}: {describe(error)}") from error
    return folder


def _files(folder: Path) -> list[Path]:
    """The files that PEFT reads, as far as they are there."""
    return [folder / name for name in (_CONFIG, *_WEIGHTS) if (folder / name).is_file()][:2]


def _folder_digest(folder: Path) -> str:
    return digest({path.name: file_digest(path) for path in _files(folder)})


def _read_config(folder: Path, name: str) -> dict[str, Any]:
    """The adapter's configuration. Raises InputError unless it is one that can be loaded and asked."""
    path = folder / _CONFIG
    if not path.is_file() and (folder / "config.json").is_file():
        raise InputError(f"adapter: {name} holds a whole model, and no adapter. Name it as a `model`.")
    if not path.is_file() or len(_files(folder)) < 2:
        raise InputError(
            f"adapter: {name} does not hold an {_CONFIG} and weights. "
            "Name a folder that `tuneoff export` or PEFT's save_pretrained wrote."
        )
    config = _read_mapping(path)
    kind, task = str(config.get("peft_type")), config.get("task_type")
    if kind not in PEFT_TYPE_TO_CONFIG_MAPPING:
        reason = f"its {_CONFIG} is damaged, or names no peft_type that this version of PEFT has"
    elif task not in (None, "CAUSAL_LM"):
        reason = f"its task_type is {task!r:.40}, and only CAUSAL_LM writes text"
    elif config.get("megatron_config"):
        reason = "its megatron_config would have PEFT import a module of the adapter's choosing"
    elif not (reason := NEEDS_OTHER_INPUTS.get(kind, "")):
        return config
    raise InputError(f"adapter: {name} cannot be used: {reason}.")


def _read_mapping(path: Path) -> dict[str, Any]:
    """A JSON file's object. It is empty if the file is missing, damaged or too large."""
    with suppress(OSError, ValueError, RecursionError):
        if path.stat().st_size <= _LARGEST_CONFIG_BYTES and isinstance(found := read_json(path), dict):
            return found
    return {}


def _training_of(folder: Path) -> TrainSpec | None:
    """The training that saved this folder, if it is a run's `weights`."""
    run = JobFolder(folder.resolve().parent)
    with suppress(InputError):  # Not every spec.json is ours.
        return run.read_spec().training if run.weights == folder.resolve() and run.exists() else None
    return None


def _base(folder: Path, config: dict[str, Any]) -> ModelSettings | None:
    """The base model that the configuration names. tuneoff's own adapters also know its type of weights."""
    export, run = _read_mapping(folder / _EXPORT_RECORD), _training_of(folder)
    name = export.get("base_path") or config.get("base_model_name_or_path")
    if not isinstance(name, str) or not name:
        return None
    # Not the run's trust_remote_code, which only the user can grant.
    given = run.model.model_dump(exclude={"trust_remote_code"}) if run else {}
    given |= {"dtype": export["dtype"]} if "dtype" in export else {}
    with suppress(OSError, ValueError):  # A name that is neither a folder nor possible on the Hub.
        if local := next((path for path in (folder / name, Path(name)) if path.is_dir()), None):
            return ModelSettings.model_validate(given | {"name": str(local.resolve()), "revision": None})
        validate_repo_id(name)
        return ModelSettings.model_validate(given | {"name": name, "revision": config.get("revision")})
    return None
