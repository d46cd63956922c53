"""What would settle an undecided race, and the command that adds it."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuneoff.compare.comparison import Bottleneck, Verdict
from tuneoff.compare.evidence import Entry
from tuneoff.compare.race import Race
from tuneoff.compare.remarks import names_of
from tuneoff.compare.standings import Standings
from tuneoff.files import value_at
from tuneoff.spec.study import FIRST_SEEDS, MOST_SEEDS
from tuneoff.store import Manifest

_MORE_SEEDS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 70, 90)
_USUAL_CAP = 10
_ITEM_FACTORS = (1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6, 11, 21, 51, 101)


@dataclass(frozen=True)
class _Outlook:
    """What would settle a race: so many more seeds, or so many times the items. Either, unless both."""

    bottleneck: Bottleneck
    more_seeds: int | None = None
    item_factor: float | None = None
    needs_both: bool = False


def with_advice(verdict: Verdict, standings: Standings, study: Manifest | None) -> Verdict:
    """An undecided verdict with the least evidence that would settle it, if means and spreads held."""
    assert standings.race
    survivors = [standings.named(name) for name in standings.rounds[-1].regrets]
    seeds = min((len(each.finished) for each in survivors if each.kind == "trained"), default=0)
    if few := [each.kind for each in survivors if each.is_seeded and len(each.finished) < FIRST_SEEDS]:
        verdict = replace(verdict, bottleneck="seeds")
        if "trained" not in few:
            return _ending_in(verdict, "Give three files of outputs or more.", [], study)
        return _ending_in(
            verdict, "Run three seeds or more.", [_seeds_override(study, seeds, FIRST_SEEDS)], study
        )

    items = max(each.sample.items for each in survivors if each.sample)
    outlook = _outlook(standings.race, seeds, study.max_seeds if study else None)
    # A pair is judged on as many seeds as both have, so training more would not help against fewer files.
    files = [each for each in survivors if each.is_seeded and each.kind != "trained"]
    short = [each for each in files if len(each.finished) <= (seeds or math.inf)]
    if short and outlook.bottleneck == "seeds" and not outlook.more_seeds:
        advice = f"Seeds are the bottleneck: give more files of outputs for {names_of(short)}."
        return _ending_in(replace(verdict, bottleneck="seeds"), advice, [], study)
    more_items = _two_digits(items * (outlook.item_factor - 1)) if outlook.item_factor else None
    overrides, amounts, note = [], [], ""
    if (outlook.bottleneck == "seeds" or outlook.needs_both) and 0 < seeds < MOST_SEEDS:
        wanted = min(seeds + (outlook.more_seeds or max(seeds, _USUAL_CAP - seeds)), MOST_SEEDS)
        overrides.append(_seeds_override(study, seeds, wanted))
        amounts.append(_more(wanted - seeds, "seed"))
    if outlook.bottleneck == "test_items" or outlook.needs_both:
        added, note = _items_overrides(survivors[0], study, items, items + (more_items or 3 * items))
        overrides += added
        amounts.append(_more(more_items or 3 * items, "test item"))
    effect = f"about {' and '.join(amounts)} would settle it, if the gaps hold"
    if not (outlook.more_seeds or more_items):
        doubt = "settling it may take a wider margin" if standings.margin else "may not settle it"
        effect = f"more would narrow the bound, but {doubt}"
    verdict = replace(
        verdict,
        bottleneck=outlook.bottleneck,
        more_seeds=outlook.more_seeds,
        more_test_items=more_items,
        needs_both=outlook.needs_both,
    )
    lacking = "Seeds" if outlook.bottleneck == "seeds" else "Test items"
    return _ending_in(verdict, f"{lacking} are the bottleneck: {effect}.{note}", overrides, study)


def generic_command(overrides: Sequence[str]) -> str:
    """The command without the study's paths."""
    return shlex.join(["tuneoff", "run", "...", *_flags(overrides)])


def _outlook(race: Race, seeds: int, cap: int | None) -> _Outlook:
    def item_factor(seeds: int) -> float | None:
        return next((each for each in _ITEM_FACTORS if race.would_decide(seeds, each)), None)

    steps = [more for more in _MORE_SEEDS if 0 < seeds <= MOST_SEEDS - more]
    more_seeds = next((more for more in steps if race.would_decide(seeds + more)), None)
    # On more items, a race goes on to its cap by itself.
    factor = item_factor(max(seeds, cap or 0))
    # The first few seeds always weigh most, so the two kinds of noise are compared after those.
    heavier: Bottleneck = "test_items" if race.items_weigh_most(_USUAL_CAP) else "seeds"
    if more_seeds and factor:
        return _Outlook("seeds" if seeds + more_seeds <= _USUAL_CAP else heavier, more_seeds, factor)
    if factor:
        return _Outlook("test_items", item_factor=factor)
    if more_seeds and (heavier == "seeds" or seeds + more_seeds <= _USUAL_CAP):
        return _Outlook("seeds", more_seeds)
    # Much of what weighs most, and little of the other.
    both = [(more, times) for times in _ITEM_FACTORS for more in steps if seeds + more >= _USUAL_CAP]
    for more, times in sorted(both) if heavier == "test_items" else both:
        if race.would_decide(seeds + more, times):
            return _Outlook(heavier, more, times, needs_both=True)
    return _Outlook(heavier)


def _ending_in(verdict: Verdict, advice: str, overrides: list[str], study: Manifest | None) -> Verdict:
    if not overrides:
        return replace(verdict, text=f"{verdict.text} {advice}")
    command = _command(study.command, overrides) if study and study.command else generic_command(overrides)
    if study and "--budget" in study.command[4:]:
        advice += " Without --budget, any training that it cut short is done again in full."
    text = f"{verdict.text} {advice} The command: {command}"
    return replace(verdict, text=text, overrides=tuple(overrides), command=command)


def _command(typed: Sequence[str], overrides: Sequence[str]) -> str:
    """`run STUDY --out OUT` with its earlier options and these. Its budget was for less work, and goes."""
    keys = {each.partition("=")[0] for each in overrides}
    kept = [
        word
        for flag, value in zip(typed[4::2], typed[5::2], strict=False)
        if flag == "--ray" or (flag == "--set" and value.partition("=")[0] not in keys)
        for word in (flag, value)
    ]
    return shlex.join(["tuneoff", *typed[:4], *kept, *_flags(overrides)])


def _flags(overrides: Sequence[str]) -> list[str]:
    return [word for each in overrides for word in ("--set", each)]


def _seeds_override(study: Manifest | None, done: int, wanted: int) -> str:
    """A higher cap where that ended the race, and else a count or a list that keeps the seeds already run."""
    if study and study.max_seeds and done >= study.max_seeds:
        # The race stops by itself, so a cap with room to spare costs nothing.
        return f"seeds.max={min(max(wanted, 2 * done), MOST_SEEDS)}"
    given = study.study.get("seeds") if study else None
    seeds = sorted(each for each in given if isinstance(each, int)) if isinstance(given, list) else []
    if seeds == list(range(len(seeds))):
        return f"seeds={wanted}"
    return f"seeds={[*seeds, *range(seeds[-1] + 1, seeds[-1] + 1 + wanted - len(seeds))]}".replace(" ", "")


def _items_overrides(entry: Entry, study: Manifest | None, items: int, wanted: int) -> tuple[list[str], str]:
    """The overrides that give so many test items, and a remark where they need more than that."""
    origin = value_at(entry.spec.origin, "data") if entry.spec else None
    settings = study.study if study else {}
    limit, first = (value_at(settings, "data", *keys) for keys in (("limit", "test"), ("test", "first")))
    caps = {"data.limit.test": limit, "data.test.first": first}
    overrides = [f"{key}={wanted}" for key, cap in caps.items() if isinstance(cap, int) and cap < wanted]
    at_hand = _rows_before_limit(origin, "test") or items
    # A file of which only the first rows were read may have any number more.
    if at_hand >= wanted or (first and first == value_at(origin, "test", "rows_read")):
        return overrides, ""
    if value_at(origin, "test", "carved") and 2 * (wanted - at_hand) <= _rows_before_limit(origin, "train"):
        note = " They come from the training rows, so every candidate trains again."
        return [f"data.holdout.test={wanted}", *overrides], note
    return ["data.test=FILE", *overrides], f" That takes a test file of {wanted:,} rows."


def _rows_before_limit(origin: object, split: str) -> int:
    """How many rows the split was sampled from. Format 1 tells that only of a split that was given."""
    keys = "rows_before_limit", "rows" if value_at(origin, split, "carved") else "rows_read", "rows"
    counts = (value_at(origin, split, key) for key in keys)
    return next((count for count in counts if isinstance(count, int)), 0)


def _more(count: int, noun: str) -> str:
    return f"{count:,} more {noun}{'s' * (count > 1)}"


def _two_digits(count: float) -> int:
    """The count, rounded up to two digits."""
    unit: int = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return math.ceil(round(count, 6) / unit) * unit
