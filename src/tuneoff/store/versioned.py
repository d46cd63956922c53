"""JSON files that carry the version of their format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from tuneoff.errors import DamagedError, InputError
from tuneoff.files import read_json, write_json

FORMAT_VERSION = 2
RecordT = TypeVar("RecordT", bound=BaseModel)
T = TypeVar("T")


class Record(BaseModel):
    """What was not measured is None, never 0."""

    model_config = ConfigDict(frozen=True)


def write_record(path: Path, record: BaseModel, *, durable: bool = True) -> None:
    # Not pydantic's own JSON, which would write NaN as null.
    write_json(path, {"format_version": FORMAT_VERSION} | record.model_dump(), durable=durable)


def read_record(path: Path, kind: type[RecordT]) -> RecordT:
    """Read a record whose fields mean the same in every version."""
    return read_versioned(path, lambda _, fields: kind.model_validate(fields))


def read_versioned(path: Path, parse: Callable[[int, dict[str, Any]], T]) -> T:
    """Read a file with `parse(version, fields)`. Raises DamagedError if that fails."""
    try:
        fields = read_json(path)
        version = fields.pop("format_version")
        if version <= FORMAT_VERSION:
            return parse(version, fields)
    except OSError as error:
        raise DamagedError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged.") from error
    raise InputError(
        f"{path} has format version {version}, and this tuneoff reads up to {FORMAT_VERSION}. "
        "Upgrade tuneoff."
    )
