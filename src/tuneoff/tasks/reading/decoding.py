"""Open a file as text, whatever its compression, encoding and line ends."""

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from tuneoff.errors import InputError
from tuneoff.tasks.reading.row import MAX_ROW_CHARACTERS, Request, check_unpacked_size, too_long

_CHUNK_BYTES = 2**20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if packed else path.open("rb")


def open_text(path: Path, encoding: str) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding=encoding)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), start=1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_long(f"{path}, line {number}")
            # Files that were joined have a byte-order mark at the start of each part.
            yield line.lstrip("\ufeff")


def find_encoding(request: Request) -> str:
    """The encoding in which the whole file reads without a fault."""
    path = request.path
    with open_bytes(path) as file:
        head = file.read(_CHUNK_BYTES)
    declared = request.source.encoding or _announced_encoding(head)
    encoding = declared or "utf-8"
    if (fault := _first_fault(path, encoding)) is None:
        return encoding

    line, sample = fault
    if not declared and not _holds_utf8(head + sample):
        guess = _guess_legacy_encoding(sample)
        if guess and _first_fault(path, guess) is None:
            request.notes.append(
                f"{path} is not UTF-8 and was read as {guess}. If letters look wrong, as on line {line}, "
                "save it as UTF-8 or set this source's `encoding`."
            )
            return guess
    raise InputError(
        f"{path}, line {line}: this is not {encoding} text; the file may mix encodings or be cut short. "
        "Save it as UTF-8, or set this source's `encoding`."
    )


def _announced_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero byte beside each ASCII character.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 20, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_fault(path: Path, encoding: str) -> tuple[int, bytes] | None:
    """The first line that does not decode, and the bytes around it."""
    try:
        "".encode(encoding)  # Refuses codecs such as `zip`, which are not for text.
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(f"{path}: unknown encoding {encoding!r}. Use a name such as cp1252.") from None
    line, size = 1, 0
    with open_bytes(path) as file:
        while True:
            chunk = file.read(_CHUNK_BYTES)
            size += len(chunk)
            check_unpacked_size(path, size)
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                return line + error.object.count(b"\n", 0, error.start), error.object
            except UnicodeError:
                return line, chunk
            if (zero := text.find("\0")) >= 0:
                line += text.count("\n", 0, zero)
                raise InputError(f"{path}, line {line}: a zero byte, so this is not text. Export it again.")
            if not chunk:
                return None
            line += text.count("\n")


def _holds_utf8(sample: bytes) -> bool:
    """Whether some lines are clearly UTF-8, which another encoding would garble."""
    lines = [line for line in sample.splitlines() if not line.isascii()]
    valid = sum("\ufffd" not in line.decode(errors="replace") for line in lines)
    return valid > len(lines) / 10


def _guess_legacy_encoding(sample: bytes) -> str | None:
    # Western text has lone accents among ASCII letters. Detectors often take it for Baltic or Central
    # European, so they are asked only about scripts whose whole words are outside ASCII.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(map(len, runs)) < 2 * len(runs) + 2:
        return "cp1252"
    from charset_normalizer import from_bytes

    match = from_bytes(sample).best()
    return match.encoding if match else None
