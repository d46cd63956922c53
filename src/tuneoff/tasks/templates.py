"""Prompt and target templates. Braces around a column's name take its value; all others are text."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from tuneoff.errors import suggest
from tuneoff.tasks.examples import Filled
from tuneoff.tasks.reading import Row, fold

_BRACES = re.compile(r"\{([^{}]+)\}")
_LIKE_A_NAME = re.compile(r" *[^\W\d][\w -]*")
_BEFORE_LATEX_ARGUMENT = re.compile(r"(?:\\[A-Za-z]+|[}^_])\Z")
_NEAR_MISS = 0.74  # Two swapped letters in a name of four score 0.75.


@dataclass(frozen=True)
class Template:
    pieces: tuple[str, ...]
    """Text at even places, and the names of columns at odd ones."""

    def fill(self, row: Row) -> Filled:
        filled = list(self.pieces)
        filled[1::2] = values = [row.text(column) for column in self.pieces[1::2]]
        if values and not any(map(str.strip, values)):
            raise row.error(f"{self.pieces[1]!r} is empty. Fill it in or remove the row.")
        return tuple(filled)


def names_in(text: str) -> set[str]:
    return {fold(name) for name in _BRACES.findall(text)}


def parse_template(text: str, key: str, row: Row, notes: list[str]) -> Template:
    """Read the template under the study's `key`, against the columns that `row` has."""
    columns = {fold(name): name for name in row.names if fold(name)}
    pieces, unknown, end = [], [], 0
    for braces in _BRACES.finditer(text):
        name = braces[1]
        if fold(name) in columns:
            pieces += [text[end : braces.start()], name]
            end = braces.end()
        elif _LIKE_A_NAME.fullmatch(name):
            if near := get_close_matches(fold(name), columns, n=1, cutoff=_NEAR_MISS):
                raise row.error(f"{key} has {{{name}}}, but the column is {columns[near[0]]!r}. Correct it.")
            if not _BEFORE_LATEX_ARGUMENT.search(text, max(0, braces.start() - 30), braces.start()):
                unknown.append(name)
    if unknown and not pieces:
        hint = suggest(unknown[0], columns.values())
        raise row.error(f"{key} has {{{unknown[0]}}}, but there is no such column. {hint}")
    if text and not pieces:
        notes.append(f"{key} names no column, so it is the same for every row.")
    notes.extend(f"{key} has {{{name}}}, which names no column and stays as text." for name in unknown)
    return Template((*pieces, text[end:]))
