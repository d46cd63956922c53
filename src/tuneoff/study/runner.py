"""What a plan asks for next, given what its folder holds: searches first, then the final runs."""

from pathlib import Path
from typing import TYPE_CHECKING

from tuneoff.compare.selection import best_on_validation
from tuneoff.files import remove, size_bytes
from tuneoff.spec import RunSpec
from tuneoff.store import Manifest, PlannedCandidate
from tuneoff.study.dispatch import Agenda, Ledger
from tuneoff.study.progress import Display
from tuneoff.telemetry.console import format_bytes

if TYPE_CHECKING:
    from tuneoff.study.plan import CandidatePlan, Plan


class Runner:
    """Follows a plan through its folder.

    Args:
        command: how this study was started, for the report to repeat.
        prune: whether `keep` also deletes weights that an earlier command kept.
    """

    def __init__(
        self, plan: "Plan", ledger: Ledger, display: Display, command: tuple[str, ...], *, prune: bool
    ) -> None:
        self.plan = plan
        self.ledger = ledger
        self.display = display
        self.command = command
        self.prune = prune
        self._surplus: set[Path] = set()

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
        results = {spec.id: self.ledger.result(spec) for spec in finals}
        best = best_on_validation(results, self.plan.baseline.metric.higher_is_better)
        for spec in finals:
            weights = self.ledger.run_for(spec).weights
            if (
                results[spec.id].status == "pending"
                or (keep, spec.id) == ("best", best)
                or not weights.exists()
            ):
                continue
            if spec.id in self.ledger.attempted:
                remove(weights)
            elif self.prune:
                self.display.say(
                    f"Deleting the weights of {spec.label} ({format_bytes(size_bytes(weights))})."
                )
                remove(weights)
            else:
                self._surplus.add(weights)

    def mention_surplus_weights(self) -> None:
        """Say what `keep` would delete, had this command trained it."""
        if self._surplus:
            size = format_bytes(sum(map(size_bytes, self._surplus)))
            self.display.say(
                f"`keep: {self.plan.study.keep}` leaves {size} of weights from earlier commands in place. "
                "Add --prune to delete them."
            )
