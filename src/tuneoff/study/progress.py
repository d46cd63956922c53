"""Progress: live lines on a terminal, a panel in a notebook, and plain lines on stderr elsewhere."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuneoff.errors import listed
from tuneoff.report import format_duration, printable
from tuneoff.report.table import metric_name
from tuneoff.spec import JobSpec, RunSpec, Study
from tuneoff.store import Progress, Result
from tuneoff.study.forecast.time_left import TimeLeft
from tuneoff.study.notebook_panel import NotebookPanel

_LIVE_INTERVAL_SECONDS = 0.5
_PLAIN_INTERVAL_SECONDS = 20
_MOST_LINES = 16


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would exit.


class Display:
    """Shows messages and the jobs under way. A terminal or a pipe that has gone away stops nothing."""

    def __init__(self, console: Console | None = None, *, quiet: bool = False) -> None:
        self._console = console or _Stderr(stderr=True, quiet=quiet, highlight=False)
        self._panel = NotebookPanel() if self._console.is_jupyter and not quiet else None
        if self._console.is_jupyter:  # It paints stderr red, and rich would make a block of each line.
            self._console = Console(force_jupyter=False, force_terminal=False, quiet=quiet, highlight=False)
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self.time_left = TimeLeft(lambda _: 1)
        self._waiting: list[JobSpec] = []
        self._titles: dict[str, str] = {}
        self._shown_at = time.monotonic()
        self._round = 0
        self._may_add_seeds = False

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()
        if self._panel:
            self._panel.show({})

    def say(self, message: str, style: str = "") -> None:
        with suppress(OSError):
            self._console.print(Text(printable(message), style), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}", "yellow")

    def show_race(self, seeds: Mapping[str, int], study: Study) -> None:
        """Say who runs on, once the candidates have come to a new round with so many seeds."""
        most = max(seeds.values(), default=0)
        self._may_add_seeds = most < len(study.possible_seeds)
        if most > max(self._round, study.certain_seeds):
            contenders = listed([name for name, count in seeds.items() if count == most])
            self.say(f"Not decided after {most - 1} seeds. The race goes on with {contenders}.")
        self._round = most

    def expect(self, waiting: Sequence[JobSpec]) -> None:
        self._waiting = list(waiting)

    def skip(self, spec: JobSpec) -> None:
        """Expect this job no longer."""
        self._waiting = [other for other in self._waiting if other is not spec]

    def start(self, spec: JobSpec) -> None:
        self.skip(spec)
        place = len(self._titles) + 1
        self._titles[spec.id] = f"[{place}/{place + len(self._waiting)}] {spec.label}"
        self.time_left.start(spec)
        if not (self._console.is_terminal or self._panel):
            self.say(f"{self._titles[spec.id]}: started")
            self._shown_at = time.monotonic()

    def update(self, by_run_id: Mapping[str, Progress]) -> None:
        for run_id, progress in by_run_id.items():
            self.time_left.observe(run_id, progress)
        live = self._console.is_terminal or self._panel
        if time.monotonic() - self._shown_at < (_LIVE_INTERVAL_SECONDS if live else _PLAIN_INTERVAL_SECONDS):
            return
        self._shown_at = time.monotonic()
        seconds = self.time_left.seconds_left(self._waiting)
        until = "until the next look at the race" if self._may_add_seeds else "in all"
        left = "" if seconds is None else f"about {format_duration(max(round(seconds, -1), 5))} left {until}"
        shown = {self._titles[run_id]: now for run_id, now in islice(by_run_id.items(), _MOST_LINES)}
        if not live:
            self.say(
                "; ".join(filter(None, [*(f"{title}: {_doing(now)}" for title, now in shown.items()), left]))
            )
            return
        if self._panel:
            shares = {f"{title}: {_doing(now)}": _share(now) for title, now in shown.items()}
            self._panel.show(shares, left)
            return
        lines = Table.grid(padding=(0, 1))
        for title, now in shown.items():
            bar = ProgressBar(total=now.total or None, completed=now.done, width=20)
            lines.add_row(Text(printable(title)), bar, Text(printable(_doing(now))))
        with suppress(OSError):
            self._live.update(Group(lines, Text(left, "dim")), refresh=True)

    def finish(self, spec: JobSpec, result: Result) -> None:
        title = self._titles[spec.id]
        took = format_duration(self.time_left.finish(spec, typical=result.status == "done"))
        if result.status != "done":
            self.say(f"{title}: {result.status} after {took}. {result.cause}", "red")
            return
        (self._panel.add if self._panel else self.say)(f"{title}: {_found(spec, result)} in {took}")
        for retry in result.retries[-1:]:
            self.warn(retry)
        if result.device_shared:
            self.warn("another process used the GPU, so this run's costs are marked.")


def _doing(progress: Progress) -> str:
    return f"{progress.phase} {progress.done}/{progress.total}" if progress.total else progress.phase


def _share(progress: Progress) -> float | None:
    return progress.done / progress.total if progress.total else None


def _found(spec: JobSpec, result: Result) -> str:
    if search := result.search:
        return f"chose the learning rate {search.lr:g} of {len({trial.lr for trial in search.trials})} tried"
    if isinstance(spec, RunSpec):
        return f"{metric_name(spec.metric.name)} {result.score:.3f}"
    return "measured"
