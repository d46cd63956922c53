"""What a plan asks for next, given what its folder holds: searches first, then the final runs."""

from typing import TYPE_CHECKING

from tuneoff.files import remove
from tuneoff.spec import RunSpec
from tuneoff.store import Manifest, PlannedCandidate
from tuneoff.study.dispatch import Agenda, Ledger
from tuneoff.study.selection import best_on_validation

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan


class Runner:
    """`command` is how this study was started, for the report to repeat."""

    def __init__(self, plan: "Plan", ledger: Ledger, command: tuple[str, ...] = ()) -> None:
        self.plan = plan
        self.ledger = ledger
        self.command = command

    def agenda(self) -> Agenda:
        """Also brings the manifest and the kept weights up to date, so that `compare` works at any moment."""
        plan, seeds = self.plan, self.plan.study.seeds
        searches = [candidate.search(seeds) for candidate in plan.candidates]
        finals, later = [], []
        for candidate, search in zip(plan.candidates, searches, strict=True):
            rate = self._rate(candidate, search)
            finals.append(candidate.finals(rate, seeds) if rate else [])
            if search and self._is_open(search):
                later += candidate.finals(candidate.rates[0], seeds)
            self._discard_weights(finals[-1])
        self._record(searches, finals)
        # Seed by seed, so that a machine whose speed drifts treats all candidates alike.
        in_turn = sorted((spec for specs in finals for spec in specs), key=lambda spec: spec.seed)
        return Agenda([plan.baseline, *filter(None, searches), *in_turn], later)

    def _is_open(self, search: RunSpec) -> bool:
        return self.ledger.result(search).status == "pending" or bool(self.ledger.waiting([search]))

    def _rate(self, candidate: "CandidatePlan", search: RunSpec | None) -> float | None:
        if search is None:
            return candidate.rates[0]
        found = self.ledger.result(search).search
        return found.lr if found else None

    def _record(self, searches: list[RunSpec | None], finals: list[list[RunSpec]]) -> None:
        plan = self.plan
        planned = [
            PlannedCandidate(
                name=candidate.name,
                runs=tuple(map(self._name, runs)),
                search=self._name(search) if search else None,
            )
            for candidate, search, runs in zip(plan.candidates, searches, finals, strict=True)
        ]
        self.ledger.folder.write_manifest(
            Manifest(
                study=plan.study.model_dump(mode="json", exclude_unset=True),
                metric=plan.baseline.metric,
                margin=plan.study.margin,
                baseline=self._name(plan.baseline),
                candidates=tuple(planned),
                warnings=tuple(problem.message for problem in plan.problems),
                command=self.command,
            )
        )

    def _name(self, spec: RunSpec) -> str:
        return self.ledger.run_for(spec).path.name

    def _discard_weights(self, finals: list[RunSpec]) -> None:
        keep = self.plan.study.keep
        if keep == "all":
            return
        results = {self.ledger.run_for(spec): self.ledger.result(spec) for spec in finals}
        best = best_on_validation(results, self.plan.baseline.metric.higher_is_better)
        for folder, result in results.items():
            if result.status != "pending" and (keep == "none" or folder != best):
                remove(folder.weights)
