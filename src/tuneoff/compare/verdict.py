"""Winner, tie or undecided, and the sentence that says why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from tuneoff.compare.comparison import COSTS, Preference, Verdict
from tuneoff.compare.evidence import Entry
from tuneoff.compare.intervals import Interval

_MOST_NAMES = 4
_CHEAPEST = {
    "memory": "needs the least memory",
    "size": "saves the smallest weights",
    "time": "trains fastest",
}


@dataclass(frozen=True)
class Judge:
    higher_is_better: bool
    margin: float
    prefer: Preference

    def verdict(self, entries: Sequence[Entry], baseline: Entry | None) -> Verdict:
        ranked = sorted(
            (entry for entry in entries if entry.ending.status == "done" and entry.score),
            key=lambda entry: (-self.goodness(entry), self._cost(entry)),
        )
        if not ranked:
            return Verdict("undecided", None, "No candidate has finished, so there is no verdict.")
        if not (baseline and baseline.score and baseline.test_data == ranked[0].test_data):
            baseline = None
        verdict = self._among(ranked, baseline)
        remarks = []
        if baseline and not any(self._lead(entry, baseline).low > 0 for entry in ranked):
            remarks.append(f"No candidate is shown to beat the untrained model, at {_mean(baseline)}.")
        if unfinished := [entry for entry in entries if entry.ending.status != "done"]:
            remarks.append(f"This leaves out {_names(unfinished)}, which did not finish.")
        return Verdict(verdict.kind, verdict.pick, " ".join([verdict.text, *remarks]))

    def goodness(self, entry: Entry) -> float:
        assert entry.score
        return entry.score.mean if self.higher_is_better else -entry.score.mean

    def _among(self, ranked: list[Entry], baseline: Entry | None) -> Verdict:
        leader, *rivals = ranked
        scores = f"{leader.name} {'has the best score,' if rivals else 'scores'} {_mean(leader)}"
        if len({entry.test_data for entry in ranked}) > 1:
            return _undecided(leader, f"{scores}, but the candidates were tested on different data.")
        # The leader must beat every rival, which is strict enough to allow for its being picked afterwards.
        contenders = [rival for rival in rivals if self._lead(leader, rival).low <= 0]
        if any(len(entry.finished) < 2 for entry in ranked):
            close = f" The test items alone cannot tell it from {_names(contenders)}." if contenders else ""
            return _undecided(leader, f"{scores}, but with one seed the seed noise is unknown.{close}")
        if not rivals:
            if baseline and self._lead(leader, baseline).low > 0:
                return Verdict("winner", leader.name, f"{scores}, {self._ahead(leader, baseline)}.")
            return _undecided(leader, f"{scores}, and has no rival.")
        if not contenders:
            return Verdict(
                "winner",
                leader.name,
                f"{leader.name} wins with {_mean(leader)}, {self._ahead(leader, rivals[0])}.",
            )

        leaders = [leader, *contenders]
        if all(self._within_margin(a, b) for a, b in combinations(leaders, 2)):
            pick = min(leaders, key=self._cost)
            why = _CHEAPEST[self.prefer] if math.isfinite(self._cost(pick)) else "has the best mean"
            text = f"{_names(leaders)} tie: they lie within {self.margin:g} of each other."
            return Verdict("tie", pick.name, f"{text} Take {pick.name}, which {why}.")
        text = f"{scores}, but is not shown to be better than {_names(contenders)}."
        cheapest = min(leaders, key=self._cost)
        if cheapest is not leader:
            most = self._lead(leader, cheapest).high
            text += (
                f" Of these, {cheapest.name} {_CHEAPEST[self.prefer]}, and could be up to {most:.3f} worse."
            )
        return _undecided(leader, text)

    def _lead(self, entry: Entry, other: Entry) -> Interval:
        """Positive where `entry` is the better one."""
        return entry.minus(other) if self.higher_is_better else -entry.minus(other)

    def _ahead(self, entry: Entry, other: Entry) -> str:
        lead = self._lead(entry, other)
        return f"{lead.mean:.3f} better than {other.name} (95% interval {lead.low:.3f} to {lead.high:.3f})"

    def _within_margin(self, a: Entry, b: Entry) -> bool:
        difference = a.minus(b)
        return -self.margin <= difference.low and difference.high <= self.margin

    def _cost(self, entry: Entry) -> float:
        cost: float | None = getattr(entry.summary, COSTS[self.prefer])
        return math.inf if cost is None else cost


def _undecided(pick: Entry, text: str) -> Verdict:
    return Verdict("undecided", pick.name, f"Undecided: {text}")


def _mean(entry: Entry) -> str:
    assert entry.score
    return f"{entry.score.mean:.3f}"


def _names(entries: Sequence[Entry]) -> str:
    names = [entry.name for entry in entries]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
