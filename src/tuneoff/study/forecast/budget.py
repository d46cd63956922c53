"""Fit a study to the time that there is, by the same cuts for every candidate."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from tuneoff.errors import InputError
from tuneoff.report import format_duration
from tuneoff.spec import FIRST_SEEDS, Candidate, Options, Race, Study
from tuneoff.study.forecast.forecaster import Cuts, Forecaster
from tuneoff.study.plan import CandidatePlan, Plan, TrainedPlan

# A forecast can be short, and a search may widen.
_PLANNED_SHARE = 0.85
_FEWEST_TEST_ROWS = 200
_FEWEST_STEPS = 10
_UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d+)?|\.\d+)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def parse_duration(given: str | float) -> float:
    """Seconds, from a number of them or from text such as `2h` or `1h 30m`."""
    if not isinstance(given, str):
        seconds = float(given)
    elif re.fullmatch(f"(?:{_PART}){{1,4}}", text := given.strip().lower()):
        seconds = sum(float(count) * _UNIT_SECONDS[unit[0]] for count, unit in re.findall(_PART, text))
    else:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"--budget: {given!r} is not a length of time. Write it as 2h, 45m or 1h30m.")
    return seconds


def fit(plan: Plan, forecaster: Forecaster, budget: float, spent: float) -> tuple[Study, str | None]:
    """Cut the study to the budget, of which `spent` is gone. Returns it, and a sentence on any cuts.

    A race must fit even if it drops nobody, so its cap is the first thing to go down.
    """
    whole = forecaster.whole
    for cuts in _ever_deeper(whole, min(candidate.training.steps for candidate in plan.trained)):
        needed = spent + forecaster.forecast(cuts).most_seconds / _PLANNED_SHARE
        if needed <= budget:
            break
    else:
        raise InputError(
            f"--budget: this study cannot fit in {format_duration(budget)}. Cut as far as it goes "
            f"({_describe(cuts, plan, whole) or 'it has nothing to give up'}), it needs about "
            f"{format_duration(needed)}. Allow more time, or name fewer candidates or a smaller model."
        )
    if not (given_up := _describe(cuts, plan, whole)):
        return plan.study, None
    return _cut(plan, cuts, whole), (
        f"To fit in {format_duration(budget)}, where the whole study needs {forecaster.forecast().duration}, "
        f"every candidate had {given_up}."
    )


def _ever_deeper(cuts: Cuts, shortest: int) -> Iterator[Cuts]:
    """Ever deeper cuts, the least harmful first. Tuned learning rates go last, and two seeds always stay."""
    fewest_rows = min(_FEWEST_TEST_ROWS, cuts.test_rows)

    def down_to(seeds: int, rows: int, share: float) -> Iterator[Cuts]:
        nonlocal cuts
        while cuts.seeds > seeds:
            yield (cuts := replace(cuts, seeds=cuts.seeds - 1))
        while cuts.test_rows > rows:
            yield (cuts := replace(cuts, test_rows=max(cuts.test_rows * 9 // 10, rows)))
        while cuts.step_share > share and shortest * (cuts.step_share - 0.05) >= _FEWEST_STEPS:
            yield (cuts := replace(cuts, step_share=round(cuts.step_share - 0.05, 2)))

    yield cuts
    yield from down_to(seeds=3, rows=max(cuts.test_rows // 2, fewest_rows), share=0.5)
    yield from down_to(seeds=2, rows=fewest_rows, share=0.25)
    yield (cuts := replace(cuts, search=False))
    yield from down_to(seeds=2, rows=min(fewest_rows, _FEWEST_TEST_ROWS // 4), share=0.05)


def _describe(cuts: Cuts, plan: Plan, whole: Cuts) -> str:
    planned = {candidate.training.steps for candidate in plan.trained}
    steps = (
        f"{cuts.steps(min(planned)):,} of {min(planned):,} steps"
        if len(planned) == 1
        else f"{cuts.step_share:.0%} of its steps"
    )
    searched = any(candidate.search for candidate in plan.trained)
    at_most = "at most " if cuts.seeds > plan.study.certain_seeds else ""
    parts = {
        f"{at_most}{cuts.seeds} of {whole.seeds} seeds": cuts.seeds < whole.seeds,
        f"{cuts.test_rows:,} of {whole.test_rows:,} test rows": cuts.test_rows < whole.test_rows,
        steps: cuts.step_share < 1,
        "an untuned learning rate in place of a search": searched and not cuts.search,
    }
    return ", ".join(part for part, was_cut in parts.items() if was_cut)


def _cut(plan: Plan, cuts: Cuts, whole: Cuts) -> Study:
    study, data = plan.study, plan.study.data
    if cuts.test_rows < whole.test_rows:
        data = data.model_copy(update={"limit": data.limit.model_copy(update={"test": cuts.test_rows})})
    candidates = tuple(map(_cut_candidate, study.candidates, plan.candidates, [cuts] * len(plan.candidates)))
    still_races = isinstance(study.seeds, Race) and cuts.seeds >= FIRST_SEEDS
    seeds = Race(max=cuts.seeds) if still_races else study.possible_seeds[: cuts.seeds]
    return study.model_copy(update={"seeds": seeds, "data": data, "candidates": candidates})


def _cut_candidate(candidate: Candidate, planned: CandidatePlan, cuts: Cuts) -> Candidate:
    if not isinstance(planned, TrainedPlan):
        return candidate
    spec = planned.training
    train: Options = {} if cuts.search else {"lr": spec.lr}
    if cuts.step_share < 1:
        train |= cuts.schedule(spec)
    return candidate.model_copy(update={"train": candidate.train | train})
