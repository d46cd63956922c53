"""95% intervals that cover both kinds of noise: which seeds were drawn, and which test items.

Each kind gets its own half-width, and the two are added in quadrature. That counts the noise that
they share twice, which is the price of holding the error rate with as few as two seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from tuneoff.errors import InputError

Floats = NDArray[np.float64]

TAIL = 0.025
"""The chance that the truth lies beyond one end of an interval."""
PSEUDO_ITEMS = 4
"""Extreme scores added to the items, as in Agresti and Coull's interval: unseen items may vary more."""
_TYPICAL_DISAGREEMENT = 0.2


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.mean, -self.high, -self.low)


@dataclass(frozen=True)
class IntervalOptions:
    """An interval's tail probability, and how many more seeds and items than there are to assume."""

    tail: float = TAIL
    more_seeds: int = 0
    more_items: int = 0

    def over_seeds(self, variance: Any, residual: Any, seeds: int, items: int) -> Any:
        """The half-width from the variance between seeds, of which more items would average a part away."""
        if seeds < 2:
            return variance * 0.0
        if self.more_items:
            variance = variance - np.minimum(variance, residual / items) / (1 + items / self.more_items)
        seeds += self.more_seeds
        return student(seeds - 1, self.tail) * (variance / seeds) ** 0.5

    def over_items(self, squares: Any, items: int) -> Any:
        """The half-width from the sum of the items' squared deviations."""
        if items < 2:
            return squares + math.inf
        return student(items - 1, self.tail) * (squares / (items - 1) / items) ** 0.5


USUAL = IntervalOptions()


@dataclass(frozen=True, eq=False)
class Sample:
    """One candidate's scores, reduced to what intervals need."""

    by_seed: Floats
    """Each seed's mean, in the order of `seeds`."""
    items: int
    by_item: Floats | None = None
    """Each item's mean, unless only the totals are known."""
    seeds: tuple[int, ...] = ()
    """Ascending, where they are known."""
    scale: Literal["right_or_wrong", "share", "open"] = "right_or_wrong"
    """A `share` is graded from 0 to 1, as F1 is. An `open` score, such as a loss, has no known range."""
    residual: float = 0.0
    """The variance of a score that neither its seed nor its item explains."""

    @classmethod
    def of(cls, scores: ArrayLike, seeds: Sequence[int] | None = None) -> "Sample":
        """Reduce scores shaped [seeds, items]. The seeds are numbered from 0 unless they are given."""
        matrix = _as_scores(scores)
        count, items = matrix.shape
        seeds = range(count) if seeds is None else seeds
        by_seed, by_item = matrix.mean(axis=1), matrix.mean(axis=0)
        at_ends = np.count_nonzero((matrix == 0) | (matrix == 1))
        scale: Literal["right_or_wrong", "share", "open"] = "right_or_wrong"
        if at_ends < matrix.size:
            scale = "share" if at_ends and matrix.min() >= 0 and matrix.max() <= 1 else "open"
        unexplained = (matrix - by_item - (by_seed - by_seed.mean())[:, None]).ravel()
        residual = float(unexplained @ unexplained) / max((count - 1) * (items - 1), 1)
        return cls(by_seed[np.argsort(seeds)], items, by_item, tuple(sorted(seeds)), scale, residual)

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / len(self.by_seed)

    @cached_property
    def seed_variance(self) -> float:
        return math.fsum((self.by_seed - self.mean) ** 2) / max(len(self.by_seed) - 1, 1)

    @property
    def interval(self) -> Interval:
        below, above = (
            math.hypot(side, self.seed_half_width(USUAL)) for side in self.item_half_widths(USUAL)
        )
        if self.scale == "open":
            return Interval(self.mean, self.mean - below, self.mean + above)
        return Interval(self.mean, max(self.mean - below, 0.0), min(self.mean + above, 1.0))

    def seed_half_width(self, options: IntervalOptions) -> float:
        return float(options.over_seeds(self.seed_variance, self.residual, len(self.by_seed), self.items))

    def item_half_widths(self, options: IntervalOptions) -> tuple[float, float]:
        """The half-widths below and above the mean, from the items' noise alone."""
        items = self.items + options.more_items
        if self.scale == "right_or_wrong" or self.by_item is None:
            return _wilson(self.mean, items, options.tail)
        squares = float(self.by_item.var()) * items
        if self.scale == "share":
            squares += PSEUDO_ITEMS / 2 * (self.mean**2 + (1 - self.mean) ** 2)
            items += PSEUDO_ITEMS
        half = float(options.over_items(squares, items))
        return half, half


def score_interval(scores: ArrayLike) -> Interval:
    """The mean and interval of scores shaped [seeds, items]. One seed covers only the items' noise."""
    return Sample.of(scores).interval


def smallest_visible_difference(items: int) -> float:
    """About the smallest gap in accuracy whose interval would leave out zero, before any seed noise.

    It supposes two candidates that disagree on a fifth of the items.
    """
    disagreements = _TYPICAL_DISAGREEMENT * items + PSEUDO_ITEMS
    return min(student(math.inf, TAIL) * math.sqrt(disagreements) / items, 1.0)


@lru_cache(maxsize=256)
def student(freedom: float, tail: float) -> float:
    """The value that Student's t exceeds with this chance. At infinite degrees, the normal's."""
    return float(stdtrit(freedom, 1 - tail))


def _wilson(share: float, items: int, tail: float) -> tuple[float, float]:
    """The half-widths of Wilson's interval, which has a width even if all items are right or all wrong."""
    z = student(math.inf, tail)
    centre = (share + z * z / (2 * items)) / (1 + z * z / items)
    half = z * math.sqrt(share * (1 - share) / items + (z / (2 * items)) ** 2) / (1 + z * z / items)
    return max(share - centre + half, 0.0), max(centre + half - share, 0.0)


def _as_scores(scores: ArrayLike) -> Floats:
    try:
        matrix = np.atleast_2d(np.asarray(scores, dtype=np.float64))
    except (TypeError, ValueError):
        raise InputError("Scores must be numbers, with equally many for each seed.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"Scores must be shaped [seeds, items], with at least one of each, not {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise InputError("Scores must be finite numbers.")
    return matrix
