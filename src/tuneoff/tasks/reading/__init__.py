"""Any source becomes rows with named cells. What the cells mean is decided elsewhere."""

from tuneoff.tasks.reading.json_rows import parse_cell
from tuneoff.tasks.reading.row import Request, Row, all_columns, fold
from tuneoff.tasks.reading.sources import describe_source, read_rows

__all__ = ["Request", "Row", "all_columns", "describe_source", "fold", "parse_cell", "read_rows"]
