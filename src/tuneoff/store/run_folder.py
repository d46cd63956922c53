"""One run's folder. `result.json` is written last, and a run without it has not happened."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tuneoff.errors import DamagedError
from tuneoff.files import digest, read_jsonl, remove, write_jsonl
from tuneoff.spec import RunSpec
from tuneoff.store.checkpoints import Checkpoints
from tuneoff.store.records import Prediction, Progress, Rescored, Result, Search
from tuneoff.store.versioned import read_record, write_record

_CARRIED_OVER = {"spec.json", "worker.log", "metrics.jsonl", "checkpoints", "search.json", ".lock", ".stop"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    @property
    def log(self) -> Path:
        return self.path / "worker.log"

    @property
    def stop_request(self) -> Path:
        """An empty file by which a study asks its worker to save and stop."""
        return self.path / ".stop"

    def exists(self) -> bool:
        return (self.path / "spec.json").is_file()

    def read_spec(self) -> RunSpec:
        return read_record(self.path / "spec.json", RunSpec)

    def read_spec_as_run(self) -> RunSpec:
        """The spec with the types that the run really used, which are not those planned after an overflow."""
        spec = self.read_spec()
        return spec.in_float32() if "float16" in self.read_result().fallbacks else spec

    def reset(self, spec: RunSpec) -> None:
        """Make the run pending, ready for a worker. Its checkpoints stay."""
        write_record(self.path / "spec.json", spec)
        remove(self.path / "result.json")
        remove(self.path / "progress.json")
        remove(self.stop_request)

    def claimed(self) -> AbstractContextManager[object]:
        """Wait until no other worker is in this folder, and keep them out."""
        return FileLock(self.path / ".lock")

    def reopen(self) -> None:
        """Clear what an earlier attempt left, but for what the next can carry on from."""
        remove(self.path / "result.json")
        for leftover in self.path.iterdir():
            if leftover.name not in _CARRIED_OVER:
                remove(leftover)

    def checkpoints(self, training: str = "") -> Checkpoints:
        """Those of the run's own training, or of one of the several that a search has."""
        return Checkpoints(self.path / "checkpoints" / training)

    def read_search(self) -> Search:
        """What a search under way has measured. A damaged record only means measuring again."""
        try:
            return read_record(self.path / "search.json", Search)
        except DamagedError:
            return Search()

    def write_search(self, search: Search) -> None:
        write_record(self.path / "search.json", search)

    def read_result(self) -> Result:
        path = self.path / "result.json"
        return read_record(path, Result) if path.exists() else Result(status="pending")

    def write_result(self, result: Result) -> None:
        write_record(self.path / "result.json", result)
        self.tidy(result)

    def tidy(self, result: Result) -> None:
        """Remove what only a run that may still go on needs."""
        remove(self.path / "progress.json")
        if result.status in ("done", "diverged"):
            remove(self.checkpoints().path)
            remove(self.path / "search.json")

    def read_progress(self) -> Progress | None:
        try:
            return read_record(self.path / "progress.json", Progress)
        except DamagedError:
            return None

    def write_progress(self, progress: Progress) -> None:
        write_record(self.path / "progress.json", progress, durable=False)

    def read_predictions(self, split: str = "test") -> list[Prediction]:
        path = self.path / "predictions.jsonl"
        try:
            rows = [Prediction.model_validate(row) for row in read_jsonl(path)]
        except (OSError, ValueError, RecursionError) as error:
            raise DamagedError(f"{path} is missing or damaged.") from error
        return [row for row in rows if row.split == split]

    def write_predictions(self, predictions: Iterable[Prediction]) -> None:
        write_jsonl(self.path / "predictions.jsonl", (row.model_dump() for row in predictions))

    def read_rescored(self) -> list[Rescored]:
        """Oldest first."""
        paths = sorted(self.path.glob("rescored/*.json"))
        return [read_record(path, Rescored) for path in paths]

    def add_rescored(self, rescored: Rescored) -> None:
        earlier = self.read_rescored()
        if rescored not in earlier[-1:]:
            name = f"{len(earlier):04d}-{digest(rescored.metric.fingerprint)[:8]}.json"
            write_record(self.path / "rescored" / name, rescored)
