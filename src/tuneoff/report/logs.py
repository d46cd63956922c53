"""Telemetry logs of someone's own loop or Trainer, side by side. They have no test score, so no verdict."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tuneoff.errors import InputError, listed
from tuneoff.redaction import redact_path
from tuneoff.report.caveats import Caveat
from tuneoff.report.sharing import common_folder
from tuneoff.report.table import MEASURES, Measure, Row, Table, table_of
from tuneoff.report.text import format_count
from tuneoff.report.traces import Trace, number, trace_of_log
from tuneoff.store import JobFolder, StudyFolder
from tuneoff.telemetry import MetricsLog
from tuneoff.telemetry.console import format_seconds
from tuneoff.telemetry.log import is_log, read_runs

_MEASURES = {
    measure.key: measure
    for measure in (
        Measure("steps", "Steps", "{:,.0f}".format),
        Measure("last_loss", "Last loss", "{:#.4g}".format),
        Measure("best_validation_loss", "Best validation loss", "{:#.4g}".format),
        MEASURES["peak_memory_bytes"],
        MEASURES["train_seconds"],
        Measure("step_seconds", "Time a step", format_seconds),
        MEASURES["tokens_per_second"],
        Measure("tokens", "Tokens", lambda count: format_count(round(count))),
        Measure("mfu", "MFU", "{:.1%}".format),
    )
}


@dataclass(frozen=True)
class Log:
    name: str
    path: Path
    trace: Trace
    values: dict[str, float | None]
    closed: bool

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.values["last_loss"] or 0)


def logs_at(path: Path) -> list[Path]:
    """The log itself, or the logs in a folder and its children. Stored runs are for `compare_runs`."""
    try:
        if not path.is_dir():
            return [path] if path.exists() and (path.suffix == ".jsonl" or is_log(path)) else []
        if StudyFolder(path).exists() or JobFolder(path).exists():
            return []
        files = sorted([*path.glob("*.jsonl"), *path.glob("*/*.jsonl")])
        return [file for file in files if is_log(file) and not JobFolder(file.parent).exists()]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def read_logs(paths: Sequence[Path]) -> tuple[Log, ...]:
    """Read these files into one Log for each run that they hold."""
    read = {path: _runs_with_rows(path) for path in dict.fromkeys(path.resolve() for path in paths)}
    names = _names({path: runs[-1] for path, runs in read.items()})
    logs = []
    for name, (path, runs) in zip(names, read.items(), strict=True):
        for place, log in enumerate(runs, 1):
            trace, own_name = trace_of_log(log), f"{name} ({place} of {len(runs)})" if runs[1:] else name
            logs.append(Log(own_name, path, trace, _values(log, trace), closed=log.summary is not None))
    return tuple(logs)


def _runs_with_rows(path: Path) -> list[MetricsLog]:
    if runs := [log for log in read_runs(path) if log.windows or log.events or log.phases]:
        return runs
    raise InputError(f"{path} holds no steps yet. Wait for its first row, or name another log.")


def log_table(logs: Sequence[Log]) -> Table:
    rows = [
        Row(log.name, "log", log.values, ("diverged",) * log.diverged + ("unfinished",) * (not log.closed))
        for log in logs
    ]
    return table_of(rows, list(_MEASURES.values()))


def log_summary(logs: Sequence[Log]) -> str:
    sound = [log for log in logs if not log.diverged]
    validated = all(log.values["best_validation_loss"] is not None for log in sound)
    loss = "best_validation_loss" if sound and validated else "last_loss"
    if len(logs) == 1:
        (log,) = logs
        figures = [
            f"{_MEASURES[key].title.lower()} {_MEASURES[key].text(log.values[key])}"
            for key in (loss, "step_seconds", "peak_memory_bytes")
            if log.values[key] is not None
        ]
        return f"{log.name} ran {log.values['steps']:,.0f} steps{': ' * bool(figures)}{', '.join(figures)}."
    claims = []
    for key, sign, claim in (
        (loss, 1, f"the lowest {_MEASURES[loss].title.lower().removeprefix('best ')}"),
        ("tokens_per_second", -1, "the most tokens a second"),
        ("peak_memory_bytes", 1, "the lowest peak memory"),
    ):
        order = sorted((sign * value, log.name) for log in sound if (value := log.values[key]) is not None)
        figures = [_MEASURES[key].text(sign * value) for value, _ in order[:2]]
        if len(set(figures)) > 1:  # A lead too small to show in the table is no news.
            claims.append(f"{order[0][1]} has {claim}, {figures[0]}.")
    return " ".join(claims) or f"{len(logs)} logs, side by side."


def log_caveats(logs: Sequence[Log]) -> Iterator[Caveat]:
    for log in logs:
        if log.diverged:
            yield Caveat("unfinished", f"{log.name}: its last loss is not finite.")
        if not log.closed:
            yield Caveat("unfinished", f"{log.name}: its Recorder is still running, or was killed.")
    if len(logs) < 2:
        return
    yield Caveat(
        "note",
        "Each log is one run, so a gap may be seed noise. "
        "Losses compare only on the same data and tokenizer.",
    )
    hardware = sorted({value for log in logs for label, value in log.trace.facts if label == "Hardware"})
    if len(hardware) > 1:
        yield Caveat("note", f"Times and memory come from different hardware ({listed(hardware)}).")
    if len({log.values["steps"] for log in logs}) > 1:
        yield Caveat("note", "The logs cover different numbers of steps.")


def _names(logs: dict[Path, MetricsLog]) -> list[str]:
    """The run's name, or else the shortest end of its path that tells it from the others."""
    base = common_folder(logs)
    choices = [
        [redact_path(str(log.header.get("run_name") or path.stem)) for path, log in logs.items()],
        [path.stem for path in logs],
        [path.parent.name for path in logs],
        [f"{path.parent.name}/{path.name}" for path in logs],
        [redact_path(str(path), base) for path in logs],
        [f"{path.name} #{place}" for place, path in enumerate(logs, 1)],
    ]
    return next(names for names in choices if max(Counter(names).values(), default=1) == 1)


def _values(log: MetricsLog, trace: Trace) -> dict[str, float | None]:
    def finite(key: str) -> list[float]:
        return [value for value in trace.curves.get(key, {}).values() if math.isfinite(value)]

    steps = max((number(row.get("step")) or 0 for row in [*log.windows, *log.events]), default=0)
    tokens = number(log.windows[-1].get("tokens")) if log.windows else None
    losses, seconds = list(trace.curves.get("loss", {}).values()), trace.seconds.get("train")
    speed = number(log.summary.tokens_per_second) if log.summary else tokens and seconds and tokens / seconds
    return {
        "steps": steps,
        "last_loss": losses[-1] if losses else None,
        "best_validation_loss": min(finite("validation_loss"), default=None),
        "peak_memory_bytes": max(finite("peak_memory_bytes"), default=None),
        "train_seconds": seconds,
        "step_seconds": median(times) if (times := finite("step_seconds")) else None,
        "tokens_per_second": speed,
        "tokens": tokens,
        "mfu": median(shares) if (shares := finite("mfu")) else None,
    }
