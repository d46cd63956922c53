"""Pass rows on to sinks, none of which can stop training."""

import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.telemetry.console import Console
from tuneoff.telemetry.delivery import BackgroundTracker, describe_failure
from tuneoff.telemetry.trackers import Mlflow, TensorBoard, Tracker, Wandb, is_wandb

# Each name is also that of a package, and of the extra that brings it.
_TRACKERS: dict[str, Callable[[Path, Mapping[str, Any]], Tracker]] = {
    "wandb": Wandb,
    "tensorboard": TensorBoard,
    "mlflow": Mlflow,
}
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


class SinkWarning(RuntimeWarning):
    """A sink failed or stalled."""


class Sink(Protocol):
    """Anything that takes rows. It stays its owner's: the Recorder neither opens nor closes it."""

    def log(self, values: dict[str, Any], /, *, step: int) -> object: ...


def check_sinks(names: Iterable[str | Sink]) -> None:
    """Raise InputError for a sink that is unknown or whose extra is missing, without starting any."""
    for sink in as_list(names):
        if not isinstance(sink, str):
            if not callable(getattr(sink, "log", None)):
                raise InputError(f"A sink is a name or an object with log(values, step=), not {sink!r}.")
        elif sink in _TRACKERS:
            import_extra(sink, extra=sink)
        elif sink != "console":
            raise InputError(f"There is no sink called {sink!r}. {suggest(sink, ['console', *_TRACKERS])}")


def as_list(sinks: Any) -> list[str | Sink]:
    """The sinks as a list, also where a single sink or name was given."""
    return [sinks] if isinstance(sinks, str) or not isinstance(sinks, Iterable) else list(sinks)


class Sinks:
    """The sinks of one Recorder. A sink that fails is warned about once, and is still offered later rows."""

    def __init__(
        self, sinks: Sequence[str | Sink], path: Path, header: Mapping[str, Any], console: Console
    ) -> None:
        self._console = console
        self._sinks: dict[str, Sink] = {}
        self._trackers: dict[str, BackgroundTracker] = {}
        self._failures: dict[str, str] = {}
        self._warned: set[str] = set()
        for number, sink in enumerate(sinks, start=1):
            label = f"Sink {number} ({sink if isinstance(sink, str) else type(sink).__name__})"
            if isinstance(sink, str) and sink in _TRACKERS:
                with self._guarding(label):
                    self._trackers[label] = BackgroundTracker(_TRACKERS[sink](path, header))
            elif is_wandb(sink):
                self._trackers[label] = BackgroundTracker(Wandb(path, header, run=sink))
            else:
                self._sinks[label] = console if isinstance(sink, str) else sink
        self._warn()

    def log(self, values: Mapping[str, Any], step: int, displayed: Callable[[], Mapping[str, Any]]) -> None:
        """Pass a row on. The console shows `displayed()`, and the others get a copy each of the values."""
        for tracker in self._trackers.values():
            tracker.log(dict(values), step)
        for label, sink in self._sinks.items():
            with self._guarding(label):
                sink.log(dict(displayed() if sink is self._console else values), step=step)
        self._warn()

    def close(self, failed: bool) -> None:
        """Close the trackers side by side, so that they share one timeout."""
        began = time.monotonic()
        for tracker in self._trackers.values():
            tracker.close(failed)
        for tracker in self._trackers.values():
            tracker.wait(since=began)
        self._warn()

    @contextmanager
    def _guarding(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failures.setdefault(label, describe_failure(error))

    def _warn(self) -> None:
        """Give a warning for each new problem, in one line and without the password of any address."""
        problems = list(self._failures.items())
        problems += [
            (label, each) for label, tracker in self._trackers.items() for each in tracker.problems()
        ]
        for label, problem in problems:
            if (message := f"{label} {problem}") not in self._warned:
                self._warned.add(message)
                warning = SinkWarning(_CREDENTIALS.sub("", " ".join(message.split())))
                # Not `warn`, whose filters could hide it, or raise it and so stop the training.
                warnings.showwarning(warning, SinkWarning, __name__, 0)
