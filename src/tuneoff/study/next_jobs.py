"""What a plan asks for, given what its folder holds. Nothing here writes, which is why a study resumes."""

from dataclasses import dataclass

from tuneoff.compare import needs_seed
from tuneoff.spec import JobSpec, Race, RunSpec
from tuneoff.store import AWAITED, JobFolder, Manifest, PlannedCandidate, Store
from tuneoff.study.plan import CandidatePlan, Plan, ReadyPlan, TrainedPlan


@dataclass(frozen=True)
class Lineup:
    """The jobs of a study that are known by now, finished or not."""

    plan: Plan
    store: Store
    seeds: dict[str, int]
    """How many seeds each trained candidate has come to."""

    def runs_of(self, candidate: CandidatePlan) -> list[RunSpec]:
        """A candidate's runs. A trained one has none until its search has chosen a learning rate."""
        if isinstance(candidate, ReadyPlan):
            return list(candidate.runs)
        if candidate.search is None:
            return candidate.runs(seeds=self.seeds[candidate.name])
        found = self.store.result(candidate.search).search
        return candidate.runs(found.lr, self.seeds[candidate.name]) if found and found.lr else []

    @property
    def jobs(self) -> list[JobSpec]:
        """All jobs, in the order in which they should start."""
        # Those without a model first: the study answers them itself, and would disturb a worker's timings.
        ready = sorted(
            (run for each in self.plan.ready for run in each.runs), key=lambda run: bool(run.tokens)
        )
        searches = [each.search for each in self.plan.trained if each.search]
        # Seed by seed, so that a machine whose speed drifts treats all candidates alike.
        runs = sorted(
            (run for each in self.plan.trained for run in self.runs_of(each)), key=lambda run: run.seed
        )
        return [*ready, *searches, *runs]

    @property
    def done(self) -> dict[JobFolder, RunSpec]:
        runs = (job for job in self.jobs if isinstance(job, RunSpec))
        return {self.store.folder(run): run for run in runs if self.store.result(run).status == "done"}

    @property
    def later_runs(self) -> list[RunSpec]:
        """Runs like those that will follow the searches to come. They only count towards the time left."""
        searching = (each for each in self.plan.trained if self._is_searching(each))
        return [run for each in searching for run in each.runs(seeds=self.seeds[each.name])]

    @property
    def round_is_over(self) -> bool:
        runs = (run for each in (*self.plan.baselines, *self.plan.candidates) for run in self.runs_of(each))
        return not any(map(self._is_searching, self.plan.trained)) and not any(
            self.store.result(run).status in AWAITED for run in runs
        )

    def manifest(self, command: tuple[str, ...] = ()) -> Manifest:
        """Which folders belong to the study. `command` is how it was started, for advice to repeat."""
        plan, study, run = self.plan, self.plan.study, self.plan.candidates[0].run
        return Manifest(
            study=study.model_dump(mode="json", exclude_unset=True),
            metric=run.metric,
            other_metrics=run.other_metrics,
            margin=study.margin,
            max_seeds=study.seeds.max if isinstance(study.seeds, Race) else None,
            baseline=self._folder_name(plan.untrained) if plan.untrained else None,
            baselines=tuple(map(self._planned, plan.baselines)),
            candidates=tuple(map(self._planned, plan.candidates)),
            warnings=tuple(problem.message for problem in plan.problems),
            command=command,
        )

    def _planned(self, candidate: CandidatePlan) -> PlannedCandidate:
        search = candidate.search if isinstance(candidate, TrainedPlan) else None
        return PlannedCandidate(
            name=candidate.name,
            runs=tuple(map(self._folder_name, self.runs_of(candidate))),
            search=self._folder_name(search) if search else None,
        )

    def _folder_name(self, spec: JobSpec) -> str:
        return self.store.folder(spec).path.name

    def _is_searching(self, candidate: TrainedPlan) -> bool:
        return candidate.search is not None and self.store.result(candidate.search).status in AWAITED


def next_jobs(plan: Plan, store: Store) -> Lineup:
    """Replay the race on the stored runs, up to the round that is under way, or to its end."""
    lineup = Lineup(plan, store, {each.name: plan.study.certain_seeds for each in plan.trained})
    while (
        isinstance(plan.study.seeds, Race)
        and lineup.round_is_over
        and (contenders := needs_seed(store.study, lineup.manifest()))
    ):
        lineup = Lineup(plan, store, lineup.seeds | {name: lineup.seeds[name] + 1 for name in contenders})
    return lineup
