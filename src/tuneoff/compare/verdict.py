"""The verdict on a table of candidates, and the sentences that say why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tuneoff.compare.comparison import COSTS, Contender, Preference, Verdict
from tuneoff.compare.decision import MORE_ITEMS, MORE_SEEDS, Outlook, Rule
from tuneoff.compare.evidence import Entry
from tuneoff.compare.intervals import Interval, Sample
from tuneoff.compare.limits import Limits
from tuneoff.errors import listed

_CHEAPEST = {
    "memory": "needs the least memory",
    "size": "saves the smallest weights",
    "time": "trains fastest",
}


@dataclass(frozen=True)
class VerdictBuilder:
    """Applies the decision rule to the candidates within the limits, and words the result."""

    rule: Rule
    prefer: Preference
    limits: Limits

    def verdict(self, entries: Sequence[Entry], baseline: Entry | None) -> Verdict:
        finished = [entry for entry in entries if entry.ending.status == "done" and entry.sample]
        order = self.rule.ranking(_samples(finished), [self._cost(entry) for entry in finished])
        ranked = [finished[at] for at in order]
        fitting = [entry for entry in ranked if not entry.over(self.limits)]
        if not ranked:
            return Verdict("undecided", None, "No candidate has finished, so there is no verdict.")
        if not fitting:
            text = f"No candidate fits the limits, so none is picked: {listed(self._excesses(ranked))}."
            return Verdict("undecided", None, " ".join([text, *_left_out(entries)]))
        if not (baseline and baseline.sample and all(e.test_data == baseline.test_data for e in fitting)):
            baseline = None
        if any(entry.is_awaited and not entry.over(self.limits) for entry in entries):
            best = fitting[0]
            verdict = _undecided(
                best, f"{best.name} has the best score of those that finished, {_mean(best)}."
            )
        else:
            verdict = self._among(fitting) if len(fitting) > 1 else self._alone(fitting[0], baseline)
        remarks = [
            *self._about_hardware(fitting, verdict),
            *self._against_untrained(fitting, verdict, baseline),
            *self._about_limits(ranked),
            *_left_out(entries),
        ]
        return replace(verdict, text=" ".join([verdict.text, *remarks]))

    def _alone(self, entry: Entry, baseline: Entry | None) -> Verdict:
        scores = f"{entry.name} scores {_mean(entry)}"
        if len(entry.finished) < 2:
            return _undecided(entry, f"{scores}, but with one seed the seed noise is unknown.")
        if baseline and (lead := self._leads(entry, [baseline])[0]).low > 0:
            return Verdict("winner", entry.name, f"{scores}, {_ahead(lead, 'the untrained model')}.")
        return _undecided(entry, f"{scores}, and has no rival.")

    def _among(self, ranked: list[Entry]) -> Verdict:
        leader, *rivals = ranked
        best = f"{leader.name} has the best score, {_mean(leader)}"
        if len({entry.test_data for entry in ranked}) > 1:
            return _undecided(leader, f"{best}, but the candidates were tested on different data.")
        decision = self.rule.decide(_samples(ranked), [self._cost(entry) for entry in ranked])
        leaders = [ranked[at] for at in decision.leaders]
        if decision.kind == "winner":
            return self._winner(leader, rivals)
        if decision.kind == "tie":
            return self._tie(ranked[decision.pick], leaders)

        contenders = leaders[1:]
        cheaper = self._cheaper(leader, contenders)
        if single := [entry for entry in ranked if len(entry.finished) < 2]:
            outlook = Outlook()
            whose = f" of {_names(single)}" if len(single) < len(ranked) else ""
            sentences = [f"{best}, but with one seed{whose} the seed noise is unknown."]
            if contenders:
                sentences.append(f"The test items alone cannot tell it from {_names(contenders)}.")
            sentences += [*self._about_cheaper(cheaper, ", before seed noise"), "Run three seeds or more."]
        else:
            outlook = self.rule.outlook(_samples(ranked))
            sentences = [f"{best}, but is not shown to be better than {_names(contenders)}."]
            sentences += [*self._about_cheaper(cheaper), _about_outlook(outlook)]
        return replace(
            _undecided(leader, " ".join(sentences)),
            contenders=tuple(entry.name for entry in contenders),
            cheaper=cheaper,
            more_seeds=outlook.more_seeds,
            more_test_items=outlook.more_items,
            needs_both=outlook.needs_both,
        )

    def _winner(self, leader: Entry, rivals: list[Entry]) -> Verdict:
        lead = self._leads(leader, rivals[:1])[0]
        text = f"{leader.name} wins with {_mean(leader)}, {_ahead(lead, rivals[0].name)}."
        # A lead can be real and still not matter.
        near = tuple(
            each for each in self._cheaper(leader, rivals) if each.worse_by_at_most <= self.rule.margin
        )
        return Verdict("winner", leader.name, " ".join([text, *self._about_cheaper(near)]), cheaper=near)

    def _tie(self, pick: Entry, leaders: list[Entry]) -> Verdict:
        measured = [math.isfinite(self._cost(entry)) for entry in leaders]
        why = _CHEAPEST[self.prefer] + ("" if all(measured) else " of those measured")
        text = (
            f"{_names(leaders)} tie: they lie within {self.rule.margin:g} of each other. "
            f"Take {pick.name}, which {why if any(measured) else 'has the best mean'}."
        )
        return Verdict("tie", pick.name, text, tuple(entry.name for entry in leaders if entry is not pick))

    def _cheaper(self, pick: Entry, others: list[Entry]) -> tuple[Contender, ...]:
        cheaper = sorted((e for e in others if self._cost(e) < self._cost(pick) < math.inf), key=self._cost)
        leads = self._leads(pick, cheaper) if cheaper else []
        return tuple(Contender(entry.name, lead.high) for entry, lead in zip(cheaper, leads, strict=True))

    def _about_cheaper(self, cheaper: Sequence[Contender], caveat: str = "") -> Iterator[str]:
        if cheaper:
            costs = [f"{each.name} (at most {_figure(each.worse_by_at_most)} worse)" for each in cheaper]
            yield f"Cheaper in {self.prefer}{caveat}: {listed(costs)}."

    def _about_hardware(self, ranked: list[Entry], verdict: Verdict) -> Iterator[str]:
        """Warn where the verdict rests on costs that were measured on different hardware."""
        others = verdict.contenders if verdict.kind == "tie" else [each.name for each in verdict.cheaper]
        weighed = {verdict.pick, *others} if others and self.prefer != "size" else set()
        if len({name for entry in ranked if entry.name in weighed for name in entry.hardware}) > 1:
            yield f"Their {self.prefer} was measured on different hardware, so the order may not hold."

    def _against_untrained(
        self, ranked: list[Entry], verdict: Verdict, baseline: Entry | None
    ) -> Iterator[str]:
        if baseline is None:
            return
        leads = self._leads(baseline, ranked)
        better = [entry.name for entry, lead in zip(ranked, leads, strict=True) if lead.high < 0]
        if not better:
            within = "" if self.limits == Limits() else " within the limits"
            yield f"No candidate{within} is shown to beat the untrained model, at {_mean(baseline)}."
        elif verdict.pick not in better:
            yield f"{verdict.pick} is not shown to beat the untrained model, at {_mean(baseline)}."

    def _about_limits(self, ranked: list[Entry]) -> Iterator[str]:
        if excesses := self._excesses(ranked):
            yield f"This is among those that fit the limits, which rule out {listed(excesses)}."
        elif self.limits != Limits():
            yield "Every finished candidate fits the limits."

    def _excesses(self, entries: list[Entry]) -> list[str]:
        return [f"{e.name} ({', '.join(over)})" for e in entries if (over := e.over(self.limits))]

    def _leads(self, entry: Entry, others: Sequence[Entry]) -> list[Interval]:
        table = self.rule.leads(_samples([entry]), _samples(others))
        return [table.at(0, column) for column in range(len(others))]

    def _cost(self, entry: Entry) -> float:
        cost: float | None = getattr(entry.summary, COSTS[self.prefer])
        return math.inf if cost is None else cost


def _about_outlook(outlook: Outlook) -> str:
    amounts = [
        f"{count:,} more {noun}{'s' if count > 1 else ''}"
        for count, noun in ((outlook.more_seeds, "seed"), (outlook.more_items, "test item"))
        if count
    ]
    if not amounts:
        most = f"{MORE_SEEDS[-1]} more seeds and {MORE_ITEMS[-1] + 1} times the test items"
        return f"Even {most} might not settle it. A wider margin could."
    joined = (" and " if outlook.needs_both else " or ").join(amounts)
    return f"If the gaps hold, about {joined} would settle it."


def _left_out(entries: Sequence[Entry]) -> Iterator[str]:
    if failed := [entry for entry in entries if entry.ending.status != "done" and not entry.is_awaited]:
        yield f"This leaves out {_names(failed)}, which did not finish."
    if waiting := [entry for entry in entries if entry.is_awaited]:
        yield f"This may change with {_names(waiting)}, which did not finish yet."


def _samples(entries: Sequence[Entry]) -> list[Sample]:
    return [entry.sample for entry in entries if entry.sample]


def _undecided(pick: Entry, text: str) -> Verdict:
    return Verdict("undecided", pick.name, f"Undecided: {text}")


def _ahead(lead: Interval, other: str) -> str:
    return (
        f"{_figure(lead.mean)} better than {other} (95% interval {_figure(lead.low)} to {_figure(lead.high)})"
    )


def _mean(entry: Entry) -> str:
    assert entry.sample
    return _figure(entry.sample.mean)


def _figure(value: float) -> str:
    """Format with three decimals, or more where those would round it to zero."""
    return f"{value:.1g}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"


def _names(entries: Sequence[Entry]) -> str:
    return listed([entry.name for entry in entries])
