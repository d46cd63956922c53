"""How often the verdict is wrong, and how often it finds a true lead, in seeded simulations.

python benchmarks/verdict.py [--studies 2000] [--noise NAME ...] [--accuracy 0.5]

An answer is right when the candidate's ability exceeds a sum of normal terms: the item's difficulty, the
candidate's own taste for the item, the run's luck with it, and the run's seed. So true accuracies are known
exactly. Every simulated study is judged by the rule that `tuneoff compare` uses.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tuneoff.compare.decision import Rule
from tuneoff.compare.gaps import gaps
from tuneoff.compare.intervals import Sample

MARGIN = 0.03
JUST_OVER = 1.01
TRUE_LEAD = 0.06
FIELDS = (2, 10)
# The first candidate is the one that leads. It is also the dearest, so that a false tie picks a worse one.
COSTS = [-float(place) for place in range(max(FIELDS))]


class Noise(NamedTuple):
    taste: float
    luck: float
    """Both are shares of the variance. The item's difficulty has what is left."""
    seed: float
    """The standard deviation of a run's true accuracy, where that is 50%."""


NOISES = {
    "none": Noise(taste=0.03, luck=0, seed=0),
    "luck": Noise(taste=0.1, luck=0.2, seed=0),
    "modest": Noise(taste=0.1, luck=0.2, seed=0.01),
    "dominant": Noise(taste=0.02, luck=0.02, seed=0.08),
}


class Cell(NamedTuple):
    noise: str
    seeds: int
    items: int
    accuracy: float = 0.5
    """The true accuracy of every candidate but the one that leads."""


GRID = [Cell(*each) for each in itertools.product(NOISES, (2, 3, 5), (50, 200, 1319))]


def hurdles(cell: Cell, candidates: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal values shaped [candidates, seeds, items], which an ability has to exceed."""
    noise = NOISES[cell.noise]
    seed = 2 * np.pi * noise.seed**2  # At 50%, accuracy moves by 1 / sqrt(2 pi) for each unit of ability.
    shape = (candidates, cell.seeds, cell.items)
    terms = (
        (1 - noise.taste - noise.luck - seed, (cell.items,)),
        (noise.taste, (candidates, 1, cell.items)),
        (seed, (candidates, cell.seeds, 1)),
        (noise.luck, shape),
    )
    total = sum(share**0.5 * rng.standard_normal(size, dtype=np.float32) for share, size in terms if share)
    return np.broadcast_to(total, shape)


def answers(hurdle: np.ndarray, accuracy: float) -> np.ndarray:
    return hurdle < ndtri(accuracy)


def sample(hurdle: np.ndarray, accuracy: float) -> Sample:
    return Sample.of(answers(hurdle, accuracy))


def studies_of(cell: Cell, count: int, candidates: int = max(FIELDS)) -> Iterator[np.ndarray]:
    rng = np.random.default_rng([list(NOISES).index(cell.noise), cell.seeds, cell.items])
    return (hurdles(cell, candidates, rng) for _ in range(count))


def hardest_margin(cell: Cell) -> float:
    """The typical width of an interval. A rival this far behind most easily passes for tied."""
    tables = (gaps(*([sample(each, cell.accuracy)] for each in pair)) for pair in studies_of(cell, 50, 2))
    return min(float(np.median([table.high - table.low for table in tables])), 0.9 * (1 - cell.accuracy))


def error_rates(cell: Cell, studies: int) -> dict[tuple[str, int], float]:
    """By kind of error and number of candidates: the worst rate of the three truths that are tried."""
    margin = hardest_margin(cell)
    truths = [(0.0, MARGIN), (JUST_OVER * MARGIN, MARGIN), (JUST_OVER * margin, margin)]
    errors: Counter[tuple[str, int, float]] = Counter()
    for first, *others in studies_of(cell, studies):
        rivals = [sample(other, cell.accuracy) for other in others]
        for lead, margin in truths:
            samples = [sample(first, cell.accuracy + lead), *rivals]
            for field in FIELDS:
                decision = Rule(margin).decide(samples[:field], COSTS)
                false_winner = decision.kind == "winner" and not (lead and decision.pick == 0)
                errors["winner", field, lead] += false_winner
                errors["tie", field, lead] += decision.kind == "tie" and lead > margin
    return {
        (kind, field): max(errors[kind, field, lead] for lead, _ in truths) / studies
        for kind in ("winner", "tie")
        for field in FIELDS
    }


def right_verdicts(cell: Cell, studies: int, lead: float) -> dict[int, float]:
    """By number of candidates, how often a true lead wins, or how often equals tie."""
    right: Counter[int] = Counter()
    for first, *others in studies_of(cell, studies):
        samples = [sample(first, cell.accuracy + lead), *(sample(other, cell.accuracy) for other in others)]
        for field in FIELDS:
            decision = Rule(MARGIN).decide(samples[:field], COSTS)
            right[field] += (
                (decision.kind, decision.pick) == ("winner", 0) if lead else decision.kind == "tie"
            )
    return {field: right[field] / studies for field in FIELDS}


def settled_as_advised(cell: Cell, studies: int, lead: float) -> tuple[int, float]:
    """How many undecided studies were told a number of seeds, and the share that these then settled."""
    rule, outcomes = Rule(MARGIN), []
    for first, second in studies_of(cell._replace(seeds=cell.seeds + 50), studies, 2):

        def run(seeds: int, first: np.ndarray = first, second: np.ndarray = second) -> list[Sample]:
            return [sample(first[:seeds], cell.accuracy + lead), sample(second[:seeds], cell.accuracy)]

        if rule.decide(run(cell.seeds), COSTS).kind == "undecided":
            outlook = rule.outlook(run(cell.seeds))
            if outlook.more_seeds and not outlook.needs_both:
                outcomes.append(rule.decide(run(cell.seeds + outlook.more_seeds), COSTS).kind != "undecided")
    return len(outcomes), float(np.mean(outcomes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=2000, help="simulated studies for each figure")
    parser.add_argument("--noise", nargs="+", choices=NOISES, default=NOISES, help="only these kinds")
    parser.add_argument("--accuracy", type=float, default=0.5, help="the rivals' true accuracy, up to 0.9")
    arguments = parser.parse_args()

    print("seed noise  seeds  items   false winner of 2, of 10   false tie of 2, of 10")
    for cell in (
        cell._replace(accuracy=arguments.accuracy) for cell in GRID if cell.noise in arguments.noise
    ):
        rates = "".join(f"{rate:12.2%}" for rate in error_rates(cell, arguments.studies).values())
        print(f"{cell.noise:<11} {cell.seeds:>5} {cell.items:>6} {rates}", flush=True)
    if "modest" in arguments.noise:
        print_power(Cell("modest", 3, 1319, arguments.accuracy), arguments.studies)


def print_power(cell: Cell, studies: int) -> None:
    print("\nModest seed noise and 1,319 items, among 2 and among 10 candidates")
    for seeds, lead in ((2, TRUE_LEAD), (3, TRUE_LEAD), (5, TRUE_LEAD), (5, 0.0)):
        rates = right_verdicts(cell._replace(seeds=seeds), studies, lead)
        what = f"a lead of {lead} wins" if lead else "equals tie"
        print(f"  {seeds} seeds, {what}: {rates[2]:.1%}, {rates[10]:.1%}")
    advised, settled = settled_as_advised(cell, studies // 4, MARGIN)
    print(f"  {cell.seeds} seeds, a lead of {MARGIN}: the advice settled {settled:.0%} of {advised} studies")


if __name__ == "__main__":
    main()
