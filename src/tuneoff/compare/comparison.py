"""What a comparison says. `run --json` and `compare --json` print exactly this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from tuneoff.compare.decision import Kind, Round
from tuneoff.compare.frames import predictions_frame, table_frame
from tuneoff.compare.gaps import differences
from tuneoff.compare.intervals import Interval, Sample
from tuneoff.compare.limits import Limits
from tuneoff.compare.notebook_view import as_html, as_text
from tuneoff.spec.candidate import Kind as CandidateKind
from tuneoff.store import Backend, Search, Status

if TYPE_CHECKING:
    import pandas

Bottleneck = Literal["seeds", "test_items"]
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
    """The learning rates that were tried, once its search has ended."""
    retries: tuple[str, ...] = ()
    """What was made smaller when memory ran out in its final runs, as sentences."""
    over_limits: tuple[str, ...] = ()
    """Why the limits rule it out, as phrases such as `memory 30.0 GiB over 24.0 GiB`."""
    unlike_hardware: bool = False
    """Whether some of its times and memory were measured on other hardware than most runs' were."""
    kind: CandidateKind = "trained"
    model: str | None = None
    """Its base model, or an endpoint's."""
    scores: dict[str, Interval] = field(default_factory=dict)
    """By the name of each of the study's metrics, `score` first."""
    training_rows: int | None = None
    """How many rows it could learn from."""
    training_digest: str | None = None
    """Equal for those that could learn from the same rows."""
    examples_seen: int | None = None
    """How many examples it was shown, counting each pass."""
    seconds_per_answer: float | None = None
    still_improving: bool = False
    """Whether most of its trainings were still getting better when they ended."""


@dataclass(frozen=True)
class Contender:
    name: str
    worse_by_at_most: float
    """The most that it may be below the pick, in the metric's units."""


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
    bottleneck: Bottleneck | None = None
    """While undecided: what the study is shortest of."""
    overrides: tuple[str, ...] = ()
    """What adds it, as `--set` takes them."""
    command: str | None = None
    """The whole command, with this machine's paths, as `text` quotes it."""
    regret: float | None = None
    """The most that the pick may be below the best candidate. None if that is unknown, as with one seed."""
    unbeaten_baselines: tuple[str, ...] = ()
    """Those that the pick is not shown to beat, best first."""
    best_baseline: str | None = None
    gain: Interval | None = None
    """The pick's lead over the best baseline. It is positive where the pick is better."""


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict
    candidates: tuple[CandidateSummary, ...]
    """In the study's order."""
    baseline: CandidateSummary | None
    """The study's model, untrained."""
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
    baselines: tuple[CandidateSummary, ...] = ()
    """Every baseline, `baseline` among them."""
    race: tuple[Round, ...] = ()
    """How the verdict stood after each round of seeds."""
    samples: Mapping[tuple[str, ...], Sample] = field(default_factory=dict, repr=False, compare=False)
    """By their `runs`, the scores of all that met the same test items as the pick. The JSON has none."""

    def differences(self, rows: Sequence[CandidateSummary]) -> dict[tuple[int, int], Interval]:
        """For each two places in `rows`, the first's score minus the second's. All must be in `samples`."""
        return differences([self.samples[row.runs] for row in rows])

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = _as_json(asdict(replace(self, samples={})))
        del document["samples"]
        document["baseline"] = document["baseline"] or {each.name: None for each in fields(CandidateSummary)}
        for summary in [*document["candidates"], *document["baselines"], document["baseline"]]:
            summary["score"] = summary["score"] or {"mean": None, "low": None, "high": None}
        return document

    def to_pandas(self) -> "pandas.DataFrame":
        """The table: a row for each candidate, best first, and then for each baseline."""
        return table_frame(self)

    def predictions(self, name: str | None = None, seed: int | None = None) -> "pandas.DataFrame":
        """The test outputs of a candidate or baseline, by default the pick: a row for each seed and item."""
        return predictions_frame(self, name, seed)

    def _repr_html_(self) -> str:
        return as_html(self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(as_text(self))


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _as_json(value.model_dump())
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
