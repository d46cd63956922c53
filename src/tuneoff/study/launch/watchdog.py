"""Tell a worker that hangs from one that is slow."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from tuneoff.report import format_duration
from tuneoff.store import Progress

_BUSY_PATIENCE = 30
# Waiting threads use a little processor time too, to wake and wait again.
_IDLE_SHARE = 0.01


class Watchdog:
    def __init__(
        self,
        hang_seconds: float,
        processor_seconds: Callable[[], float],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._hang_seconds = hang_seconds
        self._processor_seconds = processor_seconds
        self._clock = clock
        self._progress: Progress | None = None
        self._progressed_at = self._worked_at = clock()
        self._used = 0.0

    def objection(self, progress: Progress) -> str | None:
        """Why the worker counts as hung, if it does."""
        now, used = self._clock(), self._processor_seconds()
        if progress != self._progress:
            self._progress, self._progressed_at = progress, now
        if self._progressed_at == now or abs(used - self._used) > _IDLE_SHARE * self._hang_seconds:
            self._used, self._worked_at = used, now
        # Loading may be a download, which takes as long as it takes, or the wait for another worker's.
        loading = progress.phase == "load"
        if now - self._worked_at > self._hang_seconds * (_BUSY_PATIENCE if loading else 1):
            state = f"idle for {format_duration(now - self._worked_at)}"
        elif now - self._progressed_at > _BUSY_PATIENCE * self._hang_seconds and not loading:
            state = f"busy for {format_duration(now - self._progressed_at)} without progress"
        else:
            return None
        return f"The worker hung in its {progress.phase} phase, {state}. If it was slow, raise hang_seconds."


def family(pid: int) -> list[psutil.Process]:
    """A process and all that it started."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def processor_seconds(pid: int) -> float:
    total = 0.0
    for process in family(pid):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
