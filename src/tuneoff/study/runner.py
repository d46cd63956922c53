"""Carry out a plan, doing only the runs that the folder does not hold yet."""

from tuneoff.errors import InputError
from tuneoff.files import remove
from tuneoff.spec import RunSpec
from tuneoff.store import DamagedError, Manifest, PlannedCandidate, Result, StudyFolder
from tuneoff.study.launch import launch
from tuneoff.study.plan import CandidatePlan, Plan
from tuneoff.study.progress import Display
from tuneoff.study.selection import best_on_validation, final_specs, trial_specs


class Runner:
    def __init__(self, plan: Plan, folder: StudyFolder, display: Display, *, retry_failed: bool) -> None:
        self.plan = plan
        self.folder = folder
        self.display = display
        self._to_repeat = {"pending", "canceled"} | ({"failed", "out_of_memory"} if retry_failed else set())
        self._attempted: set[str] = set()

    def carry_out(self) -> None:
        """The plan is worked out again after every run, since a trial's result decides what follows it."""
        while True:
            self._record()
            waiting = self._waiting()
            if not waiting:
                break
            spec, *others = waiting
            self.display.waiting = [other.name for other in others]
            self._run(spec)
        if not self._attempted:
            self.display.say("Nothing new to run: every run of this study is stored.")

    def _run(self, spec: RunSpec) -> None:
        self._attempted.add(spec.id)
        folder = self.folder.run_for(spec)
        self.display.start(spec)
        result = launch(spec, folder, self.display.update)
        if result.bad_input and spec.role == "baseline":
            # Every run would meet this fault, and none should be remembered as failed once it is mended.
            folder.reset(spec)
            raise InputError(str(result.cause))
        self.display.finish(spec, result)

    def _waiting(self) -> list[RunSpec]:
        specs = [self.plan.baseline]
        for candidate in self.plan.candidates:
            # Until the rate is chosen, any rate serves to count the final runs that will follow the trials.
            specs += [*self._trials(candidate).values(), *self._finals(candidate, self._rate(candidate))]
        return list({spec.id: spec for spec in specs if self._is_waiting(spec)}.values())

    def _is_waiting(self, spec: RunSpec) -> bool:
        return spec.id not in self._attempted and self._result(spec).status in self._to_repeat

    def _result(self, spec: RunSpec) -> Result:
        try:
            return self.folder.run_for(spec).read_result()
        except DamagedError:
            return Result(status="pending")

    def _trials(self, candidate: CandidatePlan) -> dict[float, RunSpec]:
        assert candidate.spec, "a plan with errors is not run"
        return trial_specs(candidate.spec, candidate.rates, self.plan.study.seeds)

    def _searching(self, candidate: CandidatePlan) -> bool:
        return any(map(self._is_waiting, self._trials(candidate).values()))

    def _rate(self, candidate: CandidatePlan) -> float | None:
        """None if every trial failed."""
        trials = self._trials(candidate)
        if not trials or self._searching(candidate):
            return candidate.rates[0]
        results = {rate: self._result(spec) for rate, spec in trials.items()}
        return best_on_validation(results, self.plan.baseline.metric.higher_is_better)

    def _finals(self, candidate: CandidatePlan, rate: float | None) -> list[RunSpec]:
        return final_specs(candidate.spec, rate, self.plan.study.seeds) if candidate.spec and rate else []

    def _record(self) -> None:
        """Bring the manifest and the kept weights up to date, so that `compare` works at any moment."""
        planned = []
        for candidate in self.plan.candidates:
            finals = [] if self._searching(candidate) else self._finals(candidate, self._rate(candidate))
            self._discard_weights(finals)
            trials = self._trials(candidate).values()
            planned.append(
                PlannedCandidate(
                    name=candidate.name,
                    runs=tuple(map(self._name, finals)),
                    trials=tuple(map(self._name, trials)),
                )
            )
        plan = self.plan
        manifest = Manifest(
            study=plan.study.model_dump(mode="json", exclude_unset=True),
            metric=plan.baseline.metric,
            margin=plan.study.margin,
            baseline=self._name(plan.baseline),
            candidates=tuple(planned),
            warnings=tuple(problem.message for problem in plan.problems),
        )
        self.folder.write_manifest(manifest)

    def _name(self, spec: RunSpec) -> str:
        return self.folder.run_for(spec).path.name

    def _discard_weights(self, finals: list[RunSpec]) -> None:
        keep = self.plan.study.keep
        if keep == "all":
            return
        results = {self.folder.run_for(spec): self._result(spec) for spec in finals}
        best = best_on_validation(results, self.plan.baseline.metric.higher_is_better)
        for folder in results:
            if keep == "none" or folder != best:
                remove(folder.weights)
