"""Upload an export to the Hugging Face Hub, in one commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from tuneoff.errors import InputError
from tuneoff.exports.local_paths import for_upload

# Left over from another model, any of these could be loaded in place of the new one.
_MODEL_FILES = ("adapter_*", "config.json", "*.safetensors", "*.index.json", "pytorch_model*", "*.jinja")


def validate_repository(name: str, *, private: bool, force: bool) -> str:
    """Refuse before any work what would be refused after it. Returns the name with its owner."""
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise InputError(f"--push: {name!r} will not do. Write it as OWNER/NAME. {error}") from None
    api = HfApi()
    with _explained(name, "Nothing was written."):
        name = name if "/" in name else f"{api.whoami()['name']}/{name}"
        try:
            _files_to_replace(api, name, private=private, force=force)
        except RepositoryNotFoundError:
            return name
    return name


def upload(folder: Path, name: str, *, private: bool, force: bool) -> str:
    """Upload the folder, and return the repository's address."""
    api = HfApi()
    files = {
        path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()
    }
    with _explained(name, f"The export itself is complete, in {folder}."):
        address = api.create_repo(name, private=private, exist_ok=True)
        # Asked again, because a repository that was there already keeps its visibility.
        present = _files_to_replace(api, name, private=private, force=force)
        stale = [file for file in present - set(files) if "/" not in file and _is_model_file(file)]
        operations = [
            *(CommitOperationDelete(file) for file in sorted(stale)),
            *(CommitOperationAdd(file, for_upload(path)) for file, path in files.items()),
        ]
        api.create_commit(name, operations, commit_message="Add the export from tuneoff")  # type: ignore[arg-type]
    return str(address)


def _files_to_replace(api: HfApi, name: str, *, private: bool, force: bool) -> set[str]:
    info = api.model_info(name)
    if private and not info.private:
        raise InputError(f"--push: {name} exists and is public. Pass --public, or name another repository.")
    files = {file.rfilename for file in info.siblings or ()}
    if any(map(_is_model_file, files)) and not force:
        raise InputError(f"--push: {name} already holds a model. Pass --force to replace it.")
    return files


def _is_model_file(file: str) -> bool:
    return any(fnmatch(file, pattern) for pattern in _MODEL_FILES)


@contextmanager
def _explained(name: str, outcome: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {outcome}") from None
    except Exception as error:  # The client passes on the errors of its transport, of several kinds.
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"--push: cannot upload to {name}. Check the network, and that `hf auth login` has a token "
            f"that may write there. {outcome} The Hub's client says: {reason}"
        ) from error
