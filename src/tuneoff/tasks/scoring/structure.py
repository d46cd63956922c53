"""The `json` scorer: equality of structure, whatever the spacing or the order of keys."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tuneoff.tasks.scoring.score import UNPARSED, Score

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
