"""Why one candidate beat another: exact counts for every pair, and a bounded sample of the items.

One candidate gains an item from another where its mean score over seeds is the better one.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from tuneoff.compare import Comparison, Interval
from tuneoff.report.answers import OUTCOMES, Answers, are_graded
from tuneoff.report.prompts import read_prompts
from tuneoff.report.table import metric_name
from tuneoff.report.text import clipped
from tuneoff.tasks.scoring.corpus import CORPUS_METRICS

_MOST_CHARACTERS = 480
_EXAMPLES_EACH_WAY = 12
_MOST_ITEMS = 240
_MOST_BYTES_A_CANDIDATE = 40_000
_LEAST_ROOM_BYTES = 600_000
# Means of equal scores can differ in their last bit, as the order of the sum changes.
_NOISE = 1e-9
_WITHHELD = "(a training target, not shown)"


@dataclass(frozen=True)
class Reply:
    output: str | None
    outcome: str


@dataclass(frozen=True)
class Attempt:
    """One candidate on one item."""

    mean: float
    best: Reply
    worst: Reply


@dataclass(frozen=True)
class Item:
    id: str
    prompt: str | None
    reference: str
    attempts: tuple[Attempt, ...]
    gains: tuple[int, ...]
    """Its rank among the candidates' distinct means, so that the higher gains the item from the lower."""


@dataclass(frozen=True)
class Pairwise:
    """Every pair of candidates, item by item, in the order of `names`, which starts with the pick."""

    names: tuple[str, ...]
    seeds: tuple[int, ...]
    seeded: tuple[bool, ...]
    """Whether another seed would give other answers."""
    notes: str
    """What a reader must know about the differences and the prompts."""
    item_count: int
    right_or_wrong: bool
    gained: list[list[list[int]]]
    """At [a][b], the items that a gains from b, counted by the outcome of b's worst answer."""
    differences: dict[tuple[int, int], Interval]
    """At (a, b) with a before b, the score of a less that of b."""
    items: tuple[Item, ...]


def compare_pairwise(everyone: Sequence[Answers], comparison: Comparison) -> Pairwise | None:
    """Compare each pair of the candidates that were tested on the same items as the pick."""
    higher_is_better = comparison.higher_is_better
    paired = [each for each in everyone if each.summary.runs in comparison.samples]
    ordered = sorted(paired, key=lambda each: each.name != comparison.verdict.pick)
    rivals = [each for each in ordered if each.ids == ordered[0].ids]
    if len(rivals) < 2:
        return None
    graded = are_graded(rivals, higher_is_better=higher_is_better)
    sign = 1 if higher_is_better else -1
    outcomes = [each.outcomes(graded=graded) for each in rivals]
    best = [(sign * each.scores).argmax(axis=0) for each in rivals]
    worst = [(sign * each.scores).argmin(axis=0) for each in rivals]
    worst_outcomes = [
        outcome[seeds, np.arange(len(seeds))] for outcome, seeds in zip(outcomes, worst, strict=True)
    ]
    means = np.stack([each.scores.mean(axis=0) for each in rivals])
    goodness = np.round(sign * means / _NOISE)

    references = set(rivals[0].references)

    def attempt(who: int, item: int) -> Attempt:
        replies = (
            Reply(_shown(rivals[who], seed, item, references), OUTCOMES[outcomes[who][seed, item]])
            for seed in (best[who][item], worst[who][item])
        )
        return Attempt(float(means[who, item]), *replies)

    def reference(item: int) -> str:
        return clipped(rivals[0].references[item], _MOST_CHARACTERS)

    def size_bytes(item: int) -> int:
        return _size_bytes([attempt(who, item) for who in range(len(rivals))], reference(item))

    sample = _sample(goodness, size_bytes)
    asked, prompts = _prompts(rivals, {rivals[0].ids[item] for item in sample})
    differences = comparison.differences([each.summary for each in rivals])
    return Pairwise(
        names=tuple(each.name for each in rivals),
        seeds=tuple(len(each.seeds) for each in rivals),
        seeded=tuple(comparison.samples[each.summary.runs].seeded for each in rivals),
        notes=" ".join(_notes(comparison, rivals[0], asked)),
        item_count=len(rivals[0].ids),
        right_or_wrong=graded and all(np.isin(each.scores, (0, 1)).all() for each in rivals),
        gained=[
            [
                np.bincount(outcome[ours > theirs], minlength=len(OUTCOMES)).tolist()
                for theirs, outcome in zip(goodness, worst_outcomes, strict=True)
            ]
            for ours in goodness
        ],
        differences={pair: differences[pair] for pair in combinations(range(len(rivals)), 2)},
        items=tuple(
            Item(
                id=clipped(rivals[0].ids[item], 80),
                prompt=clipped(prompts.get(rivals[0].ids[item], ""), _MOST_CHARACTERS) or None,
                reference=reference(item),
                attempts=tuple(attempt(who, item) for who in range(len(rivals))),
                gains=tuple(np.unique(goodness[:, item], return_inverse=True)[1].tolist()),
            )
            for item in sample
        ),
    )


def _shown(answers: Answers, seed: int, item: int, references: Set[str]) -> str | None:
    """An output as the report quotes it. The classical baselines answer with training rows' targets."""
    output = answers.outputs[seed][item]
    if output and answers.summary.kind in ("majority", "tfidf"):
        return (
            _WITHHELD
            if references.isdisjoint({output, output.strip()})
            else clipped(output, _MOST_CHARACTERS)
        )
    return output and clipped(output, _MOST_CHARACTERS)


def _prompts(rivals: Sequence[Answers], ids: Set[str]) -> tuple[str | None, dict[str, str]]:
    """Whose prompts can be shown, and those of these items. A few-shot prompt holds training rows."""
    for each in rivals:
        is_plain = each.summary.kind in ("trained", "untrained", "adapter")
        if is_plain and (prompts := read_prompts(each.folder, ids)):
            return each.name, prompts
    return None, {}


def _notes(comparison: Comparison, first: Answers, asked: str | None) -> Iterator[str]:
    if comparison.metric in CORPUS_METRICS:
        yield (
            f"A difference is in {metric_name(comparison.metric)} over all items, which is no mean of "
            "their own scores, so it need not follow the counts."
        )
    if (sample := comparison.samples[first.summary.runs]).draw_count < sample.items:
        yield f"An interval counts each of the {sample.draw_count:,} groups of related items as one draw."
    if asked:
        yield f"Prompts are as {asked} saw them."


def _sample(goodness: NDArray[np.float64], size_bytes: Callable[[int], int]) -> list[int]:
    """Items that give every pair a first example each way, then a second, while they fit.

    They are drawn at random, since a test set may be sorted by label. Pairs with the pick go first.
    """
    order = np.random.default_rng(0).permutation(goodness.shape[1])
    goodness = goodness[:, order]
    count = len(goodness)
    pairs = [pair for a, b in combinations(range(count), 2) for pair in ((a, b), (b, a))]
    shown = np.zeros((count, count), dtype=int)
    free = np.ones(len(order), dtype=bool)
    exhausted: set[tuple[int, int]] = set()
    sample: list[int] = []
    room_bytes = max(count * _MOST_BYTES_A_CANDIDATE, _LEAST_ROOM_BYTES)
    for wanted in range(1, _EXAMPLES_EACH_WAY + 1):
        for a, b in pairs:
            if shown[a, b] >= wanted or (a, b) in exhausted:
                continue
            examples = free & (goodness[a] > goodness[b])
            if not examples[place := int(examples.argmax())]:
                exhausted.add((a, b))
                continue
            free[place] = False
            shown += goodness[:, place, None] > goodness[None, :, place]
            sample.append(int(order[place]))
            room_bytes -= size_bytes(sample[-1])
            if room_bytes <= 0 or len(sample) == _MOST_ITEMS:
                return sample
    return sample


def _size_bytes(attempts: Sequence[Attempt], reference: str) -> int:
    """Estimate an item's size on the page, with the longest prompt. Equal texts count once."""
    texts = {reply.output or "" for each in attempts for reply in (each.best, each.worst)} | {reference}
    return sum(len(text.encode(errors="replace")) for text in texts) + 24 * len(attempts) + _MOST_CHARACTERS
