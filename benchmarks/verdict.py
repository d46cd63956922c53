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
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tuneoff.compare.gaps import differences
from tuneoff.compare.intervals import Sample
from tuneoff.compare.race import Race
from tuneoff.tasks.scoring.corpus import leave_one_out

MARGIN = 0.03
CAP = 10
FIELDS = (2, 10)
BATCH = 100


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


def in_batches(studies: Iterable[list[Sample]]) -> Iterator[Race]:
    """Races that each hold many studies, with all the seeds that those could come to run."""
    races = (Race.of(samples, MARGIN) for samples in studies)
    while batch := list(itertools.islice(races, BATCH)):
        leads = batch[0].leads.map(lambda *tables: np.stack(tables), *(each.leads for each in batch[1:]))
        yield replace(batch[0], leads=leads, seeds=np.stack([each.seeds for each in batch]))


def among(race: Race, places: Sequence[int]) -> Race:
    """The race of some of its candidates."""
    leads = race.leads.map(lambda table: np.ascontiguousarray(table[..., places, :][..., places]))
    costs, flags = np.arange(len(places)), np.ones(len(places), dtype=bool)
    return Race(leads, race.margin, race.seeds[:, places], costs, flags, flags)


def run_race(race: Race) -> Race:
    """Start with three seeds, and give another to those that the rule names, until it names none."""
    cap, race = int(race.seeds.max()), replace(race, seeds=np.full_like(race.seeds, 3))
    while (waiting := race.needs_seed(cap)).any():
        race = replace(race, seeds=race.seeds + waiting)
    return race


def is_wrong(race: Race, truths: Sequence[float]) -> np.ndarray:
    """For each study and round: whether its winner is not better than all others, or its regret too low."""
    shortfalls = np.array([np.delete(truths, at).max() - truth for at, truth in enumerate(truths)])[
        race.picks
    ]
    regrets = np.take_along_axis(race.regrets, race.picks[..., None], axis=-1)[..., 0]
    return np.where(race.alive.sum(axis=-1) == 1, shortfalls >= 0, shortfalls > regrets)


def count_errors(race: Race, truths: Sequence[float]) -> dict[str, int]:
    """The wrong claims of the race, and of a user who runs 2 seeds, then 3, and so on until it is decided."""
    looks = replace(race, seeds=np.full_like(race.seeds, 2)), race
    stops = np.hstack([each.is_decided for each in looks])
    stops[:, -1] = True
    by_hand = np.hstack([is_wrong(each, truths) for each in looks])[
        np.arange(len(stops)), stops.argmax(axis=1)
    ]
    return {"race": is_wrong(run_race(race), truths)[:, -1].sum(), "by hand": by_hand.sum()}


def error_rates(cell: Cell, studies: int) -> dict[tuple[str, int], float]:
    """By way of adding seeds and number of candidates: the share of wrong claims, under the worst truth.

    The dearest candidate equals the rest, leads by just over the margin, or by about an interval's half.
    """
    leads = [0.0, 1.01 * MARGIN, min(1.5 / cell.items**0.5, 0.9 * (1 - cell.accuracy))]
    samples = (
        [Sample.of(answers(each, cell.accuracy)) for each in others]
        + [Sample.of(answers(last, cell.accuracy + lead)) for lead in leads]
        for *others, last in studies_of(cell, studies)
    )
    errors = {(field, at): Counter() for field in FIELDS for at in range(-len(leads), 0)}
    for race in in_batches(samples):
        for (field, at), counts in errors.items():
            counts.update(count_errors(among(race, [*range(field - 1), at]), [0] * (field - 1) + [leads[at]]))
    return {
        (way, field): max(counts[way] for key, counts in errors.items() if key[0] == field) / studies
        for way in ("race", "by hand")
        for field in FIELDS
    }


def real_error_rates(scores: np.ndarray, items: int, studies: int) -> dict[str, float]:
    """The share of false winners between two disjoint halves of one model's seeds, on random items."""
    rng, errors = np.random.default_rng(items), Counter()
    drawn = (
        rng.permutation(scores[:, rng.choice(scores.shape[1], items, replace=False)]) for _ in range(studies)
    )
    for race in in_batches(list(map(Sample.of, np.split(each, 2))) for each in drawn):
        errors.update(count_errors(race, [0, 0]))
    return {way: count / studies for way, count in errors.items()}


def read_real(file: Path) -> np.ndarray:
    return np.array([[digit == "1" for digit in line] for line in file.read_text().split()])


def power(cell: Cell, truths: Sequence[float], studies: int) -> dict[str, float]:
    """The mean runs of a race, and how often the best wins, a tie is found, or it stops as futile."""
    samples = (
        [Sample.of(answers(each, cell.accuracy + truth)) for each, truth in zip(hurdles, truths, strict=True)]
        for hurdles in studies_of(cell, studies, len(truths))
    )
    totals = Counter()
    for race in map(run_race, in_batches(samples)):
        right, alone = (race.is_decided & ~is_wrong(race, truths))[:, -1], race.alive[:, -1].sum(axis=-1) == 1
        counts = {
            "runs": race.seeds,
            "winner": right & alone,
            "tie": right & ~alone,
            "futile": race.is_futile(CAP),
        }
        totals.update({key: each.sum() for key, each in counts.items()})
    return {key: total / studies for key, total in totals.items()}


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
    for items, classes in ((100, 20), (300, 20), (1000, 20), (500, 77)):
        own, gap = macro_f1_coverage(items, studies, classes)
        print(f"macro-F1 of {classes} classes on {items:,} items: {own:.1%}, {gap:.1%}")
    for count, told in itertools.product((10, 30, 100), (True, False)):
        how = "" if told else ", taken as independent rows"
        own, gap = group_coverage(count, studies, told=told)
        print(f"{count} groups{how}: {own:.1%}, {gap:.1%}")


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
