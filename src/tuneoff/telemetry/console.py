"""The console sink, and the smoothing and formats of its line."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tuneoff.errors import InputError
from tuneoff.telemetry.values import is_number

# A row's key, its label on the line, and a format such as ".3f" or "{:.1%}".
Field = tuple[str, str, str]

_RATES = ("step_seconds", "steps_per_second", "samples_per_second", "tokens_per_second", "mfu")


def rolling_mean(rows: Sequence[Mapping[str, Any]], means: set[str]) -> dict[str, Any]:
    """The last row, with its rates and the keys in `means` averaged over all the rows."""
    smoothed = dict(rows[-1]) if rows else {}
    for key in means.union(_RATES):
        if is_number(smoothed.get(key)):
            numbers = [row[key] for row in rows if is_number(row.get(key))]
            smoothed[key] = sum(numbers) / len(numbers)
    return smoothed


def check_fields(fields: Sequence[Field]) -> None:
    for field in fields:
        if isinstance(field, str) or len(field) != 3 or not all(isinstance(part, str) for part in field):
            raise InputError(
                f"A console field is (key, label, format), such as ('acc', 'acc', '.1%'): {field!r}"
            )


class Console:
    """Prints each row as a line on stderr, which leaves stdout to the program's results."""

    def __init__(self, fields: Sequence[Field], total_steps: int | None, total_epochs: float | None) -> None:
        self._fields = fields
        self._steps = f"/{total_steps}" if total_steps else ""
        self._epochs = f"/{total_epochs:g}" if total_epochs else ""

    def log(self, values: Mapping[str, Any], step: int) -> None:
        parts = (
            self._window_parts(values, step) if "window_steps" in values else self._event_parts(values, step)
        )
        print(" | ".join(parts), file=sys.stderr, flush=True)

    def _window_parts(self, row: Mapping[str, Any], step: int) -> list[str]:
        parts = []
        if is_number(row["epoch"]):
            parts.append(f"epoch {round(row['epoch'], 2):g}{self._epochs}")
        parts.append(f"step {step}{self._steps}")
        for key, label, spec in [("loss", "loss", "#.5g"), *self._fields, ("lr", "lr", ".2e")]:
            if row.get(key) is not None:
                parts.append(f"{label} {_formatted(row[key], spec)}")
        parts.append(f"{format_seconds(row['step_seconds'])}/step")
        if rate := row["tokens_per_second"]:
            parts.append(f"{format_rate(rate)} tokens/s")
        if row["mfu"] is not None:
            source = "" if row["mfu_peak"] == "data sheet" else f" of {row['mfu_peak']} peak"
            parts.append(f"MFU {100 * row['mfu']:.3g}%{source}")
        if row["peak_memory_bytes"]:
            parts.append(f"peak {format_bytes(row['peak_memory_bytes'])}")
        return parts

    def _event_parts(self, event: Mapping[str, Any], step: int) -> list[str]:
        shown = {key: (label, spec) for key, label, spec in self._fields}
        parts = [f"step {step}{self._steps}"]
        for key, value in event.items():
            label, spec = shown.get(key, (key, ".5g" if type(value) is float else ""))
            parts.append(f"{label} {_formatted(value, spec)}")
        return parts


def format_seconds(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def format_rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def format_bytes(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def _formatted(value: Any, spec: str) -> str:
    try:
        return spec.format(value) if "{" in spec else format(value, spec)
    except (TypeError, ValueError):  # Text where a number was expected is still worth seeing.
        return str(value)
