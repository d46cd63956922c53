"""The differences between candidates and their intervals, a whole table of them at once.

A gap's half-width is h² = z²·(items + residual/2) + t²·(seeds + residual/2). The residual is the noise that
neither a seed nor an item explains. Both of those variances hold it, so each gives up half.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tuneoff.compare.intervals import PSEUDO_ITEMS, TAIL, Floats, Interval, Ints, Sample, numbered, student
from tuneoff.errors import InputError

_SEED_TAIL = 0.02
"""Divided by the degrees of freedom, so that all looks at a growing number of seeds err about as one does."""


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each row's candidate minus each column's. Earlier axes run over seeds or rounds."""

    mean: Floats
    item_variance: Floats
    imagined_variance: Floats
    """The part of `item_variance` that comes from pseudo-items."""
    seed_variance: Floats
    residual_variance: Floats
    seeds: Ints
    """How many seeds each pair has in common."""
    freedom: int
    """The items' degrees of freedom."""

    def __getitem__(self, index: Any) -> "Gaps":
        return self.map(lambda table: table[index])

    def map(self, change: Callable[..., Any], *others: "Gaps") -> "Gaps":
        """Apply a function to each of its arrays, with the same array of any others."""
        tables = {
            name: change(table, *(getattr(other, name) for other in others))
            for name, table in vars(self).items()
            if name != "freedom"
        }
        return replace(self, **tables)

    def __neg__(self) -> "Gaps":
        return replace(self, mean=-self.mean)

    def squared_half_widths(self, claims: tuple[int, ...] = (1,)) -> tuple[Floats, Floats]:
        """The items' and the seeds' parts of h². Each column shares its error among so many `claims`."""
        shared = self.residual_variance / 2
        z, t = _z_squared(self.freedom, claims), _t_squared(int(self.seeds.max()), claims)
        by_seeds = t[self.seeds, np.arange(len(claims))] * (self.seed_variance + shared)
        return z * (self.item_variance + shared), by_seeds

    def half_width(self, claims: tuple[int, ...] = (1,)) -> Floats:
        half_width: Floats = np.sqrt(np.add(*self.squared_half_widths(claims)))
        return half_width

    def projected(self, seeds: Ints, item_factor: float = 1.0) -> "Gaps":
        """The table with so many seeds, and so many times the items, if means and spreads stayed as seen."""
        imagined = self.imagined_variance / item_factor**2
        return Gaps(
            self.mean,
            (self.item_variance - self.imagined_variance) / item_factor + imagined,
            imagined,
            self.seed_variance * self.seeds / seeds,
            self.residual_variance * self.seeds / seeds / item_factor,
            seeds,
            round(self.freedom * item_factor),
        )

    def after(self, seeds: Ints) -> "Gaps":
        """From the tables of `gaps_by_seed`, each pair's entry after so many seeds: [rounds, row, column]."""
        places = np.take_along_axis(np.arange(self.mean.size).reshape(self.mean.shape), seeds - 1, axis=-3)
        return self.map(lambda table: table.take(places))


def paired_difference(a: ArrayLike, b: ArrayLike, groups: ArrayLike | None = None) -> Interval:
    """The mean of `a - b`, for scores shaped [seeds, items] on the same items in the same order.

    Seeds are paired row by row, as far as both sides have them. A side with one row, such as the untrained
    model, adds no seed noise. Items that share a label in `groups` count as one draw.
    """
    return differences([Sample.of(scores, numbered(groups)) for scores in (a, b)])[0, 1]


def differences(samples: Sequence[Sample]) -> dict[tuple[int, int], Interval]:
    """For each two places, the first's score minus the second's. A lone seed's noise is left out."""
    samples = [replace(each, seeded=len(each.by_seed) > 1) for each in samples]
    most = max(len(each.by_seed) for each in samples)
    seeds = [len(each.by_seed) if each.seeded else most for each in samples]
    table = gaps_by_seed(samples).after(np.minimum.outer(seeds, seeds)[None])[0]
    bounded, half = [each.bounded for each in samples], table.half_width()
    widest = np.where(np.logical_and.outer(bounded, bounded), 1, math.inf)
    ends = np.stack([table.mean, table.mean - half, table.mean + half], axis=-1)
    rows = np.clip(ends, -widest[..., None], widest[..., None]).tolist()
    return {(row, column): Interval(*rows[row][column]) for row, column in permutations(range(len(rows)), 2)}


def gaps_by_seed(samples: Sequence[Sample]) -> Gaps:
    """The table after one seed, after two, and so on. An entry holds only as far as both sides have seeds."""
    if len(counts := {(each.items, each.draw_count) for each in samples}) > 1:
        (one, _), *_, (other, _) = sorted(counts)
        raise InputError(f"Paired scores need the same items, but have {one:,} and {other:,}.")
    depth, count = max(len(each.by_seed) for each in samples), samples[0].draw_count
    scores, centred = np.zeros((depth, len(samples))), np.zeros((depth, len(samples), count))
    for at, sample in enumerate(samples):
        rows = slice(len(sample.by_seed) if sample.seeded else depth)
        scores[rows, at] = sample.by_seed
        if sample.draws is not None:
            centred[rows, at] = sample.draws - sample.by_seed[:, None]

    seeds = np.arange(1, depth + 1)[:, None, None]
    by_seed = scores[:, :, None] - scores[:, None, :]
    moves = by_seed - by_seed[0]
    mean_move = moves.cumsum(axis=0) / seeds
    mean = by_seed[0] + mean_move
    over_seeds = ((moves**2).cumsum(axis=0) / seeds - mean_move**2) / np.maximum(seeds - 1, 1)

    all_squares = _squared_distances(centred).cumsum(axis=0)
    for seed in range(1, depth):  # Several times faster than `cumsum` along a first axis.
        centred[seed] += centred[seed - 1]
    squares = _squared_distances(centred) / seeds**2
    residual = np.maximum(all_squares / seeds - squares, 0) / np.maximum((seeds - 1) * (count - 1) * count, 1)
    if totals_only := [at for at, each in enumerate(samples) if each.draws is None]:
        # Such answers cannot be paired, so each side adds the spread of right and wrong ones.
        shares, own = (scores.cumsum(axis=0) / seeds[:, 0])[:, totals_only], np.zeros_like(scores)
        own[:, totals_only] = count * shares * (1 - shares)
        squares += own[:, :, None] + own[:, None, :]

    seen, imagined, freedom = _over_items(samples, squares, mean)
    over_items = np.maximum(seen + imagined - residual, 0)
    return Gaps(
        mean=mean,
        item_variance=over_items,
        imagined_variance=np.minimum(imagined, over_items),
        seed_variance=np.maximum(over_seeds - residual, 0),
        residual_variance=residual,
        seeds=np.broadcast_to(seeds, mean.shape),
        freedom=freedom,
    )


def _over_items(samples: Sequence[Sample], squares: Floats, mean: Floats) -> tuple[Floats, Floats, int]:
    """The variance of each mean gap from the items seen and from pseudo-items, and its degrees of freedom.

    The pseudo-items are full disagreements, half of them each way.
    """
    spans, count = [each.span for each in samples], samples[0].draw_count
    span = np.nan_to_num(np.fmax.outer(spans, spans), nan=1.0)
    if span.any() and not samples[0].jackknifed:
        padded = count + PSEUDO_ITEMS
        imagined = PSEUDO_ITEMS * (span**2 + (span > 0) * mean**2 * count / padded)
        return squares / padded / (padded - 1), imagined / padded / (padded - 1), padded - 1
    imagined = np.broadcast_to(PSEUDO_ITEMS * (span / samples[0].items) ** 2, mean.shape)
    if count < 2:
        return np.full_like(squares, math.inf), imagined, 1
    return squares / count / (count - 1), imagined, count - 1


def _squared_distances(vectors: Floats) -> Floats:
    """For each table of vectors, the squared distance of each pair. One matrix product serves them all."""
    products = vectors @ vectors.transpose(0, 2, 1)
    own = products.diagonal(axis1=1, axis2=2)
    distances: Floats = np.maximum(own[:, :, None] + own[:, None, :] - 2 * products, 0)
    return distances


@lru_cache(maxsize=256)
def _z_squared(freedom: int, claims: tuple[int, ...]) -> Floats:
    return np.square([student(freedom, TAIL / each) for each in claims])


@lru_cache(maxsize=256)
def _t_squared(most_seeds: int, claims: tuple[int, ...]) -> Floats:
    """For each count of seeds from 0, and each column. It takes two seeds to have a t."""
    t = [
        [student(freedom, _SEED_TAIL / freedom / math.sqrt(each)) for each in claims]
        for freedom in range(1, most_seeds)
    ]
    return np.square([[0.0] * len(claims)] * 2 + t)
