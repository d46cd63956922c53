"""Plain-text tables, and reports that can also go to a file."""

from collections.abc import Sequence

from tuneoff.errors import InputError
from tuneoff.files import StrPath, write_text


def table(rows: Sequence[Sequence[object]], align: str) -> list[str]:
    """Lines with aligned columns. `align` has a "<" or a ">" for each column."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def report(lines: Sequence[str], path: StrPath | None) -> str:
    text = "\n".join(lines)
    if path is not None:
        try:
            write_text(path, text + "\n")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    return text
