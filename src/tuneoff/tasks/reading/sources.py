"""Choose the reader for a source, and say where its rows came from."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tuneoff.errors import InputError, suggest
from tuneoff.files import digest, file_digest
from tuneoff.spec.data import HUB_PREFIX, Source
from tuneoff.spec.objects import TableSource
from tuneoff.tasks.reading.arrow import read_parquet, read_saved
from tuneoff.tasks.reading.delimited import read_delimited
from tuneoff.tasks.reading.hub import describe_hub, read_hub
from tuneoff.tasks.reading.json_rows import read_json
from tuneoff.tasks.reading.memory import rows_of
from tuneoff.tasks.reading.prose import read_prose
from tuneoff.tasks.reading.row import Request, Row, check_limits, check_unpacked_size, fold
from tuneoff.tasks.reading.tables import count_expected
from tuneoff.tasks.reading.text_file import find_encoding, open_text
from tuneoff.tasks.reading.workbook import read_workbook

_BYTES_PER_ROW = 64  # Even an empty row takes memory.
_BY_SIGNATURE = {b"PAR1": read_parquet, b"PK\x03\x04": read_workbook}
_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_BY_SUFFIX = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".md": read_prose,
    ".txt": read_prose,
}


def read_rows(request: Request) -> Iterator[Row]:
    source = request.source
    request = replace(request, expected=request.expected.union(map(fold, source.columns.values())))
    path, size = request.path, 0
    try:
        is_file = not source.path.startswith(HUB_PREFIX) and path.is_file()
        for row in islice(_read(request), source.first):
            size += check_limits(row.place, row.values) + _BYTES_PER_ROW
            # Parquet and Excel store a repeated value once, so their own sizes do not tell.
            if is_file:
                check_unpacked_size(path, size)
            yield _renamed(row, source.columns) if source.columns else row
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{source.path}: cannot be read ({reason}). Check or fetch it again.") from error


def describe_source(source: Source) -> dict[str, str | None]:
    if isinstance(source, TableSource):
        return {"path": source.path, "sha256": None}
    if source.path.startswith(HUB_PREFIX):
        return {"path": source.path, "sha256": None, **describe_hub(source)}
    path = Path(source.path)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return {"path": source.path, "sha256": digest([file_digest(file) for file in files])}
    return {"path": source.path, "sha256": file_digest(path)}


def _read(request: Request) -> Iterator[Row]:
    if isinstance(source := request.source, TableSource):
        return rows_of(source.table, source.path, request.split, source.all_tables)
    if request.source.path.startswith(HUB_PREFIX):
        return read_hub(request)
    path = request.path
    if request.source.revision is not None:
        raise InputError(f"{path}: only a Hub data set has a `revision`. Remove that key.")
    if path.is_dir():
        return read_saved(request)
    if not path.is_file():
        neighbours = sorted(file.name for file in path.parent.glob("*"))
        hint = suggest(path.name, neighbours) if neighbours else "Paths start at the study file's folder."
        raise InputError(f"{path}: there is no such file. {hint}")

    with path.open("rb") as file:
        signature = file.read(4)
    if not signature:
        return iter(())
    if signature == _OLD_OFFICE_SIGNATURE:
        raise InputError(f"{path}: an old or password-protected workbook. Save it as plain .xlsx or CSV.")
    if signature in _BY_SIGNATURE:
        return _BY_SIGNATURE[signature](request)
    return _read_text_file(request)


def _read_text_file(request: Request) -> Iterator[Row]:
    path = request.path
    encoding = find_encoding(request)
    with open_text(path, encoding) as file:
        start = file.read(4096).lstrip("\ufeff \t\n")
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer, not the data. Run `git lfs pull`.")
    reader = _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if reader in (None, read_prose):
        # Rows turn up in .txt files too: Excel's "Unicode text" is TSV.
        if start.startswith(('{"', "[{", "[\n")):
            reader = read_json
        elif count_expected(start.partition("\n")[0].split("\t"), request.expected) >= 2:
            reader = read_delimited
    if reader is not read_prose and start.startswith("```"):
        raise InputError(f"{path}, line 1: a Markdown code fence. Remove its first and last line.")
    if reader is None:
        known = ", ".join([*_BY_SUFFIX, ".parquet", ".xlsx"])
        raise InputError(f"{path}: cannot tell what kind of file this is. Use one of {known}.")
    return reader(request, encoding)


def _renamed(row: Row, columns: dict[str, str]) -> Row:
    replaced = {fold(name) for pair in columns.items() for name in pair}
    kept = [at for at, name in enumerate(row.names) if fold(name) not in replaced]
    return Row(
        row.place,
        (*columns, *(row.names[at] for at in kept)),
        [*map(row.value, columns.values()), *(row.values[at] for at in kept)],
    )
