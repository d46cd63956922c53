"""The folder of tokens: an Arrow file for each split, which every worker maps and none copies."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tuneoff.errors import DamagedError, InputError
from tuneoff.files import digest, file_digest, read_json, write_json
from tuneoff.spec.data import SplitName
from tuneoff.tasks.tokens import format_1

VERSION = 2
_MANIFEST = "tokens.json"
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "reference": pa.large_string(),
        "alternatives": pa.list_(pa.string()),
        "tokens": pa.list_(pa.int32()),
        "trained": pa.list_(pa.bool_()),
        "prompt_length": pa.int64(),
        "uncut_length": pa.int64(),
        "target_length": pa.int64(),
    }
)


@dataclass(frozen=True, slots=True)
class TokenRow:
    id: str
    reference: str
    alternatives: tuple[str, ...]
    tokens: NDArray[np.int32]
    trained: NDArray[np.bool_]
    """True where that token is a target."""
    prompt_length: int
    uncut_length: int
    """The length before `max_length`."""
    target_length: int
    """The length of the last target with its stop token, before `max_length`."""


class TokenizedSplit:
    """The rows of one split, by column."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._tokens, self._trained = table["tokens"], table["trained"]
        self.lengths: NDArray[np.int64] = np.concatenate(
            [chunk.value_lengths() for chunk in self._tokens.chunks], dtype=np.int64
        )
        self.prompt_lengths: NDArray[np.int64] = table["prompt_length"].to_numpy()
        self.uncut_lengths: NDArray[np.int64] = table["uncut_length"].to_numpy()
        self.target_lengths: NDArray[np.int64] = table["target_length"].to_numpy()

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def ids(self) -> list[str]:
        return list(self._table["id"].to_pylist())

    @cached_property
    def references(self) -> list[str]:
        return list(self._table["reference"].to_pylist())

    @cached_property
    def alternatives(self) -> list[list[str]]:
        return list(self._table["alternatives"].to_pylist())

    def tokens(self, index: int) -> NDArray[np.int64]:
        return np.array(self._tokens[index].values, np.int64)

    def trained(self, index: int) -> NDArray[np.bool_]:
        return np.array(self._trained[index].values)

    def prompt(self, index: int) -> NDArray[np.int64]:
        """The tokens that generation starts from."""
        return self.tokens(index)[: self.prompt_lengths[index]]

    def select(self, indices: list[int]) -> Self:
        """These rows, as a split of their own."""
        return type(self)(self._table.take(indices))

    def count_trained(self) -> int:
        return sum(chunk.flatten().true_count for chunk in self._trained.chunks)

    @cached_property
    def digest(self) -> str:
        """A hash of all that a loss depends on: the tokens, and which of them are targets."""
        hashed = hashlib.sha256()
        for index in range(len(self)):
            hashed.update(self.tokens(index).astype("<i4").tobytes() + self.trained(index).tobytes())
        return hashed.hexdigest()


@dataclass(frozen=True)
class Tokenized:
    splits: dict[SplitName, TokenizedSplit]
    digest: str
    """A hash of the folder's files."""
    stop_token_ids: tuple[int, ...]
    """The tokens that end a reply, the trained one first."""
    default_max_new_tokens: int
    max_length: int | None
    notes: tuple[str, ...]
    """What had to be adapted to this tokenizer."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Map the folder's files. Raises DamagedError unless they are those that were written."""
        try:
            manifest = read_json(folder / _MANIFEST)
            is_newer = manifest["version"] > VERSION
            if not is_newer and manifest["digest"] == _folder_digest(folder, manifest):
                read = format_1.read_split if manifest["version"] == 1 else _read_split
                return cls(
                    {name: TokenizedSplit(read(folder, name)) for name in get_args(SplitName)},
                    manifest["digest"],
                    tuple(manifest["stop_token_ids"]),
                    manifest["default_max_new_tokens"],
                    manifest["max_length"],
                    tuple(manifest["notes"]),
                )
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            is_newer = False
        if is_newer:
            raise InputError(f"{folder} was written by a later release. Upgrade tuneoff.")
        raise DamagedError(
            f"The tokens in {folder} are missing or damaged. Run the study again to make them."
        )

    @property
    def training_digest(self) -> str:
        """A hash of the data that a training reads."""
        return digest([self.splits["train"].digest, self.splits["validation"].digest])

    def prediction_digest(self, name: SplitName) -> str:
        """A hash of the data that the predictions for a split depend on, and of what they store."""
        split = self.splits[name]
        rows = [split.ids, split.prompt_lengths.tolist(), split.references, split.alternatives]
        return digest([split.digest, rows, self.stop_token_ids])


def write_split(folder: Path, split: SplitName, batches: Iterable[Sequence[TokenRow]]) -> NDArray[np.int64]:
    """Write a split a batch at a time, and return the lengths of its targets."""
    target_lengths: list[int] = []
    with pa.ipc.new_file(str(folder / f"{split}.arrow"), _SCHEMA) as file:
        for rows in batches:
            columns = {name: [getattr(row, name) for row in rows] for name in _SCHEMA.names}
            file.write_batch(pa.record_batch(columns, _SCHEMA))
            target_lengths += columns["target_length"]
    return np.array(target_lengths)


def write_manifest(
    folder: Path, *, stop_token_ids: list[int], max_new_tokens: int, max_length: int | None, notes: list[str]
) -> None:
    manifest = {
        "version": VERSION,
        "stop_token_ids": stop_token_ids,
        "default_max_new_tokens": max_new_tokens,
    }
    manifest |= {"max_length": max_length, "notes": notes}
    write_json(folder / _MANIFEST, manifest | {"digest": _folder_digest(folder, manifest)})


def _read_split(folder: Path, split: SplitName) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(folder / f"{split}.arrow"))).read_all()


def _folder_digest(folder: Path, manifest: dict[str, Any]) -> str:
    facts = {key: manifest[key] for key in ("version", "stop_token_ids", "default_max_new_tokens")}
    files = folder.glob("[!.]*.bin" if manifest["version"] == 1 else "[!.]*.arrow")
    return digest([facts, {path.name: file_digest(path) for path in files}])
