"""The folder of one job. `result.json` is written last, and a job without it has not happened."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import JsonValue, TypeAdapter

from tuneoff.errors import DamagedError
from tuneoff.files import digest, file_digest, link_or_copy, remove, remove_unfinished, replacing, write_jsonl
from tuneoff.spec import JobSpec, MetricRef, RunSpec, Stage
from tuneoff.store import format_1
from tuneoff.store.checkpoints import Checkpoints
from tuneoff.store.predictions import Prediction
from tuneoff.store.records import Progress, Result
from tuneoff.store.search import Search
from tuneoff.store.versioned import Record, read_record, read_versioned, write_record

_JOB_SPEC: TypeAdapter[JobSpec] = TypeAdapter(JobSpec)
_PREDICTIONS = TypeAdapter(list[Prediction])
_DIGESTS: dict[tuple[int, ...], str] = {}


def _weights_digest(file: Path) -> str:
    """A file's digest. Weights are large and often asked about, so an unchanged file is read only once."""
    stat = file.stat()
    key = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
    return _DIGESTS.get(key) or _DIGESTS.setdefault(key, file_digest(file))


class _Scores(Record):
    """A file in `rescored`: the columns of the test predictions that another metric changes."""

    metric: MetricRef
    scores: list[float]
    parsed: list[bool]
    statistics: list[JsonValue] = []
    """Empty under a metric that is a mean of scores."""


@dataclass(frozen=True)
class JobFolder:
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

    def claimed(self) -> AbstractContextManager[object]:
        """Wait until no other worker is in this folder, and keep them out."""
        return FileLock(self.path / ".lock")

    # The job as a whole

    def read_spec(self) -> JobSpec:
        def parse(version: int, fields: dict[str, Any]) -> JobSpec:
            return _JOB_SPEC.validate_python(format_1.upgrade_spec(fields) if version == 1 else fields)

        return read_versioned(self.path / "spec.json", parse)

    def read_run_spec(self) -> RunSpec:
        if isinstance(spec := self.read_spec(), RunSpec):
            return spec
        raise DamagedError(f"{self.path} holds a {spec.job}, not a run.")

    def write_spec(self, spec: JobSpec) -> None:
        write_record(self.path / "spec.json", spec)

    def reset(self, spec: JobSpec) -> None:
        """Make the job pending, ready for a worker. Its finished stages and its checkpoints stay."""
        for name in ("result.json", "progress.json", self.stop_request.name):
            remove(self.path / name)
        self.write_spec(spec)

    def reopen(self) -> None:
        """Clear an earlier attempt's result, and the files that it left half written."""
        remove(self.path / "result.json")
        remove_unfinished(self.path)

    def read_result(self) -> Result:
        path = self.path / "result.json"
        return read_record(path, Result) if path.exists() else Result(status="pending")

    def write_result(self, result: Result) -> None:
        """Commit the job's outcome, and remove what only a job that may still go on needs."""
        write_record(self.path / "result.json", result)
        remove(self.path / "progress.json")
        if result.status in ("done", "diverged"):
            remove(self.checkpoints().path)
            remove(self.path / "search.json")

    # A job under way

    def checkpoints(self, training: str = "") -> Checkpoints:
        """The checkpoints of the job's own training, or of one of the several that a search has."""
        return Checkpoints(self.path / "checkpoints" / training)

    def read_search(self) -> Search:
        """What a search has measured so far. A damaged record only means measuring again."""
        try:
            return read_record(self.path / "search.json", Search)
        except DamagedError:
            return Search()

    def write_search(self, search: Search) -> None:
        write_record(self.path / "search.json", search)

    def read_progress(self) -> Progress | None:
        try:
            return read_record(self.path / "progress.json", Progress)
        except DamagedError:
            return None

    def write_progress(self, progress: Progress) -> None:
        write_record(self.path / "progress.json", progress, durable=False)

    # A run's stages

    def read_stage(self, spec: RunSpec, stage: Stage) -> Result | None:
        """What the stage measured, if it has finished here under the id that `spec` gives it."""
        try:
            return read_record(self._stage_file(spec, stage), Result)
        except DamagedError:
            return None

    def write_stage(self, spec: RunSpec, stage: Stage, result: Result) -> None:
        write_record(self._stage_file(spec, stage), result)
        remove(self.checkpoints().path)  # The first stage to end is the training.

    def _stage_file(self, spec: RunSpec, stage: Stage) -> Path:
        return self.path / "stages" / f"{stage}-{spec.stages[stage]}.json"

    def missing_stages(self, spec: RunSpec) -> list[Stage]:
        """The stages that need a worker. Discarded weights are missed only if a later stage needs them."""
        stored = {stage: self.read_stage(spec, stage) for stage in spec.stages}
        if not self.has_predictions(stored["predict"]):
            stored["predict"] = None
        missing = [stage for stage, result in stored.items() if not result]
        # Training again need not give the very same weights, so nothing that the old ones gave is kept.
        return list(stored) if missing and spec.training and not self.has_weights(spec) else missing

    def has_weights(self, spec: RunSpec) -> bool:
        """Whether the weights that the train stage saved are here, unchanged."""
        trained = self.read_stage(spec, "train")
        return bool(trained and self.weights.is_dir() and trained.weights_digest == self.weights_digest())

    def weights_digest(self) -> str:
        files = [path for path in self.weights.rglob("[!.]*.*") if path.suffix != ".md" and path.is_file()]
        return digest({path.relative_to(self.weights).as_posix(): _weights_digest(path) for path in files})

    def clear_stages(self) -> None:
        for name in ("stages", "weights", "predictions.jsonl", "rescored"):
            remove(self.path / name)

    def copy_training(self, other: "JobFolder") -> None:
        """Take over another run's finished training. The two folders share the weights' files."""
        self.clear_stages()
        with suppress(DamagedError):
            self.write_predictions(other.read_predictions("validation"), "validation")
        self._copy(other, "weights", ["stages/forgetting-*", "stages/train-*"])

    def copy_checkpoints(self, other: "JobFolder") -> None:
        """Take over another run's unfinished training."""
        self._copy(other, "checkpoints", [])

    def _copy(self, other: "JobFolder", linked: str, records: list[str]) -> None:
        if (other.path / linked).exists():  # Weights may have been discarded.
            with replacing(self.path / linked) as scratch:
                link_or_copy(other.path / linked, scratch)
        for file in (file for pattern in [self.metrics.name, *records] for file in other.path.glob(pattern)):
            with replacing(self.path / file.relative_to(other.path)) as scratch:
                scratch.write_bytes(file.read_bytes())

    # A run's predictions and scores

    def has_predictions(self, result: Result | None) -> bool:
        """Whether all the test predictions that this result counts are here."""
        try:
            return result is not None and len(self.read_predictions()) == result.test_items
        except DamagedError:
            return False

    def read_predictions(self, split: str = "test", *, rescored: MetricRef | None = None) -> list[Prediction]:
        """A split's predictions, under the run's own metric or one of `rescored_metrics`."""
        path = self.path / "predictions.jsonl"
        try:
            lines = filter(bytes.strip, path.read_bytes().splitlines())
            rows = [
                row for row in _PREDICTIONS.validate_json(b"[%b]" % b",".join(lines)) if row.split == split
            ]
        except (OSError, ValueError) as error:
            raise DamagedError(f"{path} is missing or damaged.") from error
        if rescored is None:
            return rows
        # A scorer's name is its path, which changes when the study is moved. Its fingerprint does not.
        latest = {each.metric.fingerprint: each for each in self._other_scores().values()}
        try:
            other = latest[rescored.fingerprint]
            columns = other.scores, other.parsed, other.statistics or [None] * len(rows)
            return [
                row.model_copy(update={"score": score, "parsed": parsed, "statistics": statistics})
                for row, score, parsed, statistics in zip(rows, *columns, strict=True)
            ]
        except (KeyError, ValueError):
            raise DamagedError(f"{self.path} lacks a score for some of its predictions.") from None

    def write_predictions(self, rows: Iterable[Prediction], split: str = "test") -> None:
        """Replace a split's predictions. Those of the validation split come first, and stay."""
        earlier = []
        if split == "test":
            with suppress(DamagedError):
                earlier = self.read_predictions("validation")
        write_jsonl(self.path / "predictions.jsonl", (row.to_json() for row in [*earlier, *rows]))

    def rescored_metrics(self) -> list[MetricRef]:
        """The other metrics under which the outputs were scored, oldest first."""
        return [each.metric for each in self._other_scores().values()]

    def add_scores(self, metric: MetricRef, rows: Sequence[Prediction]) -> None:
        """Store the test predictions' scores under a metric, beside the run's own."""
        columns = {
            "scores": [row.score for row in rows],
            "parsed": [row.parsed for row in rows],
            "statistics": [row.statistics for row in rows if row.statistics is not None],
        }
        scores, earlier = _Scores.model_validate({"metric": metric} | columns), self._other_scores()
        if scores not in [*earlier.values()][-1:]:
            number = max((int(path.name.partition("-")[0]) + 1 for path in earlier), default=0)
            write_record(
                self.path / "rescored" / f"{number:04d}-{digest(metric.fingerprint)[:8]}.json", scores
            )

    def clear_scores(self, metric: MetricRef | None = None) -> None:
        """Delete the added scores: all of them, or those under any version of one metric."""
        for path in self.path.glob("rescored/*.json"):
            with suppress(DamagedError):
                other = read_record(path, _Scores).metric
                if metric and metric.name != other.name and metric.fingerprint != other.fingerprint:
                    continue
            remove(path)

    def _other_scores(self) -> dict[Path, _Scores]:
        return {path: read_record(path, _Scores) for path in sorted(self.path.glob("rescored/[0-9]*-*.json"))}
