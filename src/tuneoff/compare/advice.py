"""What would settle an undecided race, and the command that adds it."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tuneoff.compare.comparison import Bottleneck
from tuneoff.compare.evidence import Entry
from tuneoff.compare.race import Race
from tuneoff.files import value_at
from tuneoff.spec.study import FIRST_SEEDS, MOST_SEEDS
from tuneoff.store import Manifest

_MORE_SEEDS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
_ITEM_FACTORS = (1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6, 11, 21, 51, 101)
_SHORT_OF: dict[Bottleneck, str] = {
    "seeds": "Seeds are the bottleneck",
    "test_items": "Test items are the bottleneck",
    "both": "Both seeds and test items are short",
}


@dataclass(frozen=True)
class Advice:
    text: str
    bottleneck: Bottleneck | None = None
    more_seeds: int | None = None
    more_test_items: int | None = None
    overrides: tuple[str, ...] = ()
    command: str | None = None


def advise(race: Race, survivors: Sequence[Entry], study: Manifest | None) -> Advice:
    """The least more evidence that would give a verdict, if means and spreads stayed as seen."""
    trained = [len(each.finished) for each in survivors if each.kind == "trained"]
    seeds, items = min(trained, default=0), max(each.sample.items for each in survivors if each.sample)
    if few := [each for each in survivors if each.is_seeded and len(each.finished) < FIRST_SEEDS]:
        if not any(each.kind == "trained" for each in few):
            return Advice("Seeds are the bottleneck: give three files of outputs or more.", "seeds")
        text = "Seeds are the bottleneck: a verdict needs three or more."
        return _with_command(text, "seeds", None, None, [_seeds_override(study, seeds, FIRST_SEEDS)], study)

    steps = [more for more in _MORE_SEEDS if trained and seeds + more <= MOST_SEEDS]
    more_seeds = next((more for more in steps if race.would_decide(seeds + more)), None)
    factor = next((each for each in _ITEM_FACTORS if race.would_decide(seeds, each)), None)
    bottleneck: Bottleneck = "seeds" if more_seeds else "test_items"
    if more_seeds and factor:
        items_are_short = race.items_weigh_most or race.is_futile(seeds + more_seeds)
        bottleneck = "test_items" if items_are_short else "seeds"
    elif not (more_seeds or factor):
        both = (
            step
            for step in zip(steps, _ITEM_FACTORS, strict=False)
            if race.would_decide(seeds + step[0], step[1])
        )
        more_seeds, factor = next(both, (None, None))
        if factor is None:
            return _beyond_reach(race)
        bottleneck = "both"

    more_items = _two_digits(items * (factor - 1)) if factor else None
    overrides, amounts, note = [], [], ""
    if more_seeds and bottleneck != "test_items":
        overrides.append(_seeds_override(study, seeds, seeds + more_seeds))
        amounts.append(_more(more_seeds, "seed"))
    if more_items and bottleneck != "seeds":
        added, note = _items_overrides(survivors[0], study, items, items + more_items)
        overrides += added
        amounts.append(_more(more_items, "test item"))
    text = f"{_SHORT_OF[bottleneck]}: about {' and '.join(amounts)} would settle it, if the gaps hold."
    return _with_command(text + note, bottleneck, more_seeds, more_items, overrides, study)


def generic_command(overrides: Sequence[str]) -> str:
    """The command without the study's paths."""
    return shlex.join(["tuneoff", "run", "...", *_flags(overrides)])


def _beyond_reach(race: Race) -> Advice:
    bottleneck: Bottleneck = "test_items" if race.items_weigh_most else "seeds"
    text = f"{_SHORT_OF[bottleneck]}, but no likely number of them would settle it. A wider margin could."
    return Advice(text, bottleneck)


def _with_command(
    text: str,
    bottleneck: Bottleneck,
    more_seeds: int | None,
    more_items: int | None,
    overrides: list[str],
    study: Manifest | None,
) -> Advice:
    command = _command(study.command, overrides) if study and study.command else generic_command(overrides)
    if not overrides:
        return Advice(text, bottleneck, more_seeds, more_items)
    return Advice(f"{text} Run: {command}", bottleneck, more_seeds, more_items, tuple(overrides), command)


def _command(typed: Sequence[str], overrides: Sequence[str]) -> str:
    """`run STUDY --out OUT` with its earlier overrides and these. Its budget was for less work, and goes."""
    keys = {each.partition("=")[0] for each in overrides}
    earlier = [value for flag, value in zip(typed[4::2], typed[5::2], strict=False) if flag == "--set"]
    kept = [each for each in earlier if each.partition("=")[0] not in keys]
    return shlex.join(["tuneoff", *typed[:4], *_flags([*kept, *overrides])])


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
    origin: Any = value_at(entry.spec.origin, "data") if entry.spec else None
    settings = study.study if study else {}
    limit, first = (value_at(settings, "data", *keys) for keys in (("limit", "test"), ("test", "first")))
    caps = {"data.limit.test": limit, "data.test.first": first}
    overrides = [f"{key}={wanted}" for key, cap in caps.items() if isinstance(cap, int) and cap < wanted]
    if value_at(origin, "test", "carved"):
        spare = value_at(origin, "train", "rows")
        # A limit on training rows hides how many there are.
        if (
            value_at(settings, "data", "limit", "train")
            or not isinstance(spare, int)
            or 2 * (wanted - items) <= spare
        ):
            return [
                f"data.holdout.test={wanted}",
                *overrides,
            ], " They come from the training rows, so all train again."
    elif any(cap == items for cap in caps.values()):
        return overrides, ""
    return ["data.test=FILE", *overrides], f" That takes a test file of {wanted:,} rows."


def _more(count: int, noun: str) -> str:
    return f"{count:,} more {noun}{'s' * (count > 1)}"


def _two_digits(count: float) -> int:
    """The count, rounded up to two digits."""
    unit: int = 10 ** max(len(str(math.ceil(count))) - 2, 0)
    return math.ceil(round(count, 6) / unit) * unit
