"""JSON Lines and JSON arrays, read a row at a time, since either can be larger than memory allows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from tuneoff.errors import InputError
from tuneoff.files import unique_keys
from tuneoff.tasks.reading.decoding import open_text
from tuneoff.tasks.reading.row import (
    MAX_ROW_CHARACTERS,
    Request,
    Row,
    SpelledFloat,
    check_limits,
    fold,
    too_deep,
    too_long,
)

_CHUNK_CHARACTERS = 2**18
# Commas between rows are optional, so a trailing one, or one after each line, does no harm.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_DECODER = json.JSONDecoder(parse_float=SpelledFloat, object_pairs_hook=unique_keys)


def parse_cell(row: Row, text: str, what: str) -> Any:
    """The JSON inside a string, as when a table holds messages or a tool call holds arguments."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise too_deep(row.place) from None
    except ValueError as error:
        raise row.error(f"{what} should be JSON, but is not ({error}). Correct it.") from None
    check_limits(row.place, [value])
    return value


def read_json(request: Request, encoding: str) -> Iterator[Row]:
    with open_text(request.path, encoding) as file:
        scanner = _Scanner(file, request.path)
        first = True
        while scanner.peek():
            if scanner.take("["):
                yield from _array(scanner)
            else:
                place, value = scanner.place, scanner.value()
                if first and not scanner.peek() and (key := _wrapped_key(value, request.expected)):
                    for number, item in enumerate(value[key], start=1):
                        yield _row(f"{request.path}, item {number} of {key!r}", item)
                else:
                    yield _row(place, value)
            first = False


def _array(scanner: "_Scanner") -> Iterator[Row]:
    while not scanner.take("]"):
        if not scanner.peek():
            raise InputError(f"{scanner.place}: the array has no closing ]. The file may be cut short.")
        yield _row(scanner.place, scanner.value())


def _wrapped_key(document: Any, expected: frozenset[str]) -> str | None:
    """The key of the rows in a document such as `{"version": 1, "data": [...]}`."""
    if not isinstance(document, dict) or expected.intersection(map(fold, document)):
        return None
    keys = [key for key, value in document.items() if isinstance(value, list) and value]
    return keys[0] if len(keys) == 1 and isinstance(document[keys[0]][0], dict) else None


def _row(place: str, value: Any) -> Row:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {"messages": value}
    if not isinstance(value, dict):
        raise InputError(f'{place}: a row must be a JSON object, such as {{"text": "..."}}.')
    return Row(place, tuple(value), list(value.values()))


class _Scanner:
    """A window on a text file that moves over JSON values and counts lines."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._window, self._at, self._line = "", 0, 1

    @property
    def place(self) -> str:
        return f"{self._path}, line {self._line}"

    def peek(self) -> str:
        """Move to the next character that matters and return it, or nothing at the end."""
        while True:
            if gap := _BETWEEN_ROWS.match(self._window, self._at):
                self._move_to(gap.end())
            if self._at < len(self._window) or not self._widen():
                return self._window[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except RecursionError:
                raise too_deep(self.place) from None
            except json.JSONDecodeError as error:
                # A value that runs past the window fails in its last string or its last few characters.
                cut = error.msg.startswith("Unterminated") or len(self._window) - error.pos < 16
                if cut and len(self._window) - self._at > MAX_ROW_CHARACTERS:
                    raise too_long(self.place) from None
                if not (cut and self._widen()):
                    line = self._line + self._window.count("\n", self._at, error.pos)
                    fault = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise self._broken(fault if line == self._line else f"{fault}, on line {line}") from None
            except ValueError as error:
                raise self._broken(str(error).partition(";")[0]) from None
            else:
                self._move_to(end)
                return value

    def _broken(self, fault: str) -> InputError:
        return InputError(f"{self.place}: the row is not valid JSON ({fault}). Correct or remove it.")

    def _move_to(self, position: int) -> None:
        self._line += self._window.count("\n", self._at, position)
        self._at = position

    def _widen(self) -> bool:
        rest = self._window[self._at :]
        if more := self._file.read(max(_CHUNK_CHARACTERS, len(rest))):
            self._window, self._at = rest + more, 0
        return bool(more)
