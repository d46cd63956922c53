"""What a comparison says. `run --json` and `compare --json` print exactly this."""

import math
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from pydantic import BaseModel

from tuneoff.compare.intervals import Interval
from tuneoff.compare.limits import Limits
from tuneoff.store import Backend, Search, Status

Kind = Literal["winner", "tie", "undecided"]
Cost = Literal["peak_memory_bytes", "checkpoint_bytes", "train_seconds"]
Preference = Literal["memory", "size", "time"]
COSTS: dict[Preference, Cost] = {
    "memory": "peak_memory_bytes",
    "size": "checkpoint_bytes",
    "time": "train_seconds",
}


@dataclass(frozen=True)
class CandidateSummary:
    """Costs are per run, as the median over seeds. What was not measured is None."""

    name: str
    status: Status
    cause: str | None
    lr: float | None
    seeds: tuple[int, ...]
    """Of the runs that have started."""
    score: Interval | None
    unparsed: float | None
    """The share of test outputs in which the scorer found no answer."""
    cut_off: float | None
    """The share of test outputs that the length limit ended."""
    forgetting: float | None
    train_seconds: float | None
    test_seconds: float | None
    tokens_per_second: float | None
    peak_memory_bytes: int | None
    checkpoint_bytes: int | None
    trainable_parameters: int | None
    total_parameters: int | None
    backend: Backend
    fallbacks: dict[str, str]
    hardware: tuple[str, ...]
    device_shared: bool
    runs: tuple[str, ...]
    """The folders of its final runs, in seed order, or PEFT's result files."""
    search: Search | None = None
    """The rates that were tried, once its search has ended."""
    retries: tuple[str, ...] = ()
    """What was made smaller when memory ran out in its final runs, as sentences."""
    over_limits: tuple[str, ...] = ()
    """Why the limits rule it out, as phrases such as `memory 30.0 GiB over 24.0 GiB`."""
    unlike_hardware: bool = False
    """Whether some of its times and memory were measured on other hardware than most runs' were."""


@dataclass(frozen=True)
class Contender:
    name: str
    worse_by_at_most: float
    """The far end of the 95% interval of its gap to the pick, in the metric's units."""


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    pick: str | None
    """None only where no candidate has finished, or none fits the limits."""
    text: str
    contenders: tuple[str, ...] = ()
    """The other candidates that may be the best, best mean first."""
    cheaper: tuple[Contender, ...] = ()
    """What costs less than the pick, cheapest first: contenders, or a winner's rivals within the margin."""
    more_seeds: int | None = None
    """While undecided: about how many more seeds of each candidate would settle it, if seeds can."""
    more_test_items: int | None = None
    """Likewise for test items. Either is enough, unless `needs_both`."""
    needs_both: bool = False


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    candidates: tuple[CandidateSummary, ...]
    """In the study's order."""
    baseline: CandidateSummary | None
    """The untrained model."""
    pareto: dict[Cost, list[str]]
    """For each cost, the candidates that no other beats in both score and cost, best score first."""
    metric: str
    higher_is_better: bool
    margin: float
    warnings: tuple[str, ...]
    sources: tuple[str, ...] = ()
    """The paths that were compared, made absolute."""
    prefer: Preference = "memory"
    limits: Limits = Limits()  # noqa: RUF009 (frozen)
    metric_fingerprint: str | None = None
    """Tells apart two versions of a scorer that have one name."""

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = _as_json(asdict(self))
        document["baseline"] = document["baseline"] or {each.name: None for each in fields(CandidateSummary)}
        for summary in [*document["candidates"], document["baseline"]]:
            summary["score"] = summary["score"] or {"mean": None, "low": None, "high": None}
        return document


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _as_json(value.model_dump())
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
