"""The log's format: append-only JSON Lines, in which `_kind` tells headers, windows, events and phases apart.

Every Recorder that opens the file adds a header with the step it starts from. From step 0, that begins a new
run. From a later one, it cancels what the run held beyond this step, so a resume rewrites nothing.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from tuneoff.errors import InputError
from tuneoff.files import StrPath, read_jsonl, to_json
from tuneoff.telemetry.costs import Summary

VERSION = 1
Kind = Literal["header", "window", "event", "phase", "summary"]
Row = dict[str, Any]

_HEADER_START = b'{"_kind": "header"'


@dataclass(frozen=True)
class MetricsLog:
    """One run of a log. `header` is the latest Recorder's; `summary` is None until that one has closed."""

    header: Row
    windows: list[Row]
    events: list[Row]
    phases: list[Row]
    summary: Summary | None


def read_metrics(path: StrPath, run: int = -1) -> list[Row]:
    """The window rows of a run, in step order. After a resume the newer rows win."""
    return read_log(path, run).windows


def read_log(path: StrPath, run: int = -1) -> MetricsLog:
    """All of one run, also while it is being written. `run` counts from 0, and -1 is the latest."""
    runs = read_runs(path)
    if not -len(runs) <= run < len(runs):
        raise InputError(f"{path} has no run {run}. Its runs are numbered from 0 to {len(runs) - 1}.")
    return runs[run]


def read_runs(path: StrPath) -> list[MetricsLog]:
    """Every run of a log, oldest first. Each Recorder that starts from step 0 begins a new one."""
    runs = [MetricsLog({}, [], [], [], None)]
    with _explained(path):
        for kind, row in _read_rows(path):
            log = runs[-1]
            rows = {"window": log.windows, "event": log.events, "phase": log.phases}
            if kind == "header" and log.header and not row["step"]:
                runs.append(MetricsLog(row, [], [], [], None))
            elif kind == "header":
                for kept in rows.values():
                    kept[:] = [old for old in kept if old["step"] <= row["step"]]
                runs[-1] = replace(log, header=row, summary=None)
            elif kind == "summary":
                runs[-1] = replace(log, summary=Summary.from_dict(row))
            elif kind in rows:
                rows[kind].append(row)
    return runs


def is_log(path: Path) -> bool:
    return path.is_file() and _start_of(path) == _HEADER_START


class LogWriter:
    """Appends rows, each in one write, so that a reader or a crash finds every finished row on disk."""

    def __init__(self, path: StrPath) -> None:
        path = Path(path)
        self.earlier_header: Row = {}
        try:
            if path.exists():
                with _explained(path):
                    for kind, row in _read_rows(path):
                        if kind == "header":
                            self.earlier_header = row
                _drop_torn_line(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab")
        except OSError as error:
            raise InputError(f"Cannot write a log at {path}: {error.strerror}.") from error

    def write(self, kind: Kind, row: Mapping[str, Any]) -> None:
        line = {"_kind": kind, **row}
        line["_kind"] = kind
        self._file.write(to_json(line).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _start_of(path: StrPath) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(len(_HEADER_START))


def _read_rows(path: StrPath) -> Iterator[tuple[str, Row]]:
    if not _HEADER_START.startswith(_start_of(path)):
        raise InputError(f"{path} is not a tuneoff metrics log. Name another file.")
    for row in read_jsonl(path):
        kind = row.pop("_kind")
        if kind == "header" and row["version"] > VERSION:
            raise InputError(
                f"{path} has log format {row['version']}, and this tuneoff reads up to {VERSION}. "
                "Upgrade tuneoff."
            )
        yield kind, row


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: it has a line that no Recorder wrote.") from error


def _drop_torn_line(path: Path) -> None:
    """Cut off the half line that a killed writer may have left, which would spoil the next one."""
    with path.open("rb") as file:
        whole_bytes = sum(len(line) for line in file if line.endswith(b"\n"))
    if whole_bytes < path.stat().st_size:
        os.truncate(path, whole_bytes)
