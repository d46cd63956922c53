"""Find the rows in JSON that is not one object for each: tables, chats and SQuAD's articles."""

from collections.abc import Collection, Iterator
from typing import Any

from tuneoff.errors import InputError
from tuneoff.tasks.reading.row import Request, Row, fold

_SPEAKER_KEYS = {"role", "from", "speaker", "author"}
_SPEECH_KEYS = {"content", "value", "parts", "text"}
_SPEAKERS = {"system", "developer", "user", "human", "assistant", "gpt", "model", "bot"}


def is_turn(value: Any, expected: frozenset[str]) -> bool:
    """Whether a value is one turn of a chat, and not a row that has a speaker among its columns."""
    cells = {fold(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    return (
        any(str(cells.get(key)).casefold() in _SPEAKERS for key in _SPEAKER_KEYS)
        and not _SPEECH_KEYS.isdisjoint(cells)
        and expected.isdisjoint(cells.keys() - _SPEAKER_KEYS - _SPEECH_KEYS)
    )


def unpack_document(document: dict[str, Any], request: Request) -> list[Any] | None:
    """The items of a file that is a single object, or None if that object is itself a row."""
    columns = list(document.values())
    match document:
        case {"columns": list(names), "data": [list(), *_] as table}:  # pandas' orient "split"
            if all(isinstance(cells, list) and len(cells) == len(names) for cells in table):
                return [dict(zip(map(str, names), cells, strict=True)) for cells in table]
        case {"schema": {"fields": list()}, "data": list(records)}:  # "table"
            return records
        case {"qas": list()} | {"paragraphs": [{"qas": _}, *_]}:
            return None
    if columns and all(isinstance(column, dict) for column in columns):
        labels = dict.fromkeys(label for column in columns for label in column)
        if _names_rows(document, request) > _names_rows(labels, request):  # "index"
            return columns
        if len(labels) > 1 and all(len(column) == len(labels) for column in columns):  # "columns"
            return [{name: column[label] for name, column in document.items()} for label in labels]

    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    wrapped = [key for key, items in lists.items() if isinstance(items[0], dict)]
    if len(wrapped) < len(lists) == len(columns) and min(map(len, columns)) == max(map(len, columns)) > 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if request.split in wrapped:
        return lists[request.split]
    if len(wrapped) == 1 and request.expected.isdisjoint(map(fold, document)):
        return lists[wrapped[0]]
    return None


def _names_rows(keys: Collection[str], request: Request) -> tuple[bool, bool, int]:
    """How much the keys along one side of a table look like the labels of rows, not of columns."""
    return request.expected.isdisjoint(map(fold, keys)), all(map(str.isdigit, keys)), len(keys)


def to_rows(place: str, value: Any) -> Iterator[Row]:
    """The row that a JSON value holds, or a row for each question of an article in SQuAD's form."""
    match value:
        case {"paragraphs": [{"qas": list()}, *_] as paragraphs}:
            for number, paragraph in enumerate(paragraphs, start=1):
                yield from _questions(f"{place}, paragraph {number}", paragraph, value.get("title"))
        case {"context": _, "qas": list()}:
            yield from _questions(place, value, value.get("title"))
        case dict():
            yield Row(place, tuple(value), list(value.values()))
        case [dict(), *_]:
            yield Row(place, ("messages",), [value])
        case list() if value:  # pandas' orient "values" has no names, so its columns are numbered.
            yield Row(place, tuple(map(str, range(len(value)))), value)
        case _:
            raise InputError(f'{place}: a row must be a JSON object, such as {{"text": "..."}}.')


def _questions(place: str, paragraph: Any, title: Any) -> Iterator[Row]:
    """The questions on a paragraph, with the columns that SQuAD has on the Hugging Face Hub."""
    names = ("id", "title", "context", "question", "answers")
    try:
        for number, asked in enumerate(paragraph["qas"], start=1):
            given = [each if isinstance(each, dict) else {"text": each} for each in asked.get("answers", ())]
            answers = {key: [each.get(key) for each in given] for key in ("text", "answer_start")}
            values = [
                asked.get("id", asked.get("qid")),
                title,
                paragraph["context"],
                asked["question"],
                answers,
            ]
            yield Row(f"{place}, question {number}", names, values)
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"{place}: it needs a `context`, and `qas` that each have a `question` and a list of `answers`."
        ) from None
