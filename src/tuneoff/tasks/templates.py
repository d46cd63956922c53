"""Prompt and target templates. Braces around a field's name take its value; all others are text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from tuneoff.errors import suggest
from tuneoff.tasks.examples import Filled
from tuneoff.tasks.fields import STYLES, Field, are_sentences, are_texts, reach, unpack
from tuneoff.tasks.reading import Row, all_columns, fold

_BRACES = re.compile(r"\{([^{}]+)\}")
_LIKE_A_NAME = re.compile(r" *[^\W\d][\w -]*(?:\.\w[\w -]*)*")
_BEFORE_LATEX_ARGUMENT = re.compile(r"(?:\\[A-Za-z]+|[}^_])\Z")
_NEAR_MISS = 0.74  # Two swapped letters in a name of four score 0.75.


@dataclass(frozen=True)
class Template:
    pieces: tuple[str, ...]
    """Text at even places, and the names of fields at odd ones."""
    fields: tuple[Field, ...] = ()
    """The field that each name stands for."""

    def fill(self, row: Row) -> Filled:
        return self.fill_with([field.text(row) for field in self.fields], row)

    def fill_with(self, values: list[str], row: Row) -> Filled:
        if values and not any(map(str.strip, values)):
            raise row.error(f"{self.pieces[1]!r} is empty. Fill it in or remove the row.")
        filled = list(self.pieces)
        filled[1::2] = values
        return tuple(filled)

    @property
    def has_own_text(self) -> bool:
        return any(map(str.strip, self.pieces[::2]))


def names_in(text: str, *fields: str | None) -> set[str]:
    """The folded names of the columns that a template, and any bare names of fields, may use."""
    names = [*_BRACES.findall(text), *(name.strip("{}") for name in fields if name)]
    return {fold(each) for name in names for each in (name, re.split(r"[.|]", name)[0])}


def parse_template(text: str, key: str, sample: Sequence[Row], notes: list[str]) -> Template:
    """Read the template under the study's `key`, against a sample of the rows that will fill it."""
    row = all_columns(sample)
    columns = {fold(name): name for name in row.names if fold(name)}
    pieces, fields, unknown, end = [], [], [], 0
    for braces in _BRACES.finditer(text):
        name = braces[1]
        if field := _find(name, key, row, sample):
            pieces += [text[end : braces.start()], name]
            fields.append(field)
            end = braces.end()
        elif _LIKE_A_NAME.fullmatch(name):
            head = fold(name.partition(".")[0])
            if near := get_close_matches(head, columns, n=1, cutoff=_NEAR_MISS):
                raise row.error(f"{key} has {{{name}}}, but the column is {columns[near[0]]!r}. Correct it.")
            if not _BEFORE_LATEX_ARGUMENT.search(text, max(0, braces.start() - 30), braces.start()):
                unknown.append(name)
    if wrong := [name for name in unknown if "." in name or not pieces]:
        hint = suggest(wrong[0], columns.values())
        raise row.error(f"{key} has {{{wrong[0]}}}, but there is no such column. {hint}")
    if text and not pieces:
        notes.append(f"{key} names no column, so it is the same for every row.")
    notes.extend(f"{key} has {{{name}}}, which names no column and stays as text." for name in unknown)
    return Template((*pieces, text[end:]), tuple(fields))


def parse_field(name: str, key: str, sample: Sequence[Row]) -> Field:
    """Read the name of one field, with or without braces."""
    row, name = all_columns(sample), name.strip().removeprefix("{").removesuffix("}")
    if field := _find(name, key, row, sample):
        return field
    raise row.error(f"{key} is {name!r}, but there is no such column. {suggest(name, row.names)}")


def _find(name: str, key: str, row: Row, sample: Sequence[Row]) -> Field | None:
    """The field of this name, or None if the name begins with no column of `row`."""
    dotted, bar, style = (name, "", "") if row.has(name) or "|" not in name else name.rpartition("|")
    parts = dotted.split(".")
    # A column's own name may have dots, as those of a flattened table do.
    cut = next((at for at in range(len(parts), 0, -1) if row.has(".".join(parts[:at]))), 0)
    column, path = ".".join(parts[:cut]), tuple(part.strip() for part in parts[cut:])
    if not fold(column) or not all(path):
        return None
    if bar and style.strip() not in STYLES:
        raise row.error(f"{key} has {{{name}}}, but there is no such style. {suggest(style, STYLES)}")

    values = cells = [each.value(column) for each in sample if each.has(column)]
    for step in path:
        inside = [reach(value, (step,)) for value in values]
        pairs = zip(inside, values, strict=True)
        if all(found is None or (found == [] and isinstance(unpack(outer), list)) for found, outer in pairs):
            raise row.error(f"{key} has {{{name}}}, but no row has {step!r} there. {_hint(step, values)}")
        values = inside
    # One row without a column is a mistake. Several are a habit of the file.
    field = Field(column, path, style.strip() or None, optional=len(sample) - len(cells) > 1)
    if bar or all(isinstance(value, str) for value in values):
        return field
    if are_sentences(values):
        return replace(field, style="joined")
    return replace(field, style="lines" if path and are_texts(values) else "json")


def _hint(step: str, values: list[object]) -> str:
    items = (
        item for value in map(unpack, values) for item in (value if isinstance(value, list) else [value])
    )
    keys = dict.fromkeys(str(key) for item in items if isinstance(item, dict) for key in item)
    return suggest(step, keys) if keys else "Dots reach only into objects and lists."
