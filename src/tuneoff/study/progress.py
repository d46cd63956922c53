"""Progress on stderr: a live line on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable
from statistics import median
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuneoff.report import format_duration, printable
from tuneoff.spec import RunSpec
from tuneoff.store import Progress, Result

_PLAIN_INTERVAL_SECONDS = 30


class Estimate:
    """Time left, from the runs that have ended or, before any has, from this one's pace."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._durations: dict[str, list[float]] = {}
        self.start("")

    def start(self, name: str) -> None:
        self._name = name
        self._started = self._clock()
        self._first_seen: tuple[float, Progress] | None = None
        self._phase_end: float | None = None

    def observe(self, progress: Progress) -> None:
        if not progress.total:
            return
        if not self._first_seen or self._first_seen[1].phase != progress.phase:
            self._first_seen = self._clock(), progress
        since, first = self._first_seen
        if progress.done > first.done:
            pace = (self._clock() - since) / (progress.done - first.done)
            self._phase_end = self.elapsed + pace * (progress.total - progress.done)

    def finish(self) -> None:
        self._durations.setdefault(self._name, []).append(self.elapsed)

    @property
    def elapsed(self) -> float:
        return self._clock() - self._started

    def seconds_left(self, waiting: list[str]) -> float | None:
        """For this run and for those that wait, which are given by their candidates' names."""
        every = [seconds for durations in self._durations.values() for seconds in durations]
        own = self._durations.get(self._name)
        current = median(own) if own else self._phase_end or (median(every) if every else None)
        if current is None:
            return None
        current = max(current, self._phase_end or 0, self.elapsed)
        known = {name: median(durations) for name, durations in self._durations.items()}
        known.setdefault(self._name, current)
        return current - self.elapsed + sum(known.get(name, median(known.values())) for name in waiting)


class Display:
    """Shows a study's runs as they go. `waiting` holds a candidate's name for each run still to start."""

    def __init__(self, console: Console | None = None, *, quiet: bool = False) -> None:
        self._console = console or Console(stderr=True, quiet=quiet, highlight=False)
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._estimate = Estimate()
        self._started = 0
        self.waiting: list[str] = []

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str, style: str = "") -> None:
        self._console.print(Text(printable(message), style), soft_wrap=True)

    def start(self, spec: RunSpec) -> None:
        self._started += 1
        self._title = f"[{self._started}/{self._started + len(self.waiting)}] {spec.label}"
        self._said_at = time.monotonic()
        self._estimate.start(spec.name)
        if not self._console.is_terminal:
            self.say(f"{self._title}: started")

    def update(self, progress: Progress) -> None:
        self._estimate.observe(progress)
        seconds = self._estimate.seconds_left(self.waiting)
        doing = f"{progress.phase} {progress.done}/{progress.total}" if progress.total else progress.phase
        left = "" if seconds is None else f", about {format_duration(max(round(seconds, -1), 5))} left"
        if self._console.is_terminal:
            line = Table.grid(padding=(0, 1))
            bar = ProgressBar(total=progress.total or None, completed=progress.done, width=20)
            line.add_row(Text(printable(self._title)), bar, Text(doing + left))
            self._live.update(line, refresh=True)
        elif time.monotonic() - self._said_at > _PLAIN_INTERVAL_SECONDS:
            self._said_at = time.monotonic()
            self.say(f"{self._title}: {doing}{left}")

    def finish(self, spec: RunSpec, result: Result) -> None:
        took = format_duration(self._estimate.elapsed)
        if result.status != "done":
            self.say(f"{self._title}: {result.status} after {took}. {result.cause}", "red")
            return
        if spec.role != "baseline":
            self._estimate.finish()
        found = f"{spec.metric.name} {result.score:.3f}" if result.score is not None else "validated"
        self.say(f"{self._title}: {found} in {took}")
        if result.device_shared:
            self.say("Warning: another process used the GPU, so this run's costs are marked.", "yellow")
