"""Excel workbooks, with each cell as its owner typed it."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.tasks.reading import tables
from tuneoff.tasks.reading.row import Request, Row, check_unpacked_size

_MOST_SHEET_ROWS = 2**20  # Excel's own limit.
_PLAIN_NUMBER_FORMAT = re.compile(r"(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")


def read_workbook(request: Request) -> Iterator[Row]:
    openpyxl = import_extra("openpyxl", "excel")
    path = request.path
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions, not cells.
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(workbook, request)
            yield from tables.name_cells(_records(sheet, request), request, ragged=True)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets out whatever its zip and XML parsers raise.
        raise InputError(f"{path}: not a readable .xlsx workbook ({error}). Save it again.") from error


def _choose_sheet(workbook: Any, request: Request) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if (name := request.source.sheet) is not None:
        if name not in sheets:
            raise InputError(f"{request.path}: there is no sheet {name!r}. {suggest(name, sheets)}")
        return sheets[name]

    def fit(title: str) -> tuple[int, int]:
        rows = [cells for _, cells in islice(_records(sheets[title], request), tables.SAMPLE_RECORDS)]
        known = max((tables.count_expected(cells, request.expected) for cells in rows), default=0)
        return min(known, 2), max((min(tables.count_filled(cells), 2) for cells in rows), default=0)

    fits = {title: fit(title) for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
    best = max(fits, key=fits.__getitem__)
    if others := [title for title, (_, filled) in fits.items() if filled and title != best]:
        request.notes.append(
            f"{request.path}: read the sheet {best!r} and not {', '.join(map(repr, others))}. "
            "Set this source's `sheet` to choose."
        )
    return sheets[best]


def _records(sheet: Any, request: Request) -> Iterator[tables.Record]:
    sheet.reset_dimensions()  # Some writers state a wrong size, which would hide rows.
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        place = f"{request.path}, sheet {sheet.title!r}, row {number}"
        if number > _MOST_SHEET_ROWS:
            raise InputError(f"{place}: no sheet has more than {_MOST_SHEET_ROWS:,} rows. Save it again.")
        yield place, [_typed(cell) for cell in cells]


def _typed(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case _ if cell.data_type == "e":  # An error, such as #N/A, is a value that is missing.
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _typed_number(value, cell.number_format)
        case datetime() if value.time() == time():
            return value.date().isoformat()
    # Excel stores a carriage return under this name.
    return re.sub(r"(?:_x000D_|\r)\n?", "\n", str(value))


def _typed_number(value: float, number_format: str) -> str:
    """A number as it was typed. A cell of 007 or 1.50 holds 7 or 1.5, and the rest in its format."""
    parts = _PLAIN_NUMBER_FORMAT.fullmatch(number_format)
    general = f"{value:.15g}" if isinstance(value, float) else str(value)
    if not parts:
        return general
    decimals, percent = len(parts["decimals"] or ""), parts["percent"] or ""
    scaled = value * (100 if percent else 1)
    if not math.isclose(round(scaled, decimals), scaled):
        return general  # The format hides digits, which were typed all the same.
    digits = f"{scaled:{',' if parts['grouped'] else ''}.{decimals}f}"
    return digits.zfill(len(parts["whole"]) + (decimals and decimals + 1)) + percent
