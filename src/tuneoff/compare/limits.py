"""Limits on a candidate's costs."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

from tuneoff.errors import InputError
from tuneoff.telemetry.console import format_bytes

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(e\d{1,2})?\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """The most that a candidate may cost. None stands for no limit."""

    peak_memory_bytes: int | None = None
    checkpoint_bytes: int | None = None
    forgetting: float | None = None

    @classmethod
    def parse(
        cls, memory: float | str | None, size: float | str | None, forgetting: float | None
    ) -> "Limits":
        if forgetting is not None and not _is_finite(forgetting):
            raise InputError(f"--max-forgetting: {forgetting!r} will not do. Give a number, such as 0.1.")
        return cls(_bytes(memory, "--max-memory"), _bytes(size, "--max-size"), forgetting)

    def exceeded(self, memory: int | None, size: int | None, forgetting: float | None) -> Iterator[str]:
        """A phrase for each limit that these costs break. One that was not measured is not shown to fit."""
        for name, cost, limit, spelt in (
            ("memory", memory, self.peak_memory_bytes, format_bytes),
            ("size", size, self.checkpoint_bytes, format_bytes),
            ("forgetting", forgetting, self.forgetting, "{:.3g}".format),
        ):
            if limit is None:
                continue
            if cost is None or math.isnan(cost):
                yield f"{name} not measured"
            elif cost > limit:
                yield f"{name} {spelt(cost)} over {spelt(limit)}"


def _bytes(given: float | str | None, flag: str) -> int | None:
    """Parse a size into bytes. MB is a million bytes, and MiB is 2**20."""
    if given is None:
        return None
    count = given
    if isinstance(given, str) and (match := _SIZE.fullmatch(given.strip())):
        digits, exponent, prefix, binary = match.groups("")
        count = float(digits + exponent) * (1024 if binary else 1000) ** " kmgt".index(prefix.lower())
    if isinstance(count, str) or not _is_finite(count) or count < 1:
        raise InputError(f"{flag}: {given!r:.40} will not do. Give a size such as 24GiB or 50MB.")
    return round(count)


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
