"""`study.json`: the study that last ran in a folder, and which of the folder's runs belong to it."""

import json
from typing import Any, Self

from pydantic import JsonValue, model_validator

from tuneoff.spec import MetricRef
from tuneoff.spec.objects import FUNCTION_PREFIX
from tuneoff.store.versioned import Record


class PlannedCandidate(Record):
    name: str
    runs: tuple[str, ...] = ()
    """The folder names of its final runs, in seed order. Empty until its learning rate is chosen."""
    search: str | None = None
    """The folder name of the search for its learning rate, unless the study gives one."""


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

    def with_margin(self, margin: float) -> Self:
        """The manifest under another margin, with a command that runs the study so."""
        changes = {"margin": margin, "command": self._command_with("margin", float(margin))}
        return self if margin == self.margin else self.model_copy(update=changes)

    def with_metric(self, metric: MetricRef) -> Self:
        """The manifest and its command with another deciding metric. Of several metrics, all stay."""
        earlier = (self.metric, *self.other_metrics) if self.other_metrics else ()
        others = [
            each for each in earlier if each.name != metric.name and each.fingerprint != metric.fingerprint
        ]
        names = [each.name for each in (metric, *others)]
        has_callable = any(name.startswith(FUNCTION_PREFIX) for name in names)  # No shell can name one.
        command = () if has_callable else self._command_with("metric", names)
        changes = {"metric": metric, "other_metrics": tuple(others), "command": command}
        return self if metric == self.metric else self.model_copy(update=changes)

    def _command_with(self, key: str, value: object) -> tuple[str, ...]:
        options = zip(self.command[4::2], self.command[5::2], strict=False)
        kept = [word for option in options if not option[1].startswith(f"{key}=") for word in option]
        override = f"{key}={json.dumps(value, ensure_ascii=False)}"
        return self.command and (*self.command[:4], *kept, "--set", override)
