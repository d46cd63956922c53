"""The folder of tokens: flat arrays that every worker maps and none copies.

tokens.json        the version, the digest and what holds for all splits
SPLIT.COLUMN.bin   the values of every row, end to end
"""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args, overload

import numpy as np
from numpy.typing import NDArray

from tuneoff.errors import TuneoffError
from tuneoff.files import digest, file_digest, read_json, write_json
from tuneoff.spec.data import SplitName

VERSION = 1
_MANIFEST = "tokens.json"
_TYPES = {
    "tokens": "<i4",
    "trained": "?",
    "ids": "u1",
    "references": "u1",
    "lengths": "<i8",
    "id_bytes": "<i8",
    "reference_bytes": "<i8",
    "prompt_lengths": "<i8",
    "uncut_lengths": "<i8",
    "target_lengths": "<i8",
}


@dataclass(frozen=True, slots=True)
class TokenRow:
    id: str
    reference: str
    tokens: NDArray[np.int32]
    trained: NDArray[np.bool_]
    prompt_length: int
    uncut_length: int
    target_length: int


def append_rows(folder: Path, split: SplitName, rows: Sequence[TokenRow]) -> None:
    ids, references = [row.id.encode() for row in rows], [row.reference.encode() for row in rows]
    columns: dict[str, Any] = {
        "tokens": np.concatenate([row.tokens for row in rows]),
        "trained": np.concatenate([row.trained for row in rows]),
        "ids": np.frombuffer(b"".join(ids), np.uint8),
        "references": np.frombuffer(b"".join(references), np.uint8),
        "lengths": [len(row.tokens) for row in rows],
        "id_bytes": list(map(len, ids)),
        "reference_bytes": list(map(len, references)),
        "prompt_lengths": [row.prompt_length for row in rows],
        "uncut_lengths": [row.uncut_length for row in rows],
        "target_lengths": [row.target_length for row in rows],
    }
    for name, values in columns.items():
        with (folder / f"{split}.{name}.bin").open("ab") as file:
            file.write(np.asarray(values, _TYPES[name]).tobytes())


def write_manifest(
    folder: Path, *, stop_token_ids: list[int], max_new_tokens: int, max_length: int | None, notes: list[str]
) -> None:
    facts = {"version": VERSION, "stop_token_ids": stop_token_ids, "default_max_new_tokens": max_new_tokens}
    arrays = {path.name: file_digest(path) for path in folder.glob("*.bin")}
    write_json(
        folder / _MANIFEST,
        facts | {"digest": digest([facts, arrays]), "max_length": max_length, "notes": notes},
    )


class _Ragged:
    """Rows of different lengths in one flat array."""

    def __init__(self, values: NDArray[Any], lengths: NDArray[np.int64]) -> None:
        self._values, self._lengths, self._ends = values, lengths, np.cumsum(lengths)

    def __len__(self) -> int:
        return len(self._ends)

    def row(self, index: int) -> NDArray[Any]:
        # A copy, because torch will not wrap read-only memory.
        return self._values[self._ends[index] - self._lengths[index] : self._ends[index]].copy()

    def select(self, indices: list[int]) -> Self:
        chosen = copy.copy(self)
        chosen._lengths, chosen._ends = self._lengths[indices], self._ends[indices]
        return chosen


class _Strings(_Ragged, Sequence[str]):
    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        return self.row(index).tobytes().decode()


class TokenizedSplit:
    def __init__(self, folder: Path, split: SplitName) -> None:
        columns = {name: _mapped(folder / f"{split}.{name}.bin", dtype) for name, dtype in _TYPES.items()}
        self.ids = _Strings(columns["ids"], columns["id_bytes"])
        self.references = _Strings(columns["references"], columns["reference_bytes"])
        self.lengths: NDArray[np.int64] = columns["lengths"]
        self.prompt_lengths: NDArray[np.int64] = columns["prompt_lengths"]
        self.uncut_lengths: NDArray[np.int64] = columns["uncut_lengths"]
        """The length of each row before `max_length`."""
        self.target_lengths: NDArray[np.int64] = columns["target_lengths"]
        """The length of each row's last target with its stop token, before `max_length`."""
        self._all_trained = columns["trained"]
        self._tokens = _Ragged(columns["tokens"], self.lengths)
        self._trained = _Ragged(columns["trained"], self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def tokens(self, index: int) -> NDArray[np.int64]:
        return self._tokens.row(index).astype(np.int64)

    def trained(self, index: int) -> NDArray[np.bool_]:
        """True where that token is a target."""
        return self._trained.row(index)

    def prompt(self, index: int) -> NDArray[np.int64]:
        """The ids that generation starts from."""
        return self.tokens(index)[: self.prompt_lengths[index]]

    def select(self, indices: list[int]) -> Self:
        """These rows, as a split of their own."""
        chosen = copy.copy(self)
        for name, column in vars(self).items():
            if column is not self._all_trained:
                setattr(
                    chosen, name, column.select(indices) if isinstance(column, _Ragged) else column[indices]
                )
        chosen._all_trained = np.concatenate([self.trained(index) for index in indices])
        return chosen

    def digest(self) -> str:
        """Of its tokens, and of which of them are targets."""
        hashed = hashlib.sha256()
        for index in range(len(self)):
            hashed.update(self._tokens.row(index).tobytes() + self.trained(index).tobytes())
        return hashed.hexdigest()

    def count_trained(self) -> int:
        return int(np.count_nonzero(self._all_trained))


def _mapped(path: Path, dtype: str) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, mode="r")) if path.stat().st_size else np.empty(0, dtype)


@dataclass(frozen=True)
class Tokenized:
    splits: dict[SplitName, TokenizedSplit]
    digest: str
    stop_token_ids: tuple[int, ...]
    """The tokens that end a reply, the trained one first."""
    default_max_new_tokens: int
    max_length: int | None
    notes: tuple[str, ...]
    """What had to be adapted to this tokenizer."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = read_json(folder / _MANIFEST)
        if manifest["version"] != VERSION:
            raise TuneoffError(f"{folder} was written by another version of tuneoff. Delete it and rerun.")
        return cls(
            {name: TokenizedSplit(folder, name) for name in get_args(SplitName)},
            manifest["digest"],
            tuple(manifest["stop_token_ids"]),
            manifest["default_max_new_tokens"],
            manifest["max_length"],
            tuple(manifest["notes"]),
        )
