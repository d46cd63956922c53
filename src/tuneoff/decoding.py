"""Turn the bytes of someone's file into text."""

import re
from collections.abc import Iterable

from charset_normalizer import from_bytes

from tuneoff.errors import InputError

# With more to choose from, such as cp932 or cp1251, ordinary Western files come out garbled.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# charset-normalizer's measure of how unlike text a reading is. Russian read as cp1252 gives 1.5.
_MOST_CHAOS = 1
# It looks at a few short pieces, so they must be the ones that tell. Fours keep UTF-32 aligned.
_PLAIN_STRETCH = re.compile(rb"(?<=[\t-~]{8})(?:[\t-~]{4})+(?=[\t-~]{8})")
# UTF-8's accents, quotes and emoji, as in "cafÃ©".
_UTF8_AS_CP1252 = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80|\xf0\x9f")


def detect_encoding(chunks: Iterable[bytes]) -> str:
    """The encoding of a file's bytes. UTF-8 where none fits, so that reading names the line at fault."""
    sample = b"".join(_PLAIN_STRETCH.sub(b"", chunk) for chunk in chunks)
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=2, preemptive_behaviour=False)
    # Not `best()`, which takes valid UTF-8 for cp1252 where the text is full of code or maths.
    match = min(matches, key=lambda each: each.encoding != "utf_8", default=None)
    if not match or (match.chaos >= _MOST_CHAOS and not match.bom):
        return "utf_8"
    return "utf_8" if match.encoding == "cp1252" and _UTF8_AS_CP1252.search(sample) else match.encoding


def decode(content: bytes, origin: str) -> str:
    """A whole file as text, without a byte-order mark or DOS's end-of-file mark."""
    try:
        return content.decode(detect_encoding([content])).lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{origin}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
