"""What a study needs from the place where its jobs are carried out."""

from typing import Protocol

from tuneoff.spec import JobSpec
from tuneoff.store import JobFolder, Progress, Result

INTERRUPTED = Result(status="canceled", cause="The study was interrupted.")


class Worker(Protocol):
    """A job under way."""

    def has_ended(self) -> bool:
        """Once it has, the job's folder holds a result, whatever became of the worker."""

    def progress(self) -> Progress: ...

    def interrupt(self) -> None:
        """Ask it to save what it can and end."""

    def kill(self) -> None:
        """End it now."""


class Launcher(Protocol):
    def capacity(self, processes: int) -> int:
        """How many runs of this many processes can go on at once. Raises InputError if none can."""

    def start(self, spec: JobSpec, folder: JobFolder) -> Worker | None:
        """Start the job whose spec the folder holds, unless there is no room for it just now."""
