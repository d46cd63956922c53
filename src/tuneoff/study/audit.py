"""What `check` finds, as one document."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from tuneoff.compare import smallest_visible_difference
from tuneoff.spec import SplitName
from tuneoff.study.forecast.forecaster import Forecast
from tuneoff.tasks import Problem
from tuneoff.tasks.audit import ShownExample, SplitSummary

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan


@dataclass(frozen=True)
class CandidateAudit:
    name: str
    valid: bool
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
    columns: dict[str, str] = field(default_factory=dict)
    """What each column of the training data is used as."""
    examples: tuple[ShownExample, ...] = ()
    candidates: tuple[CandidateAudit, ...] = ()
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


def audit_of(plan: "Plan") -> Audit:
    metric, valid = plan.metric, {candidate.name: candidate for candidate in plan.candidates}
    test_rows = plan.data.splits["test"].rows
    return Audit(
        problems=plan.problems,
        splits=plan.data.splits,
        columns=plan.columns,
        examples=tuple(plan.data.examples),
        candidates=tuple(_candidate_audit(each.name, valid.get(each.name)) for each in plan.study.candidates),
        metric=metric.name,
        metric_reason=plan.metric_reason,
        max_new_tokens=plan.untrained.predict.generate.max_new_tokens,
        smallest_difference=smallest_visible_difference(test_rows) if metric.higher_is_better else None,
    )


def _candidate_audit(name: str, plan: "CandidatePlan | None") -> CandidateAudit:
    if plan is None:
        return CandidateAudit(name, valid=False)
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
