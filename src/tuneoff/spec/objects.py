"""What a study in Python may hold and a file cannot: tables and functions.

Each is swapped for text while the study is validated, and is then put back.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, count
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from tuneoff.spec.data import Source

FUNCTION_PREFIX = "python:"
_STAND_IN = "\0"  # No path has it, so no file is taken for a table.


class TableSource(Source):
    """Rows that are held in Python. Its `path` is only what messages call it, such as `data.train`."""

    _objects: "Objects" = PrivateAttr()

    @property
    def table(self) -> Any:
        return self._objects.tables[self.path]

    @property
    def all_tables(self) -> list[Any]:
        """Every table of its study."""
        return list(self._objects.tables.values())

    def relative_to(self, folder: Path) -> Self:
        return self


class NamedFunction(str):
    """A metric's name, such as `python:my_score`, with the callable that it stands for."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any], taken: Iterable[str] = ()) -> Self:
        inner = function
        while isinstance(inner, partial):
            inner = inner.func
        word = re.sub(r"\W", "", str(getattr(inner, "__name__", type(inner).__name__)))
        named = cls(unused_name(f"{FUNCTION_PREFIX}{word or 'function'}", taken))
        named.function = function
        return named


class Objects:
    """The tables and functions of one study, by name."""

    def __init__(self) -> None:
        self.tables: dict[str, Any] = {}
        self._functions: dict[str, NamedFunction] = {}

    def metrics_as_text(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._metric_as_text(each) for each in given]
        return self._metric_as_text(given)

    def _metric_as_text(self, given: Any) -> Any:
        function = given.function if isinstance(given, NamedFunction) else given
        if not callable(function):
            return given
        known = (name for name, each in self._functions.items() if each.function is function)
        if name := next(known, None):
            return name
        named = NamedFunction.of(function, self._functions)
        self._functions[str(named)] = named
        return str(named)

    def metric(self, name: str) -> str:
        return self._functions.get(name, name)

    def source_as_text(self, given: Any, name: str) -> Any:
        """A source as a file would spell it. If it is or holds a table, that is kept under `name`."""
        if isinstance(given, Mapping) and not hasattr(given, "column_names"):  # A DatasetDict has those.
            return {**given, "path": self.source_as_text(given["path"], name)} if "path" in given else given
        is_table = isinstance(given, Iterable) or hasattr(given, "__arrow_c_stream__")
        if isinstance(given, str | PathLike) or not is_table:
            return given
        name = next((known for known, table in self.tables.items() if table is given), name)
        self.tables[name] = list(given) if isinstance(given, Iterator) else given  # It is read twice.
        return _STAND_IN + name

    def outputs_as_text(self, given: Any, name: str) -> Any:
        """As `source_as_text`, where a list holds either rows or several sources."""
        if not isinstance(given, list | tuple) or any(map(_is_row, given)):
            return self.source_as_text(given, name)
        return [self.source_as_text(each, f"{name}.{at}") for at, each in enumerate(given)]

    def source(self, parsed: Source) -> Source:
        name = parsed.path.removeprefix(_STAND_IN)
        if name == parsed.path or name not in self.tables:
            return parsed
        source = TableSource.model_validate(parsed.model_dump(exclude_unset=True) | {"path": name})
        source._objects = self
        return source


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name, or else the first of `name-2`, `name-3` and so on that is free."""
    taken = set(taken)
    return next(each for each in chain([name], (f"{name}-{n}" for n in count(2))) if each not in taken)


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and not ("path" in item and item.keys() <= Source.model_fields.keys())
