"""A row of any source, the request that readers serve, and the limits that they share."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from tuneoff.errors import InputError, suggest
from tuneoff.spec.data import Source, SplitName

MAX_ROW_CHARACTERS = 5_000_000
MAX_DEPTH = 64
MAX_COLUMNS = 20_000
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_PACKING_RATIO = 100

_SEPARATORS = re.compile(r"[\s_\-\ufeff\u200b]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Request:
    source: Source
    split: SplitName = "train"
    """The split to take from a folder that holds several."""
    expected: frozenset[str] = frozenset()
    """Folded names that columns are likely to have. They tell a header from a title above it."""
    notes: list[str] = field(default_factory=list)
    """Where readers write what they guessed or passed over, for the user to see."""
    keep_blank: bool = False
    """Whether a blank line is a row with an empty cell, in a table of one column."""

    @property
    def path(self) -> Path:
        return Path(self.source.path)


class SpelledFloat(float):
    """A number in a JSON file that remembers how it was typed, so that 1.50 stays 1.50."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Its file and line, for messages."""
    names: tuple[str, ...]
    values: Sequence[Any]

    def has(self, column: str) -> bool:
        return fold(column) in _positions(self.names)

    def value(self, column: str) -> Any:
        positions = _positions(self.names).get(fold(column))
        if positions is None:
            raise self.error(f"there is no column {column!r}. {suggest(column, filter(None, self.names))}")
        if len(positions) > 1:
            raise self.error(f"{len(positions)} columns are named {column!r}. Rename all but one.")
        return self.values[positions[0]]

    def text(self, column: str) -> str:
        return self.as_text(self.value(column))

    def optional_text(self, column: str) -> str:
        return self.text(column) if self.has(column) else ""

    def as_text(self, value: Any) -> str:
        """A value from this row as a model should read it: as typed, or as JSON if it has parts."""
        match value:
            case str():
                text = value
            case SpelledFloat():
                text = value.spelling
            case None:
                text = ""
            case float() if math.isnan(value):
                text = ""
            case bytes():
                raise self.error("a cell holds bytes, not text. Use a column of text.")
            case bool() | list() | dict():
                text = json.dumps(value, ensure_ascii=False, default=str)
            case _:
                text = str(value)
        if not text.isascii() and (half := _SURROGATE.search(text)):
            raise self.error(f"{half[0]!a} is half of a character, as when an emoji is cut. Remove it.")
        return text

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")


def all_columns(rows: Sequence[Row]) -> Row:
    """The first row, filled out with the columns that only later ones have, as can happen in JSON."""
    cells: dict[str, tuple[str, Any]] = {}
    for row in rows:
        for name, value in zip(row.names, row.values, strict=True):
            cells.setdefault(fold(name), (name, value))
    return Row(
        rows[0].place, tuple(name for name, _ in cells.values()), [value for _, value in cells.values()]
    )


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A column's name without the differences that mean nothing: letter case, spaces, dashes."""
    return _SEPARATORS.sub("_", unicodedata.normalize("NFKC", name)).strip("_").casefold()


@lru_cache(maxsize=64)
def _positions(names: tuple[str, ...]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(fold(name), []).append(position)
    return positions


def too_long(place: str) -> InputError:
    return InputError(
        f"{place}: the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Split it, or look for a quote or bracket that is never closed."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: the row is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


def check_limits(place: str, values: Sequence[Any]) -> int:
    """Refuse a row that is too wide, deep or long. Returns its length in characters."""
    if len(values) > MAX_COLUMNS:
        raise InputError(f"{place}: there are more than {MAX_COLUMNS:,} columns. Put each example in a row.")
    if (length := sum(_lengths(place, values, depth=1))) > MAX_ROW_CHARACTERS:
        raise too_long(place)
    return length


def _lengths(place: str, values: Any, depth: int) -> Iterator[int]:
    if depth > MAX_DEPTH:
        raise too_deep(place)
    for value in values:
        if isinstance(value, str):
            yield len(value)
        elif isinstance(value, list | dict):
            yield sum(_lengths(place, value.values() if isinstance(value, dict) else value, depth + 1))


def check_unpacked_size(path: Path, unpacked_bytes: int) -> None:
    """Refuse a file that unpacks to far more than its size. Real text packs to a tenth or so."""
    if unpacked_bytes > MAX_UNPACKED_BYTES and unpacked_bytes > MAX_PACKING_RATIO * path.stat().st_size:
        raise InputError(
            f"{path}: it unpacks to over {MAX_UNPACKED_BYTES // 2**20} MiB and {MAX_PACKING_RATIO} times "
            "its size, which is the limit. If it is real data, save it uncompressed, as CSV or JSON Lines."
        )
