"""`study.json`: the study that last ran in a folder, and which of the folder's runs belong to it."""

from typing import Any

from pydantic import JsonValue, model_validator

from tuneoff.spec import MetricRef
from tuneoff.store.versioned import Record


class PlannedCandidate(Record):
    name: str
    runs: tuple[str, ...] = ()
    """The folder names of its final runs, in seed order. Empty until its rate is chosen."""
    search: str | None = None
    """The folder name of the run that chooses its rate, unless the study gives one."""


class Manifest(Record):
    study: dict[str, JsonValue]
    metric: MetricRef
    """The one that decides."""
    other_metrics: tuple[MetricRef, ...] = ()
    margin: float
    max_seeds: int | None = None
    """The cap of a race. None where the seeds are fixed."""
    baseline: str | None = None
    """The folder name of the run of the study's own model, untrained."""
    baselines: tuple[PlannedCandidate, ...]
    """Every baseline, that one among them."""
    candidates: tuple[PlannedCandidate, ...]
    warnings: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """The arguments of the `tuneoff` command that runs this study, where it came from a file."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if "baselines" in stored:
            return stored
        return {"baselines": [{"name": "untrained", "runs": [stored["baseline"]]}], **stored}

    @property
    def runs(self) -> list[str]:
        """The folder names of all its runs."""
        return [run for each in (*self.baselines, *self.candidates) for run in each.runs]
