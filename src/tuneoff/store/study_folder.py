"""A study's folder: its manifest, the data that its runs share, and the runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tuneoff.errors import DamagedError, InputError
from tuneoff.files import digest, read_json, remove_unfinished, why_unwritable
from tuneoff.store.job_folder import JobFolder
from tuneoff.store.manifest import Manifest
from tuneoff.store.predictions import Items
from tuneoff.store.versioned import Record, RecordT, read_record, write_record


class _GeneralText(Record):
    passages: list[list[int]]


class _BareLoss(Record):
    loss: float


class _Capacity(Record):
    runs_at_once: int


class _Seconds(Record):
    seconds: float


class _Checks(Record):
    passed: list[str] = []


@dataclass(frozen=True)
class PassedChecks:
    """The names of the start-up checks that one model and method have passed on one device."""

    path: Path

    def __contains__(self, check: str) -> bool:
        return check in self._read()

    def add(self, check: str) -> None:
        write_record(self.path, _Checks(passed=[*self._read(), check]))

    def _read(self) -> list[str]:
        try:
            return read_record(self.path, _Checks).passed
        except DamagedError:
            return []


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @classmethod
    def around(cls, job: JobFolder) -> "StudyFolder":
        return cls(job.path.absolute().parent.parent)

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def exists(self) -> bool:
        return (self.path / "study.json").is_file()

    def has_foreign_manifest(self) -> bool:
        """Whether `study.json` is someone's own file. One that is garbled, beside stored runs, is ours."""
        try:
            return self.exists() and "format_version" not in read_json(self.path / "study.json")
        except (ValueError, TypeError, RecursionError):
            return not self.jobs()

    @contextmanager
    def claimed(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Create the folder, wait for any other writer to leave it, and keep them out."""
        lock = FileLock(self.path / ".lock")
        try:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire(blocking=False)
            except Timeout:
                on_wait()
                lock.acquire(poll_interval=0.2)
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another folder."
            ) from None
        try:
            for folder in (self.path, self.path / "data"):
                remove_unfinished(folder)
            yield
        except Exception as error:
            if reason := why_unwritable(error):
                raise self.unwritable(reason) from None
            raise
        finally:
            lock.release()

    def unwritable(self, reason: str) -> InputError:
        return InputError(
            f"Cannot write to {self.path}: {reason}. What it holds is whole. "
            "Make room or move the folder, and the same command carries on."
        )

    def read_manifest(self) -> Manifest:
        return read_record(self.path / "study.json", Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_record(self.path / "study.json", manifest)

    def jobs(self) -> list[JobFolder]:
        return [JobFolder(spec.parent) for spec in sorted(self.path.glob("runs/*/spec.json"))]

    def job_named(self, name: str) -> JobFolder:
        return JobFolder(self.path / "runs" / Path(name).name)

    def data(self, name: str) -> Path:
        return self.path / "data" / Path(name).name

    def general_text(self, name: str) -> Path:
        return self.data(f"general-{name}.json")

    def write_general_text(self, passages: list[list[int]]) -> str:
        """Store the tokens on which forgetting is measured, and return their digest."""
        name = digest(passages)[:16]
        write_record(self.general_text(name), _GeneralText(passages=passages))
        return name

    def read_general_text(self, name: str) -> list[list[int]]:
        return read_record(self.general_text(name), _GeneralText).passages

    def items(self, name: str) -> Path:
        return self.data(f"items-{name}.json")

    def write_items(self, items: Items) -> str:
        """Store what scoring knows of the rows, and return its digest."""
        name = digest(items.model_dump())[:16]
        write_record(self.items(name), items)
        return name

    def read_items(self, name: str) -> Items:
        return read_record(self.items(name), Items)

    def read_bare_loss(self, key: str) -> float | None:
        """The untrained model's loss on the general text, if an earlier run measured it."""
        try:
            return read_record(self.data(f"bare-loss-{key}.json"), _BareLoss).loss
        except DamagedError:
            return None

    def write_bare_loss(self, key: str, loss: float) -> None:
        write_record(self.data(f"bare-loss-{key}.json"), _BareLoss(loss=loss))

    def passed_checks(self, key: str) -> PassedChecks:
        return PassedChecks(self.data(f"checks-{key}.json"))

    def first_capacity(self, key: str, runs_at_once: int) -> int:
        """How many runs could go on at once when this was first asked."""
        return self._first(
            f"capacity-{key}", _Capacity, lambda: _Capacity(runs_at_once=runs_at_once)
        ).runs_at_once

    def first_seconds(self, key: str, measure: Callable[[], float]) -> float:
        """How long something took when it was first measured."""
        return self._first(f"seconds-{key}", _Seconds, lambda: _Seconds(seconds=measure())).seconds

    def _first(self, name: str, kind: type[RecordT], make: Callable[[], RecordT]) -> RecordT:
        path = self.data(f"{name}.json")
        try:
            return read_record(path, kind)
        except DamagedError:
            write_record(path, record := make())
            return record
