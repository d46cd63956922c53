"""A field is a column, or a value nested in one, with the style in which it is written as text."""

import ast
import json
from dataclasses import dataclass
from statistics import median
from typing import Any

from tuneoff.tasks.reading.row import MAX_DEPTH, Row

STYLES = ("json", "joined", "lines", "choices", "letter", "letter1")
_LETTERS = 26
_WORDS_IN_A_SENTENCE = 6


def unpack(value: Any) -> Any:
    """The list or object that a table's cell spells, in JSON or as pandas writes it."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            parsed = parse(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        level = [parsed]
        for _ in range(MAX_DEPTH):  # What is nested deeper than a row may be stays text.
            nested = [each for each in level if isinstance(each, list | dict)]
            level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
            if not level:
                return parsed if parse is json.loads or repr(parsed) == value else value
    return value


def reach(value: Any, path: tuple[str, ...]) -> Any:
    """Follow keys and positions. A key reaches into each object of a list."""
    for key in path:
        value = unpack(value)
        if isinstance(value, list) and key.isdecimal() and len(key) < 10:
            value = value[int(key)] if int(key) < len(value) else None
        elif isinstance(value, list):
            value = [each[key] for each in value if isinstance(each, dict) and key in each]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def list_choices(choices: Any) -> str:
    """A line for each choice, after its own label or else a letter."""
    if isinstance(choices, dict) and "text" in choices:
        labels, choices = choices.get("label"), choices["text"]
    elif isinstance(choices, dict):
        labels, choices = list(choices), list(choices.values())
    else:
        labels, choices = reach(choices, ("label",)), reach(choices, ("text",)) or choices
    labels = labels or [chr(ord("A") + at) for at in range(len(choices))]
    return "\n".join(f"{label}. {write(choice)}" for label, choice in zip(labels, choices, strict=False))


def write(value: Any, style: str = "json") -> str:
    """A value as text, in a style."""
    value = value if style == "json" else unpack(value)
    if isinstance(value, list) and style in ("joined", "lines"):
        return (" " if style == "joined" else "\n").join(write(each, style).strip() for each in value)
    if isinstance(value, list | dict) and style == "choices":
        return list_choices(value)
    if style in ("letter", "letter1"):
        return chr(ord("A") + int(value) - (style == "letter1"))
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Field:
    column: str
    path: tuple[str, ...] = ()
    style: str | None = None
    """One of STYLES. None where the values are text already."""
    optional: bool = False
    """Whether a row may lack the column."""

    def value(self, row: Row) -> Any:
        if self.optional and not row.has(self.column):
            return None
        return reach(row.value(self.column), self.path)

    def text(self, row: Row) -> str:
        value = self.value(row)
        if self.style in (None, "json"):
            return row.as_text(value)
        if self.style in ("letter", "letter1"):
            number = position(value)
            if number is None or not 0 <= number - (self.style == "letter1") < _LETTERS:
                raise row.error(f"{self.column!r} is not the number of a choice. Correct or remove the row.")
            value = number
        try:
            return row.as_text(write(value, self.style))
        except TypeError:
            raise row.error(f"{self.column!r} cannot be written as {self.style}. Make it a list.") from None

    def texts(self, row: Row) -> list[str]:
        """The distinct texts that the field lists. A single value is a list of one."""
        value = unpack(self.value(row))
        items = value if isinstance(value, list) else [self.value(row)]
        return list(dict.fromkeys(filter(None, (row.as_text(item).strip() for item in items))))


def position(value: Any) -> int | None:
    """The small whole number that a value spells, if it does."""
    digits = write(value).strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) <= 2 else None


def are_texts(values: list[Any]) -> bool:
    """Whether the values are lists of text."""
    lists = [value for value in values if value is not None]
    return any(lists) and all(
        isinstance(each, list) and all(isinstance(item, str) for item in each) for each in lists
    )


def are_sentences(values: list[Any]) -> bool:
    """Whether the values are lists of sentences, and not of labels, names or tokens."""
    if not are_texts(values):
        return False
    items = [item.strip() for each in values for item in each or ()]
    closed = sum(len(item) > 1 and item[-1] in ".!?。！？" for item in items)  # noqa: RUF001
    return closed > len(items) / 2 or median(len(item.split()) for item in items) >= _WORDS_IN_A_SENTENCE
