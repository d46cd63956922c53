"""A file of the rows that were answered, each with its `output`."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from tuneoff.errors import InputError
from tuneoff.files import StrPath, replacing
from tuneoff.report.text import inert
from tuneoff.tasks.reading import Row, fold

Table = list[dict[str, Any]]

_SIGNED_NUMBER = re.compile(r"\s*[-+][\d.]+\s*")


@contextmanager
def output_file(
    path: Path, source: StrPath | None, force: bool
) -> Iterator[Callable[[Sequence[Row], Sequence[str]], None]]:
    """Yield a function that writes rows and their outputs. The file appears only if the block ends well."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: name a file that ends in {', '.join(_WRITERS)}.")
    if path.exists():
        if (
            source
            and Path(source).exists()
            and any(map(Path(source).samefile, (path, *path.resolve().parents)))
        ):
            raise InputError(f"{path} is the input, which is never replaced. Name another file with -o.")
        if path.is_dir() or not force:
            raise InputError(f"{path} exists. Name another file with -o, or pass --force to replace a file.")
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield lambda rows, outputs: write(list(map(_cells, rows, outputs)), file)


def _cells(row: Row, output: str) -> dict[str, Any]:
    """A row by column. One that is named `output`, or as an earlier one is, gets `input_` before its name."""
    cells: dict[str, Any] = {}
    for name, value in zip(row.names, row.values, strict=True):
        while name in cells or fold(name) == "output":
            name = f"input_{name}"
        cells[name] = value
    return cells | {"output": output}


def _write_delimited(table: Table, file: TextIO, delimiter: str) -> None:
    columns = [*dict.fromkeys(name for row in table for name in row if name != "output"), "output"]
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(map(inert, columns))
    writer.writerows([_written(row.get(name)) for name in columns] for row in table)


def _written(value: Any) -> str:
    value = _plain(value)
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if _SIGNED_NUMBER.fullmatch(text) else inert(text)


def _plain(value: Any) -> Any:
    """A value as strict JSON holds it: without NaN, and with dates and the like as text."""
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def _write_json_lines(table: Table, file: TextIO) -> None:
    file.writelines(json.dumps(_plain(row), ensure_ascii=False) + "\n" for row in table)


def _write_json(table: Table, file: TextIO) -> None:
    file.write(json.dumps(_plain(table), ensure_ascii=False, indent=2) + "\n")


_WRITERS: dict[str, Callable[[Table, TextIO], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".json": _write_json,
    ".jsonl": _write_json_lines,
}
