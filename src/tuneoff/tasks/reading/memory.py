"""Tables that are held in Python: a DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tuneoff.errors import InputError
from tuneoff.tasks.reading.arrow import name_records
from tuneoff.tasks.reading.json_shapes import to_rows
from tuneoff.tasks.reading.row import MAX_DEPTH, Row, too_deep

_LARGEST_EXACT_FLOAT = 2**53


def rows_of(table: Any, name: str, split: str = "train", siblings: Iterable[Any] = ()) -> Iterator[Row]:
    """A table's rows, as a file would have them. Messages call it `name`.

    Args:
        split: the one to take from a DatasetDict.
        siblings: other tables with the same columns, whose numbers must be written alike.
    """
    if _is_a(table, "datasets", "DatasetDict", "IterableDatasetDict"):
        if split not in table:
            raise InputError(f"{name}: it has no {split} split. Give one of its own: {', '.join(table)}.")
        table = table[split]
    if _is_a(table, "datasets", "Dataset", "IterableDataset"):
        return name_records(name, table.with_format(None), table.features)
    if _is_a(table, "pandas", "DataFrame"):
        return _frame_rows(table, name, [each for each in siblings if _is_a(each, "pandas", "DataFrame")])
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        import pyarrow

        return name_records(name, pyarrow.table(table).to_pylist(), None)
    return _listed_rows(table, name)


def _is_a(value: Any, library: str, *classes: str) -> bool:
    """`isinstance` without an import: whoever holds such a value has imported its library."""
    module = sys.modules.get(library)
    return bool(module) and isinstance(value, tuple(getattr(module, name) for name in classes))


def _listed_rows(table: Iterable[Any], name: str) -> Iterator[Row]:
    for number, record in enumerate(table, start=1):
        place = f"{name}, row {number}"
        if not isinstance(record, Mapping | list | tuple) or not record:
            raise InputError(f'{place}: {record!r:.60} is no row. Give a dict, such as {{"text": "..."}}.')
        yield from to_rows(place, _as_json(record, place, depth=0))


def _frame_rows(frame: Any, name: str, siblings: list[Any]) -> Iterator[Row]:
    """An index counts as a column only if it has a name. Rows are numbered by their place."""
    columns = list(_columns(frame))
    names = tuple(label for label, _ in columns)
    # pandas makes floats of integers as soon as one is missing, and they stay so when that row is dropped.
    fractional = {
        label for each in [frame, *siblings] for label, cells in _columns(each) if _has_fractions(cells)
    }
    for number, cells in enumerate(zip(*(cells for _, cells in columns), strict=True), start=1):
        place = f"{name}, row {number}"
        values = [
            int(value) if isinstance(value, float) and label not in fractional else value
            for label, value in zip(names, _as_json(cells, place, depth=0), strict=True)
        ]
        yield Row(place, names, values)


def _columns(frame: Any) -> Iterator[tuple[str, Any]]:
    for level, label in enumerate(frame.index.names):
        if label is not None and label not in frame.columns:
            yield str(label), frame.index.get_level_values(level).array
    for label, cells in frame.items():
        parts = map(str, label if isinstance(label, tuple) else [label])
        yield "_".join(filter(None, parts)), cells.array


def _has_fractions(cells: Any) -> bool:
    floats = (cell for cell in cells if isinstance(cell, float | np.floating) and not math.isnan(cell))
    return not all(float(cell).is_integer() and abs(float(cell)) <= _LARGEST_EXACT_FLOAT for cell in floats)


def _as_json(value: Any, place: str, depth: int) -> Any:
    """A value as JSON would give it back, with None for every kind of missing one."""
    if depth > MAX_DEPTH:
        raise too_deep(place)
    match value:
        case float() | np.floating():
            # By its digits: widening a 32-bit 0.1 would give 0.10000000149.
            return None if math.isnan(value) else float(str(value))
        case np.number() | np.bool_() | np.str_() if not isinstance(value, np.timedelta64):
            return value.item()
        case np.ndarray() if not value.ndim:
            return _as_json(value[()], place, depth + 1)
        case Mapping():
            return {str(key): _as_json(item, place, depth + 1) for key, item in value.items()}
        case set() | frozenset():  # Their order changes from one process to the next.
            return _as_json(sorted(value, key=str), place, depth)
        case list() | tuple() | np.ndarray():
            return [_as_json(item, place, depth + 1) for item in value]
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else value
