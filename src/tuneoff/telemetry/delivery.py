"""Run a tracker in a thread of its own, so that training never waits for its server."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from queue import SimpleQueue
from typing import Any

from tuneoff.telemetry.trackers import Tracker

TRACKER_TIMEOUT_SECONDS = 20
"""How long one call of a tracker may take before it counts as stalled, and the longest wait at close."""
_MOST_QUEUED_ROWS = 10_000


class BackgroundTracker:
    """Starts a tracker, passes it the queued rows in order, and closes it."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._call_began: float | None = None
        self._error: BaseException | None = None
        self._overflowed = self._abandoned = False
        self._thread = threading.Thread(target=self._deliver, name="tuneoff-tracker", daemon=True)
        self._thread.start()

    def log(self, values: Mapping[str, Any], step: int) -> None:
        if self._calls.qsize() >= _MOST_QUEUED_ROWS:
            self._overflowed = True
        else:
            self._calls.put(partial(self._tracker.log, values, step, time.time()))

    def close(self, failed: bool) -> None:
        """Queue the tracker's close, without waiting for it."""
        self._calls.put(partial(self._tracker.close, failed))
        self._calls.put(None)

    def wait(self, since: float) -> None:
        """Wait for the close, until the timeout has passed since then or the tracker stalls."""
        while self._thread.is_alive():
            left = min(since, self._call_began or since) + TRACKER_TIMEOUT_SECONDS - time.monotonic()
            if left <= 0:
                self._abandoned = True
                return
            self._thread.join(left)

    def problems(self) -> Iterator[str]:
        """What has gone wrong so far, each as the end of a sentence about the tracker."""
        if self._error:
            yield describe_failure(self._error)
        if self._overflowed:
            yield f"is {_MOST_QUEUED_ROWS:,} rows behind, so it misses some. Training goes on."
        if self._abandoned:
            yield f"did not finish within {TRACKER_TIMEOUT_SECONDS} seconds, so it may lack rows."
        elif (began := self._call_began) and time.monotonic() - began > TRACKER_TIMEOUT_SECONDS:
            yield f"has not answered for {TRACKER_TIMEOUT_SECONDS} seconds. Training goes on."

    def _deliver(self) -> None:
        started = self._call(self._tracker.start)
        while call := self._calls.get():
            if started:
                self._call(call)

    def _call(self, call: Callable[[], None]) -> bool:
        """Make one call of the tracker, and return whether it succeeded."""
        self._call_began = time.monotonic()
        try:
            call()
        except (Exception, SystemExit) as error:
            self._error = self._error or error
            return False
        finally:
            self._call_began = None
        return True


def describe_failure(error: BaseException) -> str:
    return f"failed with {type(error).__name__}: {str(error).strip().rstrip('.')}. Training goes on."
