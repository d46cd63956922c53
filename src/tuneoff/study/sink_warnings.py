"""The warnings about sinks that a worker writes to its log, for the study to show."""

import re
from contextlib import suppress
from pathlib import Path

from tuneoff.telemetry.sinks import SinkWarning

_WARNING = re.compile(rf": {SinkWarning.__name__}: ([^\r\n]+)")


class SinkWarnings:
    """Follows a worker's log from its present end, since it also holds what earlier attempts wrote."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._read_bytes = log.stat().st_size if log.exists() else 0

    def read_new(self) -> list[str]:
        """The warnings in the whole lines that were added since the last call."""
        lines = b""
        with suppress(OSError), self._log.open("rb") as file:  # A cluster sends the log only at the end.
            file.seek(self._read_bytes)
            lines, newline, _ = file.read().rpartition(b"\n")
            self._read_bytes += len(lines + newline)
        return _WARNING.findall(lines.decode(errors="replace"))
