"""Find the header of a table, and name the cells under it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from tuneoff.errors import InputError
from tuneoff.tasks.reading.row import Request, Row, fold

Record = tuple[str, list[str]]
"""A place in a file, and the cells there."""

SAMPLE_RECORDS = 100
_MOST_TITLE_RECORDS = 20


def name_cells(records: Iterable[Record], request: Request, *, ragged: bool = False) -> Iterator[Row]:
    """The rows under the header. In a `ragged` table a row may end at its last filled cell."""
    kept = (record for record in records if request.keep_blank or count_filled(record[1]))
    head = list(islice(kept, SAMPLE_RECORDS))
    if not (sample := [record for record in head if count_filled(record[1])]):
        return
    at = find_header([cells for _, cells in sample], request.expected)
    header_place, header = sample[at]
    if at:
        request.notes.append(f"{header_place} is the header; the {at} filled above it were read as a title.")
    names = tuple(name.strip() for name in header)
    width = max(position for position, name in enumerate(names, start=1) if name)

    repeats = 0
    for place, cells in chain(head[head.index(sample[at]) + 1 :], kept):
        if width > 1 and (cells == header or (request.keep_blank and not count_filled(cells))):
            repeats += cells == header
            continue
        if ragged or not cells:
            cells = cells + [""] * (width - len(cells))
        elif len(cells) < width:
            raise InputError(
                f"{place}: the row has {len(cells)} of the header's {width} cells. "
                "Complete or remove it, and put quotes around a cell with a line break."
            )
        elif count_filled(cells[width:]):
            raise InputError(
                f"{place}: the row has {len(cells)} cells, but the header names {width}. "
                "Name every column, and put quotes around a cell that holds the delimiter."
            )
        yield Row(place, names[:width], cells[:width])
    if repeats:
        request.notes.append(f"{request.path}: passed over {repeats} repeats of the header.")


def find_header(sample: Sequence[list[str]], expected: frozenset[str]) -> int:
    """The position of the header among the first filled records."""
    top = sample[:_MOST_TITLE_RECORDS]
    usual = usual_count(map(count_filled, sample))
    first_full = next((at for at, cells in enumerate(top) if count_filled(cells) >= usual), 0)
    # A title can be as wide as the table and a header narrower, but only a header has the right names.
    hits = [count_expected(cells, expected) for cells in top]
    best = hits.index(max(hits))
    return best if hits[best] >= min(2, usual) or (hits[best] and best < first_full) else first_full


def count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def count_expected(cells: Sequence[str], expected: frozenset[str]) -> int:
    return len(expected.intersection(fold(cell) for cell in cells if len(cell) < 200))


def usual_count(counts: Iterable[int]) -> int:
    """The commonest count, or the largest of those that tie."""
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
