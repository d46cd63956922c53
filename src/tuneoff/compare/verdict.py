"""The verdict on a table of candidates, and the sentences that say why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuneoff.compare.advice import with_advice
from tuneoff.compare.comparison import Contender, Verdict
from tuneoff.compare.evidence import Entry
from tuneoff.compare.gaps import differences
from tuneoff.compare.intervals import Interval
from tuneoff.compare.remarks import excesses, left_out, names_of, remarks
from tuneoff.compare.standings import Standings
from tuneoff.errors import listed
from tuneoff.spec import BASELINES
from tuneoff.store import Manifest

_CHEAPER = {"memory": "needs less memory", "size": "saves smaller weights", "time": "trains faster"}


def verdict_of(standings: Standings, baselines: Sequence[Entry], study: Manifest | None) -> Verdict:
    """Word the race's outcome. `study` is what the advice would run again, where there is just one."""
    if not standings.ranked:
        if not (over := excesses(standings)):
            return Verdict("undecided", None, "No candidate has finished, so there is no verdict.")
        text = f"No candidate fits the limits, so none is picked: {listed(over)}."
        return Verdict("undecided", None, " ".join([text, *left_out(standings.entries)]))

    is_awaited = any(each.is_awaited and not each.over(standings.limits) for each in standings.entries)
    if standings.race is None:
        text = f"{_for_now(standings.ranked[0])}, but the candidates were tested on different data."
        verdict = Verdict("undecided", standings.ranked[0].name, text)
    else:
        verdict = _so_far(standings) if is_awaited else _judged(standings)
    open_race = standings if standings.race and verdict.kind == "undecided" and not is_awaited else None
    verdict = _against_baselines(verdict, baselines, standings)
    duel = standings.against_untrained(baselines)
    if duel and verdict.kind == "winner" and duel.entries[0].name in verdict.unbeaten_baselines:
        verdict = replace(verdict, kind="undecided", text=f"Undecided: {verdict.text}")
        open_race = duel if duel.rounds[-1].kind == "undecided" else None
    verdict = replace(verdict, text=" ".join([verdict.text, *remarks(standings, verdict)]))
    return with_advice(verdict, open_race, study) if open_race else verdict


def _so_far(standings: Standings) -> Verdict:
    """The verdict while some runs have yet to end."""
    pick = standings.named(standings.rounds[-1].pick)
    unseen = any(each.is_awaited and not each.can_be_picked for each in standings.entries)
    if unseen or (regret := _regret(standings, pick)) is None:
        return Verdict("undecided", pick.name, f"{_for_now(pick)}.")
    text = f"{_for_now(pick)} and is {_at_most(regret, standings)}."
    return Verdict("undecided", pick.name, text, _contenders(standings), regret=regret)


def _judged(standings: Standings) -> Verdict:
    last = standings.rounds[-1]
    pick = standings.named(last.pick)
    rivals = [entry for entry in standings.ranked if entry is not pick]
    contenders, regret = _contenders(standings), _regret(standings, pick)
    if last.kind == "winner" and not rivals:
        text = f"{pick.name} scores {_mean(pick)}, and has no rival."
        return Verdict("winner", pick.name, text, regret=0.0)
    if regret is None and any(map(_has_one_seed, standings.ranked)):
        return _with_one_seed(standings, pick, rivals)

    cheaper = tuple(
        Contender(each.name, standings.shortfall(each, pick))
        for each in sorted(rivals, key=standings.cost)
        if standings.is_cheaper(each, pick)
    )
    if last.kind == "winner":
        # A lead can be real and still not matter.
        cheaper = tuple(each for each in cheaper if each.worse_by_at_most <= standings.margin)
        lead = _leads(pick, rivals[:1], standings)[0]
        text = f"Take {pick.name}, which wins with {_mean(pick)}, {_ahead(lead, rivals[0].name)}."
    else:
        cheaper = tuple(
            each for each in cheaper if each.name in contenders and each.worse_by_at_most < _widest(pick)
        )
        bound = (
            f" and is {_at_most(regret, standings)}" if regret is not None and regret < _widest(pick) else ""
        )
        text = f"{_for_now(pick)}{bound}. It is not shown to be better than {listed(contenders)}."
        if last.kind == "tie":
            text = (
                f"A tie: take {pick.name}, which scores {_mean(pick)}{bound}, "
                f"within the margin of {standings.margin:g}.{_saving(standings, pick, contenders)}"
            )
    text = " ".join([text, *_about_cheaper(cheaper, standings)])
    return Verdict(last.kind, pick.name, text, contenders, cheaper, regret=regret)


def _with_one_seed(standings: Standings, pick: Entry, rivals: list[Entry]) -> Verdict:
    """What the test items alone show."""
    leads = dict(zip(rivals, _leads(pick, rivals, standings), strict=True))
    contenders = [each for each in rivals if leads[each].low <= 0]
    cheaper = tuple(
        Contender(each.name, leads[each].high)
        for each in sorted(contenders, key=standings.cost)
        if standings.is_cheaper(each, pick)
    )
    single = [each for each in standings.ranked if _has_one_seed(each)]
    whose = f" of {names_of(single)}" if len(single) < len(standings.ranked) else ""
    sentences = [f"{_for_now(pick)}, but with one seed{whose} the seed noise is unknown."]
    if contenders:
        bound = _at_most(max(-lead.low for lead in leads.values()), standings)
        sentences.append(
            f"The test items alone cannot tell it from {names_of(contenders)}, and put it {bound}."
        )
    sentences += _about_cheaper(cheaper, standings, ", before seed noise")
    return Verdict("undecided", pick.name, " ".join(sentences), tuple(e.name for e in contenders), cheaper)


def _against_baselines(verdict: Verdict, baselines: Sequence[Entry], standings: Standings) -> Verdict:
    pick = standings.named(verdict.pick)
    # A baseline that was entered as a candidate is still one that fine-tuning must beat.
    entered = [each for each in standings.ranked if each.kind in BASELINES and pick.kind not in BASELINES]
    if not (paired := standings.best_first([each for each in (*baselines, *entered) if pick.pairs(each)])):
        return verdict
    leads = _leads(pick, paired, standings)
    best, gain = paired[0], leads[0]
    unbeaten = [each for each, lead in zip(paired, leads, strict=True) if lead.low <= 0]
    if not unbeaten:
        text = f"{pick.name} is {_ahead(gain, f'the best baseline, {_called(best)}')}."
    else:
        names = listed([f"{_called(each)} ({_mean(each)})" for each in unbeaten])
        text = (
            f"{pick.name} is not shown to beat {names}: its gain over the best baseline is "
            f"{_figure(gain.mean)} ({_interval(gain)})."
        )
        text += f" So {_called(best)} is the better choice for now." * (gain.high < 0)
    return replace(
        verdict,
        text=f"{verdict.text} {text}",
        unbeaten_baselines=tuple(each.name for each in unbeaten),
        best_baseline=best.name,
        gain=gain,
    )


def _contenders(standings: Standings) -> tuple[str, ...]:
    last = standings.rounds[-1]
    return tuple(
        each.name for each in standings.ranked if each.name in last.regrets and each.name != last.pick
    )


def _regret(standings: Standings, pick: Entry) -> float | None:
    regret = standings.rounds[-1].regrets[pick.name]
    return min(regret, _widest(pick)) if math.isfinite(regret) and not _has_one_seed(pick) else None


def _widest(pick: Entry) -> float:
    """The largest gap that its scores allow. A bound of that size says nothing."""
    return 1.0 if pick.sample and pick.sample.bounded else math.inf


def _leads(entry: Entry, others: Sequence[Entry], standings: Standings) -> list[Interval]:
    """Its lead over each of the others. It is positive where the entry is better."""
    gaps = [differences([entry.sample, each.sample])[0, 1] for each in others if entry.sample and each.sample]
    return gaps if standings.higher_is_better else [-gap for gap in gaps]


def _saving(standings: Standings, pick: Entry, contenders: Sequence[str]) -> str:
    dearer = [each for each in map(standings.named, contenders) if standings.is_cheaper(pick, each)]
    if not dearer:
        return ""
    if pick.kind != "trained":
        return " It needs no training."
    return f" It {_CHEAPER[standings.prefer]} than {names_of(dearer)}."


def _about_cheaper(cheaper: Sequence[Contender], standings: Standings, caveat: str = "") -> Iterator[str]:
    if cheaper:
        costs = [f"{each.name} (at most {_figure(max(each.worse_by_at_most, 0))} worse)" for each in cheaper]
        yield f"Cheaper in {standings.prefer}{caveat}: {listed(costs)}."


def _has_one_seed(entry: Entry) -> bool:
    return entry.is_seeded and len(entry.finished) < 2


def _for_now(pick: Entry) -> str:
    return f"Undecided: for now take {pick.name}, which scores {_mean(pick)}"


def _at_most(regret: float, standings: Standings) -> str:
    if regret <= 0:
        return "no worse than the rest"
    return f"at most {_figure(regret)} {'below' if standings.higher_is_better else 'worse than'} the best"


def _ahead(lead: Interval, other: str) -> str:
    return f"{_figure(lead.mean)} better than {other} ({_interval(lead)})"


def _interval(lead: Interval) -> str:
    return f"95% interval {_figure(lead.low)} to {_figure(lead.high)}"


def _called(baseline: Entry) -> str:
    return "the untrained model" if baseline.name == "untrained" else baseline.name


def _mean(entry: Entry) -> str:
    assert entry.sample
    return _figure(entry.sample.mean)


def _figure(value: float) -> str:
    """Format with three decimals, or more where those would round it to zero."""
    return f"{value:.1g}" if 1e-12 < abs(value) < 0.0005 else f"{value:z.3f}"
