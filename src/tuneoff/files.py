"""Atomic writes, strict JSON and JSON Lines, on the standard library alone."""

import errno
import hashlib
import json
import math
import os
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]

# Strict JSON has no NaN or infinity, and null would mean "not measured", so they are tagged.
_FLOAT_TAG = "$float"
_NON_FINITE = ("nan", "inf", "-inf")
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# Libraries written in Rust or C++ pass on the words alone. Windows has its own, and none for a quota.
_UNWRITABLE_WORDS = (
    *(words for words in map(os.strerror, _UNWRITABLE) if words != "Unknown error"),
    "There is not enough space on the disk",
)
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1)


def to_json(value: Any, *, indent: int | None = None, sort_keys: bool = False) -> str:
    """Strict JSON that `from_json` reads back as it was, NaN and infinities included."""
    try:
        return json.dumps(value, allow_nan=False, indent=indent, sort_keys=sort_keys)
    except ValueError:
        return json.dumps(_tag_floats(value), allow_nan=False, indent=indent, sort_keys=sort_keys)


def from_json(text: str | bytes) -> Any:
    return json.loads(text, object_hook=_untag_float)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON decoder's `object_pairs_hook`. Without it, a repeated key silently loses a value."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice; keep one")
    return mapping


def value_at(document: Any, *keys: str) -> Any:
    """What nested mappings hold under these keys, or None where one is missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def _tag_floats(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT_TAG: str(float(value))}
    if isinstance(value, Mapping):
        return {key: _tag_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tag_floats(item) for item in value]
    return value


def _untag_float(mapping: dict[str, Any]) -> Any:
    if len(mapping) == 1 and mapping.get(_FLOAT_TAG) in _NON_FINITE:
        return float(mapping[_FLOAT_TAG])
    return mapping


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well.

    The block makes a file or a folder there. A reader never sees a part of the new content. An old file is
    replaced atomically, while an old folder is moved aside first, so that nobody sees a part of it either.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch, old = (path.with_name(f".{uuid.uuid4().hex[:12]}.partial") for _ in range(2))
    try:
        yield scratch
        if scratch.is_dir() and os.path.lexists(path):
            rename(path, old)
        rename(scratch, path)
        remove(old)
    finally:
        # Windows cannot delete a file that the failed block still has mapped. The first error says more.
        with suppress(PermissionError):
            remove(scratch)


def rename(source: Path, target: Path) -> None:
    """Rename a file or a folder atomically. It replaces a file of that name."""
    _retrying(lambda: source.replace(target))


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        _retrying(lambda: shutil.rmtree(path))
    else:
        _retrying(lambda: path.unlink(missing_ok=True))


def link_or_copy(source: Path, target: Path) -> None:
    """Copy a folder whose files never change. They take no more room where the file system has hard links."""
    try:
        shutil.copytree(source, target, symlinks=True, copy_function=os.link)
    except OSError:
        remove(target)
        shutil.copytree(source, target, symlinks=True)


def _retrying(change: Callable[[], object]) -> None:
    """Retry a rename or a deletion, which Windows denies while a reader or a virus scan has a file open."""
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            change()
            return
        time.sleep(seconds)
    change()


def remove_unfinished(folder: Path) -> None:
    """Delete what `replacing` left in a folder when its process was killed."""
    for scratch in folder.glob(f".{'[0-9a-f]' * 12}.partial"):
        remove(scratch)


def why_unwritable(error: BaseException | None) -> str | None:
    """The system's words, if a full or read-only disk lies behind this error."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            return error.strerror
        for words in _UNWRITABLE_WORDS:
            if words in str(error):
                return words
        error = error.__cause__ or error.__context__
    return None


def write_text(path: StrPath, text: str, *, durable: bool = True) -> None:
    """Write a whole UTF-8 file atomically. A durable one also outlasts a power cut."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: StrPath, value: Any, *, durable: bool = True) -> None:
    write_text(path, to_json(value, indent=2) + "\n", durable=durable)


def read_json(path: StrPath) -> Any:
    return from_json(Path(path).read_bytes())


def write_jsonl(path: StrPath, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(to_json(row) + "\n" for row in rows))


def read_jsonl(path: StrPath) -> Iterator[Any]:
    """The rows of a file that tuneoff wrote, up to the last whole one: its writer may still be at work."""
    with Path(path).open("rb") as file:
        for line in file:
            if not line.strip():
                continue
            try:
                yield from_json(line)
            except ValueError:
                if line.endswith(b"\n"):
                    raise


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(to_json(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: StrPath) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def size_bytes(folder: StrPath) -> int:
    """The size of all files in and below a folder."""
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
