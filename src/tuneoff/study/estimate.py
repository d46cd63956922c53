"""How long a study still takes, from its runs so far."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from tuneoff.spec import RunSpec
from tuneoff.store import Progress

# About how long each kind of run takes beside a final run, until one of that kind has ended.
_WORK = {"search": 2.0, "final": 1.0, "forecast": 1.0, "baseline": 0.4}
# Outputs end in bursts, so a pace counts only once it has been watched for this long or this share.
_WATCHED_SECONDS = 20
_WATCHED_SHARE = 0.1


@dataclass
class _UnderWay:
    spec: RunSpec
    started_at: float
    first_seen: tuple[float, Progress] | None = None
    least_seconds: float = 0
    """When, from its start, the longest phase seen so far should end."""


class Estimate:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._under_way: dict[str, _UnderWay] = {}
        self._ended: list[tuple[RunSpec, float]] = []

    def start(self, spec: RunSpec) -> None:
        self._under_way[spec.id] = _UnderWay(spec, self._clock())

    def observe(self, run_id: str, progress: Progress) -> None:
        run, now = self._under_way[run_id], self._clock()
        if progress.phase not in ("train", "search", "test") or not progress.total:
            return
        if not run.first_seen or run.first_seen[1].phase != progress.phase:
            run.first_seen = now, progress
        since, first = run.first_seen
        seconds, done = now - since, progress.done - first.done
        if done > 0 and (seconds >= _WATCHED_SECONDS or done >= _WATCHED_SHARE * progress.total):
            pace = seconds / done
            run.least_seconds = now - run.started_at + pace * (progress.total - progress.done)

    def finish(self, spec: RunSpec, *, typical: bool) -> float:
        """Returns how long it took. A run that failed says little of the others."""
        seconds = self._clock() - self._under_way.pop(spec.id).started_at
        if typical:
            self._ended.append((spec, seconds))
        return seconds

    def seconds_left(self, waiting: Sequence[RunSpec]) -> float | None:
        running = list(self._under_way.values())
        known = self._ended + [(run.spec, run.least_seconds) for run in running if run.least_seconds]
        # The untrained model's run trains nothing, and so says nothing of the training.
        known = [(spec, seconds) for spec, seconds in known if spec.role != "baseline"]
        if not known:
            return None
        left = [
            max(max(_expected(run.spec, known), run.least_seconds) - (self._clock() - run.started_at), 0)
            for run in running
        ]
        total = sum(left) + sum(_expected(spec, known) for spec in waiting)
        return max(total / max(len(running), 1), *left, 0)


def _expected(spec: RunSpec, known: list[tuple[RunSpec, float]]) -> float:
    """From the runs that are most like it."""

    def likeness(other: RunSpec) -> tuple[bool, bool]:
        return other.role == spec.role, other.name == spec.name

    best = max(likeness(other) for other, _ in known)
    alike = [seconds / _WORK[other.role] for other, seconds in known if likeness(other) == best]
    return median(alike) * _WORK[spec.role]
