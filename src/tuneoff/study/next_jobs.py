"""What a plan asks for, given what its folder holds. Nothing here writes, which is why a study resumes."""

from typing import TYPE_CHECKING

from tuneoff.spec import JobSpec, RunSpec
from tuneoff.store import AWAITED, Manifest, PlannedCandidate, Store

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan


def next_jobs(plan: "Plan", store: Store) -> list[JobSpec]:
    """The study's jobs that are known by now, finished or not, in the order in which they should start."""
    searches = [candidate.search for candidate in plan.candidates if candidate.search]
    runs = [run for candidate in plan.candidates for run in final_runs(candidate, store)]
    # Seed by seed, so that a machine whose speed drifts treats all candidates alike.
    return [plan.untrained, *searches, *sorted(runs, key=lambda run: run.seed)]


def final_runs(candidate: "CandidatePlan", store: Store) -> list[RunSpec]:
    """A candidate's run for each seed. There are none until its search has chosen a learning rate."""
    if candidate.search is None:
        return candidate.runs()
    found = store.result(candidate.search).search
    return candidate.runs(found.lr) if found and found.lr else []


def later_runs(plan: "Plan", store: Store) -> list[RunSpec]:
    """Runs like those that will follow the searches still to come. They only count towards the time left."""
    searching = (
        each for each in plan.candidates if each.search and store.result(each.search).status in AWAITED
    )
    return [run for candidate in searching for run in candidate.runs()]


def manifest_of(plan: "Plan", store: Store, command: tuple[str, ...]) -> Manifest:
    """Which folders belong to the study. `command` is how it was started, for the report to repeat."""

    def name(spec: JobSpec) -> str:
        return store.folder(spec).path.name

    return Manifest(
        study=plan.study.model_dump(mode="json", exclude_unset=True),
        metric=plan.untrained.metric,
        other_metrics=plan.untrained.other_metrics,
        baselines=(PlannedCandidate(name="untrained", runs=(name(plan.untrained),)),),
        margin=plan.study.margin,
        baseline=name(plan.untrained),
        candidates=tuple(
            PlannedCandidate(
                name=candidate.name,
                runs=tuple(map(name, final_runs(candidate, store))),
                search=name(candidate.search) if candidate.search else None,
            )
            for candidate in plan.candidates
        ),
        warnings=tuple(problem.message for problem in plan.problems),
        command=command,
    )
