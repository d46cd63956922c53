"""Progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import rich.progress
from rich.console import Console
from rich.text import Text

from tuneoff.report import printable

_PLAIN_INTERVAL_SECONDS = 20


class Progress:
    def __init__(self, *, quiet: bool) -> None:
        # A notebook claims to be a terminal, and would need ipywidgets for a bar.
        terminal = False if Console().is_jupyter else None
        self._console = Console(stderr=True, quiet=quiet, force_jupyter=False, force_terminal=terminal)
        self._said_at = -math.inf

    def say(self, message: str) -> None:
        self._said_at = time.monotonic()
        with suppress(OSError, SystemExit):  # Nobody listens any more, and the outputs are still wanted.
            self._console.print(Text(printable(message)), soft_wrap=True)

    @contextmanager
    def bar(self, total: int) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that takes how many inputs are answered, and of how many."""
        console = self._console
        if console.quiet or not console.is_terminal:
            yield self._say_count
            return
        with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Answering", total=total)
            yield lambda done, total: bar.update(task, completed=done, total=total)

    def _say_count(self, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._said_at > _PLAIN_INTERVAL_SECONDS:
            self.say(f"Answered {done:,}/{total:,}")
