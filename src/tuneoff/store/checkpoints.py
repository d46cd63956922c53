"""The checkpoints of one training. Each commits by a rename, and lists the digests of its files."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from tuneoff.errors import DamagedError
from tuneoff.files import file_digest, remove, rename
from tuneoff.store.predictions import Prediction
from tuneoff.store.versioned import Record, read_record, write_record
from tuneoff.telemetry.costs import PhaseCost

# The one before the latest stays, in case the latest turns out damaged.
_KEPT = 2


class Validation(Record):
    """How some weights did on the validation split."""

    loss: float
    score: float | None = None
    predictions: tuple[Prediction, ...] = ()
    """These and the score are there only where the training validates by a metric."""


class Checkpoint(Record):
    """A run's counters after `step` steps. The tensors lie beside it."""

    step: int
    telemetry: dict[str, JsonValue] = {}
    phases: dict[str, PhaseCost] = {}
    total_seconds: float = 0
    retries: tuple[str, ...] = ()
    best_step: int | None = None
    """Where the run keeps its best weights, the step of those so far."""
    validation: Validation | None = None
    """Only in a checkpoint of the best weights."""


class _Digests(Record):
    files: dict[str, str]


@dataclass(frozen=True)
class Checkpoints:
    path: Path

    def at(self, step: int) -> Path:
        return self.path / f"step-{step:010d}"

    @property
    def best(self) -> "Checkpoints":
        """Those of the best validated weights, which have no optimizer's state."""
        return Checkpoints(self.path / "best")

    @property
    def scratch(self) -> Path:
        """Where every process of a run writes its part of the next checkpoint."""
        return self.path / ".next.partial"

    def begin(self) -> None:
        remove(self.scratch)
        self.scratch.mkdir(parents=True)

    def commit(self, checkpoint: Checkpoint) -> None:
        write_record(self.scratch / "checkpoint.json", checkpoint)
        for file in self.scratch.iterdir():
            with file.open("r+b") as opened:
                os.fsync(opened.fileno())
        write_record(self.scratch / "digests.json", _digests(self.scratch))
        remove(self.at(checkpoint.step))
        rename(self.scratch, self.at(checkpoint.step))
        for old in self._newest_first()[_KEPT:]:
            remove(old)

    def latest(self) -> Checkpoint | None:
        """The newest whole checkpoint. Damaged ones are deleted, so that they push no whole one out."""
        for folder in self._newest_first():
            try:
                # Format 1 indexed a sharded checkpoint with a pickle, and reading one could run code.
                is_readable = not (folder / ".metadata").exists()
                if is_readable and read_record(folder / "digests.json", _Digests) == _digests(folder):
                    checkpoint = read_record(folder / "checkpoint.json", Checkpoint)
                    if self._has_best_weights_of(checkpoint):
                        return checkpoint
            except (DamagedError, OSError):
                pass
            print(f"The checkpoint {folder} cannot be read, so it is left out.")
            remove(folder)
        return None

    def _has_best_weights_of(self, checkpoint: Checkpoint) -> bool:
        """Whether they, or later and better ones, are whole. If not, the run must pass their step again."""
        if checkpoint.best_step is None:
            return True
        best = self.best.latest()
        return best is not None and best.step >= checkpoint.best_step

    def _newest_first(self) -> list[Path]:
        return sorted(self.path.glob("step-*"), reverse=True)


def _digests(folder: Path) -> _Digests:
    return _Digests(
        files={file.name: file_digest(file) for file in folder.iterdir() if file.name != "digests.json"}
    )
