"""Find the choices of a multiple-choice task, list them, and name the right one by its letter."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from tuneoff.tasks.columns.column import CHOICE_NAMES, Column
from tuneoff.tasks.fields import position, reach, unpack, write

_ONE_CHOICE = re.compile(
    r"(?P<stem>(?:.*_)?(?:choice|option|opt|op|ending|sol|answer|alternative|candidate))_?(?:\d|[a-j])|[a-j]"
)
_LETTERED = re.compile(r"\(?[Aa][.):]")


@dataclass(frozen=True)
class Choices:
    columns: list[Column]
    template: str
    """The lines of the prompt that list them."""
    rows: list[list[str]]
    """The choices of each row of the sample."""
    have_labels: bool = False
    """Whether they come with labels of their own, which the answers use."""

    def style_of(self, answer: Column) -> str | None:
        """The style that turns the right choice's number into its letter. None if it is named already."""
        pairs = [(text, row) for text, row in zip(answer.texts, self.rows, strict=True) if text]
        numbers = [number for text, _ in pairs if (number := position(text)) is not None]
        if self.have_labels or 2 * len(numbers) <= len(pairs) or all(text in row for text, row in pairs):
            return None
        if max(numbers) > max(map(len, self.rows)):
            return None
        reaches_count = any(position(text) == len(row) for text, row in pairs)
        return "letter1" if reaches_count and 0 not in numbers else "letter"


def find_choices(columns: Sequence[Column], *, has_target: bool) -> Choices | None:
    """The choices in one column or in several. Unless the target is known, a column must be left for it."""
    for column in columns:
        if column.is_one_of(CHOICE_NAMES) and isinstance(unpack(column.first), list | dict):
            return _in_one_column(column)
    by_stem = defaultdict(list)
    for column in columns:
        if found := _ONE_CHOICE.fullmatch(column.key):
            by_stem[found["stem"]].append(column)
    for each in by_stem.values():
        if len(each) > 1 and (has_target or len(columns) > len(each) + 1):
            each.sort(key=lambda column: column.key)
            lines = [
                f"{letter}. {{{column.name}}}" for letter, column in zip(ascii_uppercase, each, strict=False)
            ]
            rows = [list(filter(None, row)) for row in zip(*(column.texts for column in each), strict=True)]
            return Choices(each, "\n".join(lines), rows)
    return None


def _in_one_column(column: Column) -> Choices:
    first = unpack(column.first)
    texts = [reach(value, ("text",)) or unpack(value) for value in column.values]
    rows = [[write(text) for text in each] if isinstance(each, list | dict) else [] for each in texts]
    have_labels = bool(reach(first, ("label",))) or (isinstance(first, dict) and "text" not in first)
    lettered = isinstance(first, list) and all(_LETTERED.match(row[0]) for row in rows if row)
    return Choices([column], f"{{{column.name}|{'lines' if lettered else 'choices'}}}", rows, have_labels)
