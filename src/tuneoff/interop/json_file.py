"""Someone's JSON file, read however it was saved and within limits."""

import json
from pathlib import Path
from typing import Any

from tuneoff.decoding import decode
from tuneoff.errors import InputError
from tuneoff.files import unique_keys

MOST_BYTES = 8 << 20
MOST_DEPTH = 32


def read_object(path: Path) -> dict[str, Any]:
    """The one JSON object that a file holds."""
    too_deep = f"{path} nests its values more than {MOST_DEPTH} deep, which no file of PEFT's does."
    if not (text := _read_text(path)).strip():
        raise InputError(f"{path} is empty. Restore it, or remove it.")
    try:
        document = json.loads(text, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: this is not JSON ({error.msg}). "
            "Look for a comment, a stray comma, single quotes or a missing end."
        ) from None
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold one JSON object, in braces.")
    if _too_deep(document):
        raise InputError(too_deep)
    return document


def _read_text(path: Path) -> str:
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise InputError(f"{path} is not a file, or is a link that leads nowhere.")
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 20} MiB, too large for one of PEFT's files.")
    return decode(content, str(path))


def _too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MOST_DEPTH):
        inner = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)
