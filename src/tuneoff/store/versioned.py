"""JSON files that carry the version of their format."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tuneoff.errors import DamagedError, InputError
from tuneoff.files import read_json, write_json

FORMAT_VERSION = 1
RecordT = TypeVar("RecordT", bound=BaseModel)


def write_record(path: Path, record: BaseModel, *, durable: bool = True) -> None:
    # Not pydantic's own JSON, which would write NaN as null.
    write_json(path, {"format_version": FORMAT_VERSION} | record.model_dump(), durable=durable)


def read_record(path: Path, kind: type[RecordT]) -> RecordT:
    try:
        fields = read_json(path)
        version = fields.pop("format_version")
        if version <= FORMAT_VERSION:
            return kind.model_validate(fields)
    except OSError as error:
        raise DamagedError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged.") from error
    raise InputError(
        f"{path} has format version {version}, and this tuneoff reads up to {FORMAT_VERSION}. "
        "Upgrade tuneoff."
    )
