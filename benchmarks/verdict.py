"""How often the verdict is wrong, how often it decides, and what its intervals cover, in seeded simulations.

python benchmarks/verdict.py [errors] [power] [coverage] [--real FOLDER] [--studies 4000]

An answer is right when the candidate's ability exceeds a sum of normal terms: the item's difficulty, the
candidate's own taste for the item, the run's luck with it, and the run's seed. So true accuracies are known
exactly. Every study is judged by the `Race` that `tuneoff run` and `tuneoff compare` use.

--real takes a folder of text files, each with a line of 0s and 1s for each of ten real seeds of one model.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tuneoff.compare.gaps import Gaps, differences
from tuneoff.compare.intervals import Sample
from tuneoff.compare.race import Decision, Race, Round, Runner, leads_of
from tuneoff.tasks.scoring.corpus import leave_one_out

MARGIN = 0.03
CAP = 10
FIELDS = (2, 10)


class Noise(NamedTuple):
    taste: float
    luck: float
    """Both are shares of the variance. The item's difficulty has what is left."""
    seed: float
    """The standard deviation of a run's true accuracy, where that is 50%."""
    last_seed: float | None = None
    """The same for the last candidate, where it differs."""


NOISES = {
    "none": Noise(taste=0.03, luck=0, seed=0),
    "modest": Noise(taste=0.1, luck=0.2, seed=0.01),
    "8 points": Noise(taste=0.02, luck=0.02, seed=0.08),
    "one unstable": Noise(taste=0.02, luck=0.02, seed=0.005, last_seed=0.08),
}


class Cell(NamedTuple):
    noise: str
    items: int
    accuracy: float = 0.5


GRID = [Cell(*each) for each in itertools.product(NOISES, (50, 200, 1319), (0.5, 0.95))]
TRUTHS = {
    "a lead of 6 points over one": [0, 0.06],
    "6 points over nine": [0] * 9 + [0.06],
    "3 points over one": [0, 0.03],
    "a field": [-0.15] * 4 + [-0.05] * 3 + [-0.01] * 2 + [0],
    "ten equals": [0] * 10,
}
"""Each candidate's accuracy, less the cell's. They are in order of cost, so the best is the dearest."""


def studies_of(cell: Cell, count: int, candidates: int = max(FIELDS)) -> Iterator[np.ndarray]:
    """For each study, standard normal values shaped [candidates, seeds, items] for an ability to exceed."""
    rng = np.random.default_rng([list(NOISES).index(cell.noise), cell.items, round(100 * cell.accuracy)])
    noise = NOISES[cell.noise]
    spreads = np.array([noise.seed] * (candidates - 1) + [noise.last_seed or noise.seed], dtype=np.float32)
    seed = (
        2 * np.pi * spreads[:, None, None] ** 2
    )  # At 50%, accuracy moves by 1/sqrt(2 pi) a unit of ability.
    terms = [
        (1 - noise.taste - noise.luck - seed, (cell.items,)),
        (noise.taste, (candidates, 1, cell.items)),
        (seed, (candidates, CAP, 1)),
        *[(noise.luck, (candidates, CAP, cell.items))] * bool(noise.luck),
    ]
    for _ in range(count):
        yield sum(share**0.5 * rng.standard_normal(size, dtype=np.float32) for share, size in terms)


def answers(hurdles: np.ndarray, accuracy: float) -> np.ndarray:
    return hurdles < float(ndtri(accuracy))


def race_of(leads: Gaps, seeds: Sequence[int], margin: float = MARGIN) -> Race:
    return Race([Runner(str(at), count, cost=at) for at, count in enumerate(seeds)], leads, margin)


def run_race(leads: Gaps, cap: int = CAP, margin: float = MARGIN) -> tuple[Decision, list[int]]:
    """Give seeds to those that the rule names, until it names none. Returns each one's seeds too."""
    seeds = [3] * leads.mean.shape[-1]
    while (decision := race_of(leads, seeds, margin).decide(cap)).needs_seed:
        seeds = [count + (str(at) in decision.needs_seed) for at, count in enumerate(seeds)]
    return decision, seeds


def add_seeds_until_decided(leads: Gaps, cap: int = CAP) -> Round:
    """What a user ends with who gives everyone two seeds, then three, and so on, until there is a verdict."""
    looks = (look for seeds in (2, cap) for look in race_of(leads, [seeds] * leads.mean.shape[-1]).rounds)
    return next(look for look in looks if look.kind != "undecided" or look.seeds == cap)


def is_wrong(outcome: Round, truths: Sequence[float]) -> bool:
    """Whether it names a winner that is not better than all others, or bounds the pick's regret too low."""
    pick = int(outcome.pick)
    shortfall = max(truth for at, truth in enumerate(truths) if at != pick) - truths[pick]
    return shortfall >= 0 if outcome.kind == "winner" else shortfall > outcome.regrets[outcome.pick]


def count_errors(errors: Counter, leads: Gaps, truths: Sequence[float], cap: int = CAP) -> None:
    outcomes = {"race": run_race(leads, cap)[0].rounds[-1], "by hand": add_seeds_until_decided(leads, cap)}
    for way, outcome in outcomes.items():
        errors[way, len(truths), truths[-1]] += is_wrong(outcome, truths)


def error_rates(cell: Cell, studies: int) -> dict[tuple[str, int], float]:
    """By way of adding seeds and number of candidates: the share of wrong claims, under the worse truth.

    The dearest candidate equals the rest, or leads by just over the margin.
    """
    errors: Counter = Counter()
    for *others, last in studies_of(cell, studies):
        samples = [Sample.of(answers(each, cell.accuracy)) for each in (*others, last)]
        samples.append(Sample.of(answers(last, cell.accuracy + 1.01 * MARGIN)))
        leads = leads_of(samples, higher_is_better=True)
        for field, (at, lead) in itertools.product(FIELDS, [(-2, 0.0), (-1, 1.01 * MARGIN)]):
            places = np.array([*range(field - 1), at])
            count_errors(errors, leads[:, places[:, None], places], [0.0] * (field - 1) + [lead])
    return {
        (way, field): max(count for key, count in errors.items() if key[:2] == (way, field)) / studies
        for way in ("race", "by hand")
        for field in FIELDS
    }


def real_error_rates(scores: np.ndarray, items: int, studies: int) -> dict[str, float]:
    """The share of false winners between two disjoint halves of one model's seeds, on random items."""
    rng, errors, cap = np.random.default_rng(items), Counter(), len(scores) // 2
    for _ in range(studies):
        drawn = rng.permutation(scores[:, rng.choice(scores.shape[1], items, replace=False)])
        leads = leads_of([Sample.of(drawn[:cap]), Sample.of(drawn[cap : 2 * cap])], higher_is_better=True)
        count_errors(errors, leads, [0.0, 0.0], cap)
    return {way: count / studies for (way, *_), count in errors.items()}


def read_real(file: Path) -> np.ndarray:
    return np.array([[digit == "1" for digit in line] for line in file.read_text().split()])


def power(cell: Cell, truths: Sequence[float], studies: int) -> dict[str, float]:
    """The mean runs of a race, and how often the best wins, a tie is found, or it stops as futile."""
    totals: Counter = Counter(runs=0, winner=0, tie=0, futile=0)
    for hurdles in studies_of(cell, studies, len(truths)):
        scores = (answers(each, cell.accuracy + truth) for each, truth in zip(hurdles, truths, strict=True))
        decision, seeds = run_race(leads_of(list(map(Sample.of, scores)), higher_is_better=True))
        totals.update(runs=sum(seeds), futile=decision.futile)
        totals[decision.kind] += not is_wrong(decision.rounds[-1], truths)
    return {key: totals[key] / studies for key in ("runs", "winner", "tie", "futile")}


def coverage(samples: Iterator[tuple[Sample, Sample]], truths: tuple[float, float]) -> tuple[float, float]:
    """How often the first one's own interval holds its true score, and how often their gap's holds theirs."""
    covered = []
    for pair in samples:
        own, gap = pair[0].interval, differences(pair)[0, 1]
        covered.append([own.low <= truths[0] <= own.high, gap.low <= truths[0] - truths[1] <= gap.high])
    own, gap = np.mean(covered, axis=0)
    return own, gap


def macro_f1_coverage(items: int, studies: int, classes: int = 20) -> tuple[float, float]:
    """Two classifiers without seed noise. Classes follow Zipf's law, and the first is poor on rare ones."""
    rng, shares = np.random.default_rng(items), 1 / np.arange(1, classes + 1)
    shares /= shares.sum()
    recalls = np.linspace(0.9, 0.4, classes), np.linspace(0.75, 0.6, classes)

    def true_f1(recall: np.ndarray) -> float:
        """When a classifier does not know the label, it guesses by the classes' shares."""
        guessed = shares @ (1 - recall) * shares
        hits = shares * (recall + (1 - recall) * shares)
        return float(np.mean(2 * hits / (shares + shares * recall + guessed)))

    def sample(labels: np.ndarray, difficulty: np.ndarray, recall: np.ndarray) -> Sample:
        given = np.where(difficulty < recall[labels], labels, rng.choice(classes, items, p=shares))
        statistics = np.stack([labels, given], axis=1)[:, :, None].tolist()
        whole, left_out = leave_one_out("macro-f1", statistics, np.arange(items))
        return Sample.of_corpus(np.array([whole]), left_out[None], items)

    tests = ((rng.choice(classes, items, p=shares), rng.random(items)) for _ in range(studies))
    pairs = ((sample(*test, recalls[0]), sample(*test, recalls[1])) for test in tests)
    return coverage(pairs, (true_f1(recalls[0]), true_f1(recalls[1])))


def group_coverage(count: int, studies: int, *, told: bool = True) -> tuple[float, float]:
    """Two candidates without seed noise, on groups of log-normal size that hold half of the variance."""
    rng, truths = np.random.default_rng(count), (0.7, 0.6)

    def pair() -> tuple[Sample, Sample]:
        groups = np.repeat(np.arange(count), np.ceil(rng.lognormal(2, 0.8, count)).astype(int))
        shared = rng.standard_normal(count)[groups] + rng.standard_normal(len(groups))
        own = rng.standard_normal((2, count))[:, groups] + rng.standard_normal((2, len(groups)))
        first, second = (
            Sample.of(answers((shared + each) / 2, truth), groups if told else None)
            for each, truth in zip(own, truths, strict=True)
        )
        return first, second

    return coverage((pair() for _ in range(studies)), truths)


def print_errors(studies: int) -> None:
    print("Wrong claims: seed noise, items, accuracy; the race with 2 and 10 candidates; seeds added by hand")
    for cell in GRID:
        rates = "".join(f"{rate:8.2%}" for rate in error_rates(cell, studies).values())
        print(f"{cell.noise:<13}{cell.items:>5}{cell.accuracy:>6}{rates}", flush=True)


def print_real_errors(folder: Path, studies: int) -> None:
    print("False winners on real seeds: test set, items; the race; seeds added by hand")
    for file, items in itertools.product(sorted(folder.glob("*.txt")), (50, 200, 1319)):
        rates = "".join(f"{rate:8.2%}" for rate in real_error_rates(read_real(file), items, studies).values())
        print(f"{file.stem:<18}{items:>6}{rates}", flush=True)


def print_power(studies: int) -> None:
    print("Modest seed noise: truth, items; mean runs, right winners, right ties, futile")
    for name, items in [*itertools.product(TRUTHS, [1319]), ("ten equals", 50), ("3 points over one", 50)]:
        runs, *shares = power(Cell("modest", items), TRUTHS[name], studies).values()
        print(f"{name:<28}{items:>5}{runs:7.1f}{''.join(f'{share:8.1%}' for share in shares)}", flush=True)


def print_coverage(studies: int) -> None:
    print("Coverage of a candidate's own interval, and of a gap's")
    for items in (100, 300, 1000):
        print("macro-F1 on {:,} items: {:.1%}, {:.1%}".format(items, *macro_f1_coverage(items, studies)))
    for count, told in itertools.product((10, 30, 100), (True, False)):
        how = "" if told else ", taken as independent rows"
        print("{} groups{}: {:.1%}, {:.1%}".format(count, how, *group_coverage(count, studies, told=told)))


def main() -> None:
    parts = {"errors": print_errors, "power": print_power, "coverage": print_coverage}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--studies", type=int, default=4000, help="simulated studies for each figure")
    parser.add_argument("--real", type=Path, help="a folder of real seeds' answers")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part called {min(unknown)}")
    for part in arguments.parts or parts:
        parts[part](arguments.studies)
    if arguments.real:
        print_real_errors(arguments.real, arguments.studies)


if __name__ == "__main__":
    main()
