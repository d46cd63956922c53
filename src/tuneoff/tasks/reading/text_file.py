"""Open a file as text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from tuneoff.decoding import detect_encoding
from tuneoff.errors import InputError
from tuneoff.tasks.reading.row import MAX_ROW_CHARACTERS, Request, check_unpacked_size, too_long


def open_text(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(_open_bytes(path), encoding)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), start=1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_long(f"{path}, line {number}")
            # Files that were joined have a byte-order mark at the start of each part.
            yield line.lstrip("\ufeff")


def find_encoding(request: Request) -> str:
    """The file's encoding, as the source names it or as detected. The whole file must read in it."""
    path, named = request.path, request.source.encoding
    encoding = named or detect_encoding(_chunks(path)).replace("_", "-")
    _validate_text(path, encoding)
    if not named and encoding not in ("utf-8", "utf-16", "utf-32"):
        request.notes.append(
            f"{path} is not UTF-8 and was read as {encoding}. If letters look wrong, "
            "save it as UTF-8 or set this source's `encoding`."
        )
    return encoding


def _validate_text(path: Path, encoding: str) -> None:
    """Name the first line that does not decode or that holds a zero byte."""
    try:
        "".encode(encoding)  # Refuses codecs such as `zip`, which are not for text.
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(f"{path}: unknown encoding {encoding!r}. Use a name such as cp1252.") from None
    line = 1
    for chunk in chain(_chunks(path), [b""]):
        try:
            text, zero, _ = decoder.decode(chunk, final=not chunk).partition("\0")
        except UnicodeError as error:
            line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            raise InputError(
                f"{path}, line {line}: this is not {encoding} text; the file may mix encodings or be cut "
                "short. Save it as UTF-8, or set this source's `encoding`, such as cp1251 or cp932."
            ) from None
        line += text.count("\n")
        if zero:
            raise InputError(f"{path}, line {line}: a zero byte, so this is not text. Export it again.")


def _chunks(path: Path) -> Iterator[bytes]:
    with _open_bytes(path) as file:
        while chunk := file.read(2**20):
            check_unpacked_size(path, file.tell())
            yield chunk


def _open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if packed else path.open("rb")
