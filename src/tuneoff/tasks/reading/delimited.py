"""CSV and TSV. Every cell is text."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from tuneoff.errors import InputError
from tuneoff.tasks.reading import tables
from tuneoff.tasks.reading.row import MAX_ROW_CHARACTERS, Request, Row, too_long
from tuneoff.tasks.reading.text_file import read_lines

_DELIMITERS = ",\t;|"
_SAMPLE_LINES = 1000
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;\s]*', re.IGNORECASE)


def read_delimited(request: Request, encoding: str) -> Iterator[Row]:
    # The limit is global to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    return tables.name_cells(_records(request, encoding), request)


def _records(request: Request, encoding: str) -> Iterator[tables.Record]:
    path = request.path
    head = list(islice(read_lines(path, encoding), _SAMPLE_LINES))
    hint = _EXCEL_HINT.fullmatch(head[0]) if head else None
    skipped = 1 if hint else 0
    delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda each: _fit(head, each, request.expected))
    literal_quotes = delimiter == "\t" and _quotes_are_literal(read_lines(path, encoding))
    reader = csv.reader(
        islice(read_lines(path, encoding), skipped, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if literal_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=_is_spaced(_sample(head[skipped:], delimiter), request.expected),
        strict=True,
    )
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(place) from None
            raise InputError(
                f"{place}: a quoted cell does not end where it should. "
                'Close its quote, and write a quote inside it twice, as "".'
            ) from None
        yield place, cells


def _sample(lines: list[str], delimiter: str) -> list[list[str]]:
    sample: list[list[str]] = []
    with suppress(csv.Error):  # Reading in earnest names the line.
        records = filter(tables.count_filled, csv.reader(lines, delimiter=delimiter))
        sample.extend(islice(records, tables.SAMPLE_RECORDS))
    return sample


def _fit(lines: list[str], delimiter: str, expected: frozenset[str]) -> tuple[int, float]:
    """How well a delimiter explains some lines: known names in the header, then rows as wide as it."""
    if not (sample := _sample(lines, delimiter)):
        return 0, 0.0
    header, *body = sample[tables.find_header(sample, expected) :]
    as_wide = sum(len(cells) == len(header) for cells in body)
    return tables.count_expected(header, expected), (len(header) > 1) * (1 + as_wide) / len(sample)


def _is_spaced(sample: list[list[str]], expected: frozenset[str]) -> bool:
    """Whether the file was typed as `a, b`. If only the header was, a cell's first space is its own."""
    if not sample:
        return False
    header, *body = sample[tables.find_header(sample, expected) :]
    later = [cell for cells in body for cell in cells[1:] if cell]
    spaced = sum(cell.startswith(" ") for cell in later)
    return all(name.startswith(" ") for name in header[1:]) and spaced > len(later) / 2


def _quotes_are_literal(lines: Iterable[str]) -> bool:
    """Whether a TSV's writer never quotes: every line is a whole row, and some quotes are not CSV's."""
    tab_counts: set[int] = set()
    stray_quote = False
    for line in filter(str.strip, lines):
        if tab_counts or "\t" in line:
            tab_counts.add(line.count("\t"))
        if not stray_quote and '"' in line:
            try:
                next(csv.reader([line], delimiter="\t", strict=True))
            except csv.Error:
                stray_quote = True
    return stray_quote and len(tab_counts) == 1
