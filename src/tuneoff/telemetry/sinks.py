"""Passing rows on to observers, none of which can stop training."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.telemetry.console import Console
from tuneoff.telemetry.trackers import Mlflow, TensorBoard, Wandb, WandbRun, is_wandb

# Each name is also that of a package, and of the extra that brings it.
_TRACKERS: dict[str, type[Wandb | TensorBoard | Mlflow]] = {
    "wandb": Wandb,
    "tensorboard": TensorBoard,
    "mlflow": Mlflow,
}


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
    """One sink, or one name, stands for a list of one."""
    return [sinks] if isinstance(sinks, str) or not isinstance(sinks, Iterable) else list(sinks)


class Observers:
    """The sinks of one Recorder. A sink that fails is warned about once, and is still offered later rows."""

    def __init__(
        self, sinks: Sequence[str | Sink], path: Path, header: Mapping[str, Any], console: Console
    ) -> None:
        self._console = console
        self._sinks: list[tuple[str, Sink]] = []
        self._started: list[tuple[str, Wandb | TensorBoard | Mlflow]] = []
        self._warned: set[str] = set()
        for number, sink in enumerate(sinks, start=1):
            label = f"Sink {number} ({sink if isinstance(sink, str) else type(sink).__name__})"
            if not isinstance(sink, str):
                self._sinks.append((label, WandbRun(sink) if is_wandb(sink) else sink))
            elif sink == "console":
                self._sinks.append((label, console))
            else:
                with self._guarding(label):
                    tracker = _TRACKERS[sink](path, header)
                    self._sinks.append((label, tracker))
                    self._started.append((label, tracker))

    def log(self, values: Mapping[str, Any], step: int, displayed: Callable[[], Mapping[str, Any]]) -> None:
        """The console shows `displayed()`. The others get a copy each of the true values."""
        for label, sink in self._sinks:
            with self._guarding(label):
                sink.log(dict(displayed() if sink is self._console else values), step=step)

    def close(self, failed: bool) -> None:
        for label, tracker in self._started:
            with self._guarding(label):
                tracker.close(failed)

    @contextmanager
    def _guarding(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if label not in self._warned:
                self._warned.add(label)
                message = f"{label} failed with {type(error).__name__}: {error}. Training goes on."
                warnings.warn(message, RuntimeWarning, stacklevel=1)
