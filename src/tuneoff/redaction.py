"""Take this machine's paths out of what is made to be shared. Windows paths too, on any system."""

import re
from pathlib import Path
from typing import Any

# What the user wrote for the model, which may look like a path and is none.
_TEXT_KEYS = {
    *("prompt", "target", "system", "references", "group", "columns", "stop", "prefix_text"),
    *("prompt_tuning_init_text", "query_template", "stop_strings", "init_kv_cache_prefix"),
}
_ABSOLUTE = re.compile(r"/|[A-Za-z]:[/\\]|\\\\\w")
_WORD = r"""(?:[^\s/\\:'"]|(?<=\w)'(?=\w))++"""
# A folder's name may hold spaces, but does not go on past a file's extension or the end of a clause.
_FOLDER = rf"{_WORD}(?:(?<![.,;])(?<!\.\w\w)(?<!\.\w\w\w)(?<!\.\w\w\w\w) {_WORD}){{0,5}}[/\\]+"
_START = r"(?<![\w.~<>/\\*)\]}-])"
_ROOT = rf"(?:{_START}(?:/|[A-Za-z]:[/\\]+|\\\\+(?=\w))|(?<=://)/+)"
# Our messages quote outputs and labels after these words.
_STRING = r"""(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")"""
_QUOTED = (
    r"(?P<quoted>(?:for the output|and the reference|has the label|several ways:|learn from:)"
    rf"(?: {_STRING}(?: \(\d+\))?(?:[,;]| and(?= ['\"]))?)+)"
)


def file_name(path: str) -> str:
    """The last part of a path."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


def is_system_folder(folder: Path) -> bool:
    """Whether a path from this folder says all that an absolute one does, as from `/` or `/home`."""
    return folder == folder.parent or folder in Path.home().parents


def redact_path(path: str, base: Path | None = None) -> str:
    """An absolute path as it is written from `base`, or its last part if it lies elsewhere."""
    if not is_absolute(path):
        return path
    if base and not is_system_folder(base) and Path(path).is_relative_to(base):
        return Path(path).relative_to(base).as_posix()
    return file_name(path)


def redact_text(text: str, *bases: Path) -> str:
    """A message in which each absolute path is written from one of `bases`, or cut to its last part."""
    known = [rf"{_START}{re.escape(str(base))}[/\\]" for base in bases if not is_system_folder(base)]
    folders = "|".join([_QUOTED, *known, f"{_ROOT}(?:{_FOLDER})+"])
    return re.sub(folders, lambda match: match["quoted"] or "", text)


def redact_settings(value: Any, base: Path | None = None, key: str = "") -> Any:
    """Nested settings with every path redacted, and with prompts and stop strings as they are."""
    if key in _TEXT_KEYS:
        return value
    if isinstance(value, dict):
        return {key: redact_settings(item, base, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_settings(item, base) for item in value]
    if isinstance(value, str):
        return redact_text(redact_path(value, base), *filter(None, [base]))
    return value
