"""What every section of a study has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from tuneoff.errors import suggest


class Section(BaseModel):
    """Settings that cannot change once read, and that refuse keys they do not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return given
