"""What a study needs from the place where its runs are carried out."""

from typing import Protocol

from tuneoff.spec import RunSpec
from tuneoff.store import Progress, Result, RunFolder

INTERRUPTED = Result(status="canceled", cause="The study was interrupted.")


class Job(Protocol):
    """A run under way."""

    def has_ended(self) -> bool:
        """Once it has, the run's folder holds a result, whatever became of the worker."""

    def progress(self) -> Progress: ...

    def interrupt(self) -> None:
        """Ask it to save what it can and end."""

    def kill(self) -> None:
        """End it now."""


class Launcher(Protocol):
    def capacity(self, processes: int) -> int:
        """How many runs of this many processes can go on at once. Raises InputError if none can."""

    def start(self, spec: RunSpec, folder: RunFolder) -> Job | None:
        """Start the run whose spec the folder holds, unless there is no room for it just now."""
