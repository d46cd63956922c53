"""Parquet files, and folders saved by `datasets`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tuneoff.errors import InputError
from tuneoff.tasks.reading.row import Request, Row, check_unpacked_size

_BATCH_ROWS = 64


def read_parquet(request: Request) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    path = request.path
    try:
        with parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_unpacked_size(path, sum(group.total_byte_size for group in groups))
            features = None
            if b"huggingface" in (file.schema_arrow.metadata or {}):
                from datasets import Features

                features = Features.from_arrow_schema(file.schema_arrow)
            records = (record for batch in file.iter_batches(_BATCH_ROWS) for record in batch.to_pylist())
            yield from name_records(str(path), records, features)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). Save it again.") from error


def read_saved(request: Request) -> Iterator[Row]:
    folder = request.path
    if (folder / "dataset_dict.json").is_file():
        if not (folder / request.split).is_dir():
            splits = ", ".join(sorted(child.name for child in folder.iterdir() if child.is_dir()))
            raise InputError(f"{folder}: it has no {request.split} split. Name a folder in it: {splits}.")
        folder /= request.split
    if not (folder / "state.json").is_file():
        raise InputError(f"{folder} is a folder, but not one saved by `datasets`. Name a file in it.")

    from datasets import Dataset

    try:
        dataset = Dataset.load_from_disk(str(folder)).with_format(None)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: not a readable data set ({error}). Save it again.") from error
    return name_records(str(folder), dataset, dataset.features)


def name_records(
    origin: str, records: Iterable[dict[str, Any]], features: Mapping[str, Any] | None
) -> Iterator[Row]:
    """Rows with class labels by name, since a language model can make nothing of their numbers."""
    namers = {column: _namer(feature) for column, feature in (features or {}).items()}
    for number, record in enumerate(records, start=1):
        values = [namers.get(column, _without_gaps)(value) for column, value in record.items()]
        yield Row(f"{origin}, row {number}", tuple(record), values)


def _namer(feature: Any) -> Callable[[Any], Any]:
    """What reads a value of this feature: a class label, a list of them, or anything else."""
    if hasattr(feature, "names"):
        return dict(enumerate(feature.names)).get
    if hasattr(member := getattr(feature, "feature", None), "names"):
        name = _namer(member)
        return lambda numbers: numbers and list(map(name, numbers))
    return _without_gaps


def _without_gaps(value: Any) -> Any:
    """A value without the null keys that Arrow copies into each object from the others in its column."""
    if isinstance(value, dict):
        return {key: _without_gaps(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_gaps(item) for item in value]
    return value
