"""What every section of a study has in common."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from tuneoff.errors import InputError, suggest

_MOST_MISTAKES_SHOWN = 5
# Setting either of these keys takes back the other.
_RIVAL_KEYS = {"steps": "epochs", "epochs": "steps"}


def _refuse_booleans(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("give a number, not true or false")
    return given


NotBoolean = BeforeValidator(_refuse_booleans)
Count = Annotated[int, Field(gt=0, le=10**9), NotBoolean]
Positive = Annotated[float, Field(gt=0), NotBoolean]
NonNegative = Annotated[float, Field(ge=0), NotBoolean]


class Section(BaseModel):
    """Settings that cannot change once read, and that refuse keys they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields
        for key in given:
            if key not in fields:
                raise ValueError(f"unknown key {key!r:.60}. {suggest(str(key), fields)}")
        return {key: item for key, item in given.items() if item is not None or not may_be_empty(fields[key])}

    @classmethod
    def parse(cls, given: Any, origin: str) -> Self:
        """Validate what the user wrote. A mistake is reported with `origin` and its dotted key."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(_describe(error.errors(), given, origin)) from None

    def overridden(self, overrides: Mapping[str, Any], origin: str) -> Self:
        """These settings with others laid over them, key by key."""
        return self.parse(merge(self.model_dump(exclude_unset=True), overrides), origin)


def may_be_empty(field: FieldInfo) -> bool:
    """Whether null stands for the field's default, as in a section whose lines are all commented out."""
    return field.default in ({}, ()) or (
        isinstance(field.default, Section) and type(field.default) is field.annotation
    )


def merge(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay overrides over settings. Nested mappings merge too, so that an option keeps its neighbours."""
    taken_back = {_RIVAL_KEYS.get(key) for key, value in overrides.items() if value is not None}
    merged = {key: value for key, value in settings.items() if key not in taken_back}
    for key, value in overrides.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_nested else value
    return merged


def _describe(errors: list[ErrorDetails], given: Any, origin: str) -> str:
    """One line for each wrong key. pydantic reports once for each type that a key could have had."""
    by_key: dict[str, list[ErrorDetails]] = {}
    for error in errors:
        by_key.setdefault(_dotted_key(error, given), []).append(error)
    lines = [
        ": ".join(filter(None, [origin, key, _complaint(found)]))
        for key, found in by_key.items()
        if not key or not any(other.startswith(f"{key}.") for other in by_key)
    ]
    return "\n".join(lines[:_MOST_MISTAKES_SHOWN])


def _dotted_key(error: ErrorDetails, given: Any) -> str:
    """The parts of an error's location that the user wrote, without the names of union members."""
    parts = []
    for part in error["loc"]:
        in_mapping = isinstance(given, Mapping) and part in given
        in_list = isinstance(given, list | tuple) and isinstance(part, int) and part < len(given)
        if in_mapping or in_list:
            parts.append(part)
            given = given[part]
    if error["type"] == "missing":
        parts.append(error["loc"][-1])
    return ".".join(map(str, parts))


def _complaint(errors: list[ErrorDetails]) -> str:
    for error in errors:
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        if error["type"] == "missing":
            return "this key is required"
    wanted = dict.fromkeys(_wanted(error) for error in errors)
    return f"{errors[0]['input']!r:.60} will not do. It should {' or '.join(wanted)}."


def _wanted(error: ErrorDetails) -> str:
    plain = {
        "model_type": "be a mapping of keys to values",
        "dict_type": "be a mapping of keys to values",
        "tuple_type": "be a list",
        "too_short": "not be empty",
        "string_too_short": "not be empty",
        "string_type": "be text (put it in quotes)",
        "string_pattern_mismatch": "hold no control characters",
        "bool_parsing": "be true or false",
        "float_parsing": "be a number",
        "float_type": "be a number",
        "int_parsing": "be a whole number",
        "int_type": "be a whole number",
        "int_from_float": "be a whole number",
        "invalid-json-value": "be text, a number, true, false, null, a list or a mapping",
    }
    return plain.get(error["type"]) or error["msg"].partition(" should ")[2] or error["msg"]
