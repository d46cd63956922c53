"""Plan a study's candidates and baselines. torch is loaded only if one of them runs a model here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from typing import TYPE_CHECKING

from tuneoff import tasks
from tuneoff.errors import InputError
from tuneoff.spec import Candidate, RunSpec, Study
from tuneoff.store import StudyFolder
from tuneoff.study.plan import CandidatePlan, Plan, ReadyPlan, TrainedPlan
from tuneoff.study.planning.baselines import choose_baselines
from tuneoff.study.planning.context import Context
from tuneoff.study.planning.without_model import plan_without_model
from tuneoff.tasks.audit import audit_examples
from tuneoff.telemetry import check_sinks

if TYPE_CHECKING:
    from tuneoff.study.planning.with_model import ModelPlanner


def make_plan(study: Study, task: tasks.Task, folder: StudyFolder) -> Plan:
    """Plan a study, and write its tokens. A candidate's fault becomes a problem, and any other raises."""
    check_sinks(study.sinks)
    context = Context(study, task, folder)
    planner = _Planner(context)
    resolved, candidates = planner.candidates()
    baselines, untrained = planner.baselines(resolved, candidates)

    models = planner.with_model.models if planner.runs_a_model else None
    audits = list(models.audits.values()) if models else []
    found = chain(*(audit.problems for audit in audits)) if audits else audit_examples(task, context.metrics)
    return Plan(
        study=study,
        task=task,
        metrics=context.metrics,
        candidates=tuple(candidates),
        baselines=tuple(baselines),
        untrained=untrained,
        tokens=models.tokens if models else {},
        data=audits[0] if audits else None,
        problems=tuple(dict.fromkeys([*found, *context.problems, *_twins(candidates)])),
    )


class _Planner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.runs_a_model = False

    @cached_property
    def with_model(self) -> "ModelPlanner":
        # This loads torch, which takes seconds that a study of outputs should not wait for.
        from tuneoff.study.planning.with_model import ModelPlanner

        self.runs_a_model = True
        planner = ModelPlanner(self._context)
        planner.check_study()
        return planner

    def candidates(self) -> tuple[list[Candidate], list[CandidatePlan]]:
        """The candidates that can run: each with its base model settled, and as planned."""
        resolved, plans = [], []
        for written in self._context.study.candidates:
            planner = self.with_model if written.takes("model") else None
            try:
                candidate = planner.with_base(written) if planner else written
                plans.append(
                    planner.plan(candidate) if planner else plan_without_model(candidate, self._context)
                )
                resolved.append(candidate)
            except InputError as error:
                self._context.problems.append(tasks.Problem("error", f"candidate {written.name!r}: {error}"))
        return resolved, plans

    def baselines(
        self, resolved: Sequence[Candidate], candidates: Sequence[CandidatePlan]
    ) -> tuple[list[ReadyPlan], RunSpec | None]:
        """The baselines that are not candidates too, and the run of the study's own untrained model."""
        context, plans, untrained = self._context, [], None
        chosen, warnings = choose_baselines(context.study, resolved, context.task, context.metrics[0])
        for warning in warnings:
            context.warn(warning)
        names, runs = {each.name for each in candidates}, {each.run.id for each in candidates}
        for baseline in chosen:
            planner = self.with_model if baseline.takes("model") else None
            named = baseline.model_copy(update={"name": _unused_name(baseline.name, names)})
            try:
                plan = planner.plan(named) if planner else plan_without_model(named, context)
            except InputError as error:
                context.warn(f"The baseline {baseline.name} is left out: {error}")
                continue
            assert isinstance(plan, ReadyPlan)
            if plan.run.id not in runs:
                names.add(plan.name)
                runs.add(plan.run.id)
                plans.append(replace(plan, runs=(plan.run.model_copy(update={"baseline": True}),)))
                untrained = plans[-1].run if baseline.name == "untrained" else untrained
        return plans, untrained


def _unused_name(name: str, taken: set[str]) -> str:
    others = (f"{name} (baseline {number})" for number in count(2))
    return next(each for each in chain([name, f"{name} (baseline)"], others) if each not in taken)


def _twins(candidates: Sequence[CandidatePlan]) -> Iterator[tasks.Problem]:
    names: dict[object, list[str]] = {}
    for plan in candidates:
        key = (
            (plan.run.id, plan.rates) if isinstance(plan, TrainedPlan) else tuple(run.id for run in plan.runs)
        )
        names.setdefault(key, []).append(plan.name)
    for twins in names.values():
        if len(twins) > 1:
            yield tasks.Problem(
                "warning", f"{' and '.join(twins)} have the same settings, so they share their runs."
            )
