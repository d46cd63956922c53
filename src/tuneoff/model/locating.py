"""Pin down which weights a model's name stands for: a folder's files, or a commit on the Hub."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError
from huggingface_hub.file_download import repo_folder_name

from tuneoff.errors import InputChangedError, InputError, listed
from tuneoff.files import digest, file_digest, write_text
from tuneoff.spec import ModelSettings, Pretrained

Kind = Literal["model", "adapter"]

_HUB_TIMEOUT_SECONDS = 10
_CONFIGS = {"model": "config.json", "adapter": "adapter_config.json"}
_WEIGHT_SUFFIXES = {".safetensors", ".bin"}
_MODEL_SUFFIXES = _WEIGHT_SUFFIXES | {".json", ".model", ".txt", ".jinja", ".tiktoken", ".py"}


@dataclass(frozen=True)
class ModelOrigin:
    name: str
    digest: str
    """What identifies the weights: the Hub commit, or a hash of the folder's files."""
    commit: str | None = None
    created_at: str | None = None


def locate_model(settings: ModelSettings) -> ModelOrigin:
    """Pin down which weights a name stands for, without loading them."""
    folder = Path(settings.name)
    if not folder.is_dir():
        return locate_on_hub(settings, "model")
    files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES and path.is_file())
    if folder / _CONFIGS["model"] not in files or not any(path.suffix in _WEIGHT_SUFFIXES for path in files):
        raise InputError(
            f"model: {folder} does not hold a config.json and weights. "
            "Name a folder that a model's save_pretrained wrote."
        )
    return ModelOrigin(settings.name, digest({path.name: file_digest(path) for path in files}))


def require_unchanged(source: Pretrained) -> None:
    """Raise InputChangedError if a local model's files are not those planned. A Hub commit cannot change."""
    if source.model.revision is None:
        with suppress(InputError, OSError):
            if Path(source.model.name).is_dir() and locate_model(source.model).digest == source.model_digest:
                return
        raise InputChangedError(f"The model in {source.model.name}")


def is_only_in_cache(settings: ModelSettings, file: str) -> bool:
    """Whether the local cache has this file of a Hub model, while the Hub is busy or out of reach."""
    if Path(settings.name).is_dir() or _cached_file(settings, file) is None:
        return False
    try:
        huggingface_hub.model_info(settings.name, revision=settings.revision, timeout=_HUB_TIMEOUT_SECONDS)
    except Exception:
        return True
    return False


def gated_advice(error: BaseException | None) -> str | None:
    """What to do about an error that the Hub's refusal of a gated model caused."""
    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if error is None:
        return None
    return "it is gated. Ask for access on its page on the Hub, then log in with `hf auth login`."


def locate_on_hub(settings: ModelSettings, kind: Kind) -> ModelOrigin:
    """The commit that a name stands for, by the Hub or else by the local cache."""
    name, revision = settings.name, settings.revision
    try:
        info = huggingface_hub.model_info(name, revision=revision, timeout=_HUB_TIMEOUT_SECONDS)
        if not info.sha:
            raise ValueError("its answer names no commit")
    except Exception as error:  # Offline, refused or misnamed: the local cache may still hold it.
        logging.getLogger(__name__).debug("The Hub did not describe %s: %s", name, error)
        commit = _cached_commit(settings, kind)
        if commit is None:
            raise _not_found(settings, kind, error) from None
        return ModelOrigin(name, commit, commit)
    if revision != info.sha:
        _remember_commit(settings, info.sha)
    return ModelOrigin(name, info.sha, info.sha, info.created_at.isoformat() if info.created_at else None)


def _remember_commit(settings: ModelSettings, commit: str) -> None:
    """Note which commit the branch or tag names, for when the Hub is out of reach.

    The Hub's client does so only for a download by that name, and all of ours are by commit. Its own
    `refs` are no place for this: other programs read them, and the download may never come.
    """
    with suppress(OSError):  # A shared cache may be read-only.
        write_text(_commit_note(settings), commit, durable=False)


def _commit_note(settings: ModelSettings) -> Path:
    name = digest([settings.name, settings.revision])
    return Path(huggingface_hub.constants.HF_ASSETS_CACHE, "tuneoff", "commits", name)


def _cached_commit(settings: ModelSettings, kind: Kind) -> str | None:
    """The commit that the cache has for this revision. Without a revision, its only commit will do."""
    with suppress(OSError, ValueError):
        noted = _commit_note(settings).read_text()
        if _cached_file(settings.model_copy(update={"revision": noted}), _CONFIGS[kind]):
            return noted
    if config := _cached_file(settings, _CONFIGS[kind]):
        return config.parent.name
    if settings.revision:
        return None
    try:
        snapshots = _cache_folder(settings) / "snapshots"
    except ValueError:  # A path, say, which is no name on the Hub.
        return None
    commits = sorted(path.parent.name for path in snapshots.glob(f"*/{_CONFIGS[kind]}"))
    if len(commits) > 1:
        cure = "Name one as model.revision." if kind == "model" else "Name the folder of one of them."
        raise InputError(
            f"{kind}: the Hub did not say which commit of {settings.name} is the latest, and the local cache "
            f"has {listed(commits)}. {cure}"
        )
    return commits[0] if commits else None


def _cached_file(settings: ModelSettings, file: str) -> Path | None:
    try:
        found = huggingface_hub.try_to_load_from_cache(settings.name, file, revision=settings.revision)
    except (OSError, ValueError):
        return None
    return Path(found) if isinstance(found, str) else None


def _cache_folder(settings: ModelSettings) -> Path:
    folder = repo_folder_name(repo_id=settings.name, repo_type="model")
    return Path(huggingface_hub.constants.HF_HUB_CACHE, folder)


def _not_found(settings: ModelSettings, kind: Kind, error: Exception) -> InputError:
    model = repr(settings.name) + (f" at revision {settings.revision!r}" if settings.revision else "")
    if advice := gated_advice(error):
        return InputError(f"{kind}: cannot load {model}: {advice}")
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else 0
    if status == 429 or status >= 500:
        return InputError(
            f"{kind}: the Hub is busy (HTTP {status}), and the local cache does not have {model}. "
            "Try again in a few minutes."
        )
    return InputError(
        f"{kind}: cannot find {model} as a folder, on the Hub or in the local cache. "
        "Check the spelling and the network; a gated or private model also needs `hf auth login`."
    )
