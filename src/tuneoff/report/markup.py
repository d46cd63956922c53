"""Pieces of Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from tuneoff.report.text import one_line, printable

_MARKUP = re.compile(
    r"[\\`*\[\]|~$#@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # Inside a word an underscore means nothing.
    r"|:(?=\S)|(?<=www)\.",  # Bare links and emoji.
    re.IGNORECASE,
)
_LIST_MARKER = re.compile(r"^(\d*)([-+]|[.)](?=\s|$))")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str, *, starts_line: bool = True) -> str:
    """One line that Markdown shows as it is."""
    line = _MARKUP.sub(r"\\\g<0>", one_line(text).strip()).translate(_ENTITIES)
    return _LIST_MARKER.sub(r"\1\\\2", line) if starts_line else line


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def tabulated(titles: Sequence[str], rows: Iterable[Sequence[str]], align: str = "---:") -> str:
    head, *body = ([escaped(cell, starts_line=False) for cell in row] for row in (titles, *rows))
    lines = [head, ["---", *[align] * (len(titles) - 1)], *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
