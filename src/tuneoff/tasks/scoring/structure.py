"""The `json` and `json-f1` scorers, to which neither spacing nor the order of keys matters."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tuneoff.tasks.scoring.score import UNPARSED, Score
from tuneoff.tasks.scoring.text import overlap

Field = tuple[tuple[str, ...], Hashable]
"""The keys that lead to a value, and the value."""

_MOST_ATTEMPTS = 50
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_NOTHING = object()


def _number(text: str) -> tuple[str, Decimal]:
    # Tagged, because Python holds that 1 == True.
    return "number", Decimal(text)


_DECODER = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=lambda name: (name,))


def score_json(output: str, reference: str) -> Score:
    given = _first_value(output)
    if given is _NOTHING:
        return UNPARSED
    try:
        return Score(float(given == _first_value(reference)))
    except RecursionError:
        return UNPARSED


def score_json_f1(output: str, reference: str) -> Score:
    given, wanted = _first_value(output), _first_value(reference)
    if given is _NOTHING:
        return UNPARSED
    try:
        return Score(
            overlap(Counter(_fields(given)), Counter(_fields(wanted))) * (type(given) is type(wanted))
        )
    except RecursionError:
        return UNPARSED


def fields_of(text: str) -> Counter[Field]:
    """The fields of a text's first JSON value, as `json-f1` counts them."""
    with suppress(RecursionError):
        if (value := _first_value(text)) is not _NOTHING:
            return Counter(_fields(value))
    return Counter()


def _fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[Field]:
    """A null is no field. An array's members are fields of one name, each right or wrong as a whole."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, (*path, key))
    elif value is not None:
        yield from ((path, _frozen(each)) for each in (value if isinstance(value, list) else [value]))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _frozen(inner)) for key, inner in value.items() if inner is not None)
    return ("array", *map(_frozen, value)) if isinstance(value, list) else value


def array_members(text: str, *, in_prose: bool = False) -> list[str] | None:
    """The members of a JSON array of texts or numbers, as texts. None if the text is no such array."""
    value = _first_value(text) if in_prose or is_json(text.strip()) else None
    if isinstance(value, list) and all(isinstance(each, str | tuple) for each in value):
        return [each if isinstance(each, str) else str(each[-1]) for each in value]
    return None


def is_json(text: str) -> bool:
    """Whether a text is a JSON object or array, perhaps in a code fence."""
    return text.startswith(("{", "[", "```json")) and isinstance(_first_value(text), dict | list)


def _first_value(text: str) -> Any:
    try:
        with suppress(json.JSONDecodeError):
            return _DECODER.decode(text)
        if not text.lstrip().startswith(("{", "[")) and (fenced := _FENCED.search(text)):
            text = fenced[1]
        position = 0
        for _ in range(_MOST_ATTEMPTS):
            if not (opening := _OPENING.search(text, position)):
                break
            try:
                return _DECODER.raw_decode(text, opening.start())[0]
            except json.JSONDecodeError as error:
                # Go on from the fault, so that a whole part of a broken value is not taken for the answer.
                position = max(error.pos, opening.end())
    except (RecursionError, ArithmeticError):
        pass
    return _NOTHING
