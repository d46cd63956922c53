"""JSON Lines, JSON arrays and JSON documents."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from tuneoff.errors import InputError
from tuneoff.files import unique_keys
from tuneoff.tasks.reading.json_shapes import is_turn, to_rows, unpack_document
from tuneoff.tasks.reading.row import MAX_ROW_CHARACTERS, Request, Row, SpelledFloat, check_limits, too_deep
from tuneoff.tasks.reading.text_file import open_text

MAX_DOCUMENT_BYTES = 2**30

# Commas between rows are optional, so a trailing one, or one after each line, does no harm.
_BETWEEN_ROWS = re.compile(r"(?:[\s,\x1a\x1e]|\xef\xbb\xbf|\xc2\xa0)*+", re.ASCII)
_DECODER = json.JSONDecoder(parse_float=SpelledFloat, object_pairs_hook=unique_keys)


class _Value(NamedTuple):
    place: str
    content: Any
    in_array: bool = False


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
        values = _by_line(file, request)
        match head := list(islice(values, 2)):
            case [_Value(_, dict(document), in_array=False)] if items := unpack_document(document, request):
                head = [_Value(f"{request.path}, item {at}", item) for at, item in enumerate(items, start=1)]
        for place, content, _ in chain(head, values):
            yield from to_rows(place, content)


def _by_line(file: TextIO, request: Request) -> Iterator[_Value]:
    """The object on each line. From the first line that is not one, the rest is read as a whole."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""), start=1):
        if line.isspace():
            continue
        try:
            content = _DECODER.decode(line.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            content = None
        if isinstance(content, dict):
            yield _Value(f"{request.path}, line {number}", content)
        else:
            yield from _by_value(_rest(line, file, f"{request.path}, line {number}"), number, request)


def _rest(start: str, file: TextIO, place: str) -> str:
    """The rest of a file, as a character for each UTF-8 byte. One emoji would quadruple plain text's size."""
    content = bytearray(start.encode())
    while more := file.read(2**20):
        content += more.encode()
        if len(content) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{place}: this is not one JSON object, and only JSON Lines may be over "
                f"{MAX_DOCUMENT_BYTES >> 20:,} MiB. Correct the line, or put each row on its own."
            )
    return content.decode("latin-1")


def _by_value(text: str, line: int, request: Request) -> Iterator[_Value]:
    """The values in a text that starts on `line`. An array gives its items, unless it is a chat."""
    at, counted, in_array = 0, 0, False
    while (at := _next(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        place = f"{request.path}, line {line}"
        try:
            if text[at] == "]" if in_array else _opens_rows(text, at, request):
                at, in_array = at + 1, not in_array
                continue
            content, end = _DECODER.raw_decode(text, at)
            if not (piece := text[at:end]).isascii():
                content = _DECODER.decode(piece.encode("latin-1").decode())
        except RecursionError:
            raise too_deep(place) from None
        except ValueError as error:
            fault = str(error).partition(";")[0]
            if isinstance(error, json.JSONDecodeError):
                fault = error.msg.removesuffix(" at").removesuffix(" starting")
                if later := text.count("\n", at, error.pos):
                    fault += f", on line {line + later}"
            raise InputError(f"{place}: the row is not valid JSON ({fault}). Correct or remove it.") from None
        yield _Value(place, content, in_array)
        at = end
    if in_array:
        raise InputError(
            f"{request.path}, line {line}: the array has no closing ]. The file may be cut short."
        )


def _next(text: str, at: int) -> int:
    return gap.end() if (gap := _BETWEEN_ROWS.match(text, at)) else at


def _opens_rows(text: str, at: int, request: Request) -> bool:
    if text[at] != "[":
        return False
    try:
        return not is_turn(_DECODER.raw_decode(text, _next(text, at + 1))[0], request.expected)
    except ValueError:  # It is empty, or its first row is about to be reported.
        return True
