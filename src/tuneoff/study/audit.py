"""What `check` finds, as one document."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tuneoff.compare import smallest_visible_difference
from tuneoff.spec import Candidate, SplitName
from tuneoff.spec.candidate import Kind
from tuneoff.study.forecast.forecaster import Forecast
from tuneoff.study.plan import CandidatePlan, Plan, ReadyPlan
from tuneoff.tasks import Problem
from tuneoff.tasks.audit import ShownExample, SplitSummary

_RIGHT_OR_WRONG = ("exact", "number", "math", "json")


@dataclass(frozen=True)
class CandidateAudit:
    name: str
    valid: bool
    kind: Kind = "trained"
    peft_type: str | None = None
    dtype: str | None = None
    steps: int | None = None
    rates: tuple[float, ...] = ()
    trainable_parameters: int | None = None
    """None also where the method starts from the weights' values, which `check` does not load."""
    total_parameters: int | None = None


@dataclass(frozen=True)
class Audit:
    problems: tuple[Problem, ...]
    splits: dict[SplitName, SplitSummary] = field(default_factory=dict)
    """Empty where no model runs here, or there are no training rows."""
    test_rows: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """What each column of the training data is used as."""
    examples: tuple[ShownExample, ...] = ()
    candidates: tuple[CandidateAudit, ...] = ()
    baselines: tuple[str, ...] = ()
    metric: str | None = None
    metric_reason: str | None = None
    max_new_tokens: int | None = None
    smallest_difference: float | None = None
    """About the smallest gap in accuracy that this test set could show. None for other kinds of score."""
    forecast: Forecast | None = None

    @property
    def has_errors(self) -> bool:
        return any(problem.level == "error" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def audit_of(plan: Plan) -> Audit:
    metric, valid = plan.metric, {candidate.name: candidate for candidate in plan.candidates}
    test_rows = len(plan.task.splits["test"])
    limits = (each.run.predict.generate.max_new_tokens for each in (*plan.baselines, *plan.candidates))
    return Audit(
        problems=plan.problems,
        splits=plan.data.splits if plan.data else {},
        test_rows=test_rows,
        columns=plan.task.columns,
        examples=tuple(plan.data.examples) if plan.data else (),
        candidates=tuple(_candidate_audit(each, valid.get(each.name)) for each in plan.study.candidates),
        baselines=tuple(each.name for each in plan.baselines),
        metric=metric.name,
        metric_reason=None if plan.study.metric else plan.task.metric_reason,
        max_new_tokens=next(filter(None, limits), None),
        smallest_difference=smallest_visible_difference(test_rows)
        if metric.name in _RIGHT_OR_WRONG
        else None,
    )


def _candidate_audit(candidate: Candidate, plan: CandidatePlan | None) -> CandidateAudit:
    if plan is None or isinstance(plan, ReadyPlan):
        return CandidateAudit(candidate.name, valid=plan is not None, kind=candidate.kind)
    return CandidateAudit(
        plan.name,
        valid=True,
        peft_type=plan.training.method.peft_type,
        dtype=plan.training.model.dtype,
        steps=plan.training.steps,
        rates=plan.rates.tried,
        trainable_parameters=plan.parameters.trainable if plan.parameters else None,
        total_parameters=plan.parameters.total if plan.parameters else None,
    )
