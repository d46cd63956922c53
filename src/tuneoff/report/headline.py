"""The report's first screen: is it worth it, which one, how sure, and what next."""

from dataclasses import dataclass
from typing import Literal

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.errors import listed
from tuneoff.report.race import dropped_after
from tuneoff.report.table import MEASURES, metric_name, pick_of
from tuneoff.report.text import counted, format_gap
from tuneoff.spec.study import FIRST_SEEDS
from tuneoff.store import AWAITED

Tone = Literal["good", "doubt", "plain"]

_COSTS = {
    "peak_memory_bytes": "of memory",
    "train_seconds": "to train",
    "checkpoint_bytes": "on disk",
    "seconds_per_answer": "per answer",
}
_ADD = {"seeds": "Add seeds", "test_items": "Add test items"}


@dataclass(frozen=True)
class Finding:
    question: str
    answer: str
    detail: str
    tone: Tone = "plain"
    command: str | None = None


def headline(comparison: Comparison) -> str:
    """One sentence on the pick, and how it stands to the baselines."""
    verdict, pick = comparison.verdict, pick_of(comparison)
    if not (pick and pick.score):
        return verdict.text
    is_open = verdict.kind == "undecided"
    take = f"{'For now take' if is_open else 'Take'} {pick.name}"
    if not verdict.gain:
        score = f"scores {pick.score.mean:.3f} by {metric_name(comparison.metric)}"
        return f"{pick.name} {score}." if _is_alone(comparison) else f"{take}, which {score}."
    gain = format_gap(verdict.gain.mean)
    if verdict.unbeaten_baselines:
        return (
            f"{pick.name} is the pick{' for now' * is_open}, but is not shown to beat "
            f"{listed(verdict.unbeaten_baselines)}. Its gain over the best baseline is {gain}."
        )
    return f"{take}. Its gain over the best baseline, {verdict.best_baseline}, is {gain}."


def findings(comparison: Comparison) -> list[Finding]:
    if not (pick := pick_of(comparison)):
        return []
    return [find(comparison, pick) for find in (_is_it_worth_it, _which_one, _how_sure, _what_next)]


def _is_it_worth_it(comparison: Comparison, pick: CandidateSummary) -> Finding:
    verdict, gain = comparison.verdict, comparison.verdict.gain
    kinds = {row.name: row.kind for row in comparison.candidates if row.score and not row.over_limits}
    question = "Is fine-tuning worth it?" if "trained" in kinds.values() else "Is it worth it?"
    if pick.kind != "trained" and "trained" in kinds.values():
        answer = "Not shown" if verdict.kind == "undecided" else "No"
        return Finding(question, answer, f"The pick, {pick.name}, needs no training here.", "doubt")
    if not gain:
        return Finding(question, "Unknown", "No baseline has a score on the same test items.")
    detail = (
        f"{format_gap(gain.mean)} against {verdict.best_baseline}, with a 95% interval of "
        f"{format_gap(gain.low)} to {format_gap(gain.high)}."
    )
    if verdict.unbeaten_baselines:
        return Finding(question, "No" if gain.high < 0 else "Not shown", detail, "doubt")
    if pick.kind == "trained" and (free := [name for name in verdict.contenders if kinds[name] != "trained"]):
        detail += f" But {listed(free)} may be as good, with no training."
        return Finding(question, "Not shown", detail, "doubt")
    if gain.mean <= comparison.margin:
        return Finding(question, "By little", f"{detail} That is within the margin.", "doubt")
    return Finding(question, "Yes, on one seed" if _seeds(pick, comparison) == 1 else "Yes", detail, "good")


def _which_one(comparison: Comparison, pick: CandidateSummary) -> Finding:
    assert pick.score
    costs = [
        f"{MEASURES[key].text(spent)} {words}"
        for key, words in _COSTS.items()
        if (spent := getattr(pick, key))
    ]
    rows = (*comparison.baselines, *comparison.candidates)
    best = next((row for row in rows if row.name == comparison.verdict.best_baseline), None)
    against = f", against {best.score.mean:.3f} for {best.name}" if best and best.score else ""
    detail = f"It scores {pick.score.mean:.3f} by {metric_name(comparison.metric)}{against}."
    return Finding("Which one?", pick.name, f"{detail} It takes {listed(costs)}." if costs else detail)


def _how_sure(comparison: Comparison, pick: CandidateSummary) -> Finding:
    verdict, sample = comparison.verdict, comparison.samples.get(pick.runs)
    evidence = ""
    if sample:
        seeds = f"{counted(len(sample.by_seed), 'seed')} and " * sample.seeded
        groups = f" in {sample.draw_count:,} groups" * (sample.draw_count < sample.items)
        evidence = f" From {seeds}{counted(sample.items, 'test item')}{groups}."
    if not comparison.race:
        return Finding("How sure?", "Undecided", "The candidates were tested on different data.", "doubt")
    if _is_alone(comparison) and pick.score:
        interval = f"{pick.score.low:.3f} to {pick.score.high:.3f}"
        return Finding("How sure?", interval, f"That is its score's 95% interval. It has no rival.{evidence}")
    tone: Tone = "plain" if verdict.unbeaten_baselines else "good"
    if verdict.kind == "winner":
        beaten = (
            "Each rival is shown to be worse." if dropped_after(comparison) else "No rival fits the limits."
        )
        return Finding("How sure?", "A clear winner", beaten + evidence, tone)
    if verdict.regret is not None and verdict.regret <= 0:
        bound = "It is no worse than the rest."
    elif verdict.regret is not None:
        bound = (
            f"It is at most {verdict.regret:.3f} worse than the best; the margin is {comparison.margin:g}."
        )
    else:
        bound = "Some runs have yet to end." if _awaited(comparison) else "The seed noise is unknown."
    if verdict.kind == "tie":
        return Finding("How sure?", "A tie: good enough", bound + evidence, tone)
    return Finding("How sure?", "Undecided", bound + evidence, "doubt")


def _what_next(comparison: Comparison, pick: CandidateSummary) -> Finding:
    verdict, question = comparison.verdict, "What next?"
    effort = "longer training" if pick.still_improving else "more rows or a larger model"
    effort = effort if pick.kind == "trained" else "another candidate"
    if awaited := _awaited(comparison):
        return Finding(question, "Finish the study", f"Run it again, and it goes on with {listed(awaited)}.")
    if verdict.gain and verdict.gain.high < 0:
        return Finding(question, f"Use {verdict.best_baseline}", f"It does better. To beat it, try {effort}.")
    if verdict.bottleneck:
        answer = "Add seeds and test items" if verdict.needs_both else _ADD[verdict.bottleneck]
        return Finding(question, answer, _outlook(comparison), command=verdict.command)
    if not comparison.race:
        return Finding(question, "Test them alike", "Put the candidates in one study.")
    if verdict.unbeaten_baselines:
        detail = f"It may be as good. More test items may show a gain, and so may {effort}."
        return Finding(question, f"Keep {verdict.unbeaten_baselines[0]} for now", detail)
    if pick.kind == "trained" and pick.model:
        detail = "It was still improving, so longer training may add more." * pick.still_improving
        return Finding(question, "Export it", detail, command="tuneoff export DIR --out model")
    if _is_alone(comparison) and not verdict.gain:
        return Finding(question, "Add a rival", "Name another candidate, or training rows for the baselines.")
    return Finding(question, "Use it", "The verdict needs no more evidence.")


def _outlook(comparison: Comparison) -> str:
    verdict = comparison.verdict
    wanted = {"more seed": verdict.more_seeds, "more test item": verdict.more_test_items}
    if amounts := [counted(count, noun) for noun, count in wanted.items() if count]:
        enough = (" and " if verdict.needs_both else " or ").join(amounts)
        return f"About {enough} would settle it, if the gaps hold."
    survivors = (row for row in comparison.candidates if row.name in comparison.race[-1].regrets)
    if few := [row.kind for row in survivors if 0 < _seeds(row, comparison) < FIRST_SEEDS]:
        return "Run three seeds or more." if "trained" in few else "Give three files of outputs or more."
    return "More would narrow the bound, but settling it may take a wider margin."


def _seeds(row: CandidateSummary, comparison: Comparison) -> int:
    """How many seeds it has finished. 0 if seeds do not change it."""
    sample = comparison.samples.get(row.runs)
    return len(sample.by_seed) if sample and sample.seeded else 0


def _is_alone(comparison: Comparison) -> bool:
    return sum(bool(row.score) for row in comparison.candidates) == 1 and not _awaited(comparison)


def _awaited(comparison: Comparison) -> list[str]:
    return [row.name for row in comparison.candidates if row.status in AWAITED and not row.over_limits]
