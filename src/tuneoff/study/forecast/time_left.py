"""How long a study still takes, from its jobs so far."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from tuneoff.spec import JobSpec
from tuneoff.store import Progress

# Outputs end in bursts, so a pace counts only once it has been watched for this long or this share.
_WATCHED_SECONDS = 20
_WATCHED_SHARE = 0.1


@dataclass
class _UnderWay:
    spec: JobSpec
    started_at: float
    first_seen: tuple[float, Progress] | None = None
    least_seconds: float = 0
    """When, from its start, the longest phase seen so far should end."""


class TimeLeft:
    """`size` gives a job's duration in any unit. The jobs seen so far turn that into seconds."""

    def __init__(self, size: Callable[[JobSpec], float], clock: Callable[[], float] = time.monotonic) -> None:
        self._size = size
        self._clock = clock
        self._under_way: dict[str, _UnderWay] = {}
        self._ended: list[tuple[JobSpec, float]] = []

    def start(self, spec: JobSpec) -> None:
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

    def finish(self, spec: JobSpec, *, typical: bool) -> float:
        """Returns how long the job took. One that failed is not `typical` of the others."""
        seconds = self._clock() - self._under_way.pop(spec.id).started_at
        if typical:
            self._ended.append((spec, seconds))
        return seconds

    def seconds_left(self, waiting: Sequence[JobSpec]) -> float | None:
        running = list(self._under_way.values())
        known = self._ended + [(job.spec, job.least_seconds) for job in running if job.least_seconds]
        # The untrained model's run says nothing of how fast training is.
        known = [(spec, seconds) for spec, seconds in known if spec.training]
        if not known:
            return None
        left = [
            max(max(self._expected(job.spec, known), job.least_seconds) - (self._clock() - job.started_at), 0)
            for job in running
        ]
        total = sum(left) + sum(self._expected(spec, known) for spec in waiting)
        return max(total / max(len(running), 1), *left, 0)

    def _expected(self, spec: JobSpec, known: list[tuple[JobSpec, float]]) -> float:
        """The job's seconds, scaled from those of the known jobs that are most like it."""

        def likeness(other: JobSpec) -> tuple[bool, bool]:
            return other.job == spec.job, other.name == spec.name

        best = max(likeness(other) for other, _ in known)
        alike = [seconds / self._size(other) for other, seconds in known if likeness(other) == best]
        return median(alike) * self._size(spec)
