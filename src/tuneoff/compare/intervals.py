"""One candidate's scores, and their 95% interval over both seeds and test items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from tuneoff.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

TAIL = 0.025
"""The chance that the truth lies beyond one end of an interval."""
PSEUDO_ITEMS = 4
"""Extreme scores added to the items, as in Agresti and Coull's interval: unseen items may vary more."""
_TYPICAL_DISAGREEMENT = 0.2
_SHARE_AT_ENDS = 0.1


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.mean, -self.high, -self.low)


@dataclass(frozen=True, eq=False)
class Sample:
    """One candidate's scores, as independent draws for each seed."""

    by_seed: Floats
    """Each seed's score."""
    items: int
    draws: Floats | None = None
    """Shaped [seeds, draws], and each row's mean is that seed's score. None where only totals are known."""
    seeded: bool = True
    """Whether another seed would give other scores."""
    jackknifed: bool = False
    """Whether the draws are jackknife values of groups, and not the items' own scores."""
    span: float = 1.0
    """The size of a full disagreement on an item: 0 for scores without ends, NaN if they are all 0."""
    bounded: bool = True
    """Whether the scores run from 0 to 1."""
    bias: float = 0.0
    """The size of a corpus score's bias, as the jackknife estimates it. Rare classes give macro-F1 one."""
    groups: Ints | None = None
    """Each item's group, where some share one."""

    @classmethod
    def of(cls, scores: ArrayLike, groups: Ints | None = None, *, seeded: bool = True) -> "Sample":
        """The sample of scores shaped [seeds, items], whose items may belong to groups numbered from 0."""
        matrix = _as_scores(scores)
        by_seed, items = matrix.mean(axis=1), matrix.shape[1]
        if groups is not None and len(groups) != items:
            raise InputError(f"groups: give one for each of the {items:,} items, not {len(groups):,}.")
        draws = matrix
        if groups is not None and len(sizes := np.bincount(groups)) < items:
            sums = np.array([np.bincount(groups, row) for row in matrix])
            draws = jackknife(
                by_seed, (sums.sum(axis=1, keepdims=True) - sums) / np.maximum(items - sizes, 1)
            )
        low, high = matrix.min(), matrix.max()
        bounded = bool(low >= 0 and high <= 1 and (low == 0 or high == 1))
        # From the first seed alone, so that a later one cannot change what an earlier round showed.
        return cls(
            by_seed, items, draws, seeded, draws is not matrix, _span(matrix[0]), bounded, groups=groups
        )

    @classmethod
    def of_corpus(
        cls, scores: Floats, left_out: Floats, items: int, groups: Ints | None = None, *, seeded: bool = True
    ) -> "Sample":
        """The sample of each seed's corpus score, given that score without each group: [seeds, groups]."""
        bias = (left_out.shape[1] - 1) * abs(float(left_out.mean() - scores.mean()))
        return cls(
            scores, items, jackknife(scores, left_out), seeded, jackknifed=True, bias=bias, groups=groups
        )

    @property
    def draw_count(self) -> int:
        return self.items if self.draws is None else self.draws.shape[1]

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / len(self.by_seed)

    @property
    def interval(self) -> Interval:
        """The seeds' half-width and the items', added in quadrature."""
        seeds = _half_width(float(self.by_seed.var()), len(self.by_seed)) if len(self.by_seed) > 1 else 0.0
        below, above = (math.hypot(side, seeds) for side in self._item_half_widths())
        if not self.bounded:
            return Interval(self.mean, self.mean - below, self.mean + above)
        return Interval(self.mean, max(self.mean - below, 0.0), min(self.mean + above, 1.0))

    def _item_half_widths(self) -> tuple[float, float]:
        if self.draws is None or (not self.jackknifed and np.isin(self.draws, (0, 1)).all()):
            return _wilson(self.mean, self.items)
        variance, count = float(self.draws.mean(axis=0).var()), self.draw_count
        if self.bounded and self.jackknifed:
            variance += (count - 1) * PSEUDO_ITEMS / self.items**2
        elif self.bounded:
            squares = variance * count + PSEUDO_ITEMS / 2 * (self.mean**2 + (1 - self.mean) ** 2)
            count += PSEUDO_ITEMS
            variance = squares / count
        half = _half_width(variance, count) + self.bias
        if self.jackknifed and self.groups is not None and count > 1:
            # A few large groups say less about the spread than as many equal ones (Kish's effective count).
            effective = self.items**2 / float((np.bincount(self.groups) ** 2).sum())
            half *= student(max(effective - 1, 1), TAIL) / student(count - 1, TAIL)
        return half, half


def score_interval(scores: ArrayLike, groups: ArrayLike | None = None) -> Interval:
    """The mean and interval of scores shaped [seeds, items]. One seed covers only the items' noise.

    `groups` has a label for each item, and items that share one count as one draw.
    """
    return Sample.of(scores, numbered(groups)).interval


def smallest_visible_difference(items: int) -> float:
    """About the smallest gap in accuracy whose interval would leave out zero, before any seed noise.

    It supposes two candidates that disagree on a fifth of the items.
    """
    disagreements = _TYPICAL_DISAGREEMENT * items + PSEUDO_ITEMS
    return min(student(math.inf, TAIL) * math.sqrt(disagreements) / items, 1.0)


def numbered(groups: ArrayLike | Sequence[str | None] | None) -> Ints | None:
    """Each item's group as a number from 0. An item whose label is None stands alone."""
    if groups is None:
        return None
    labels = np.asarray(groups, dtype=object)
    if labels.ndim != 1:
        raise InputError("groups: give one label for each item.")
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(object() if each is None else each, len(numbers)) for each in labels])


def jackknife(scores: Floats, left_out: Floats) -> Floats:
    """Values for each seed and group that average to the seed's score, and spread as independent draws do."""
    values: Floats = scores[:, None] + (left_out.shape[1] - 1) * (left_out.mean(axis=1)[:, None] - left_out)
    return values


@lru_cache(maxsize=4096)
def student(freedom: float, tail: float) -> float:
    """The value that Student's t exceeds with this chance. At infinite degrees, the normal's."""
    return float(stdtrit(freedom, 1 - tail))


def _half_width(variance: float, count: int) -> float:
    """The half-width of Student's interval for the mean of so many values with this variance."""
    return student(count - 1, TAIL) * math.sqrt(variance / (count - 1)) if count > 1 else math.inf


def _wilson(share: float, items: int) -> tuple[float, float]:
    """The half-widths of Wilson's interval, which has a width even if all items are right or all wrong."""
    z = student(math.inf, TAIL)
    centre = (share + z * z / (2 * items)) / (1 + z * z / items)
    half = z * math.sqrt(share * (1 - share) / items + (z / (2 * items)) ** 2) / (1 + z * z / items)
    return max(share - centre + half, 0.0), max(centre + half - share, 0.0)


def _span(scores: Floats) -> float:
    """The range of scores that pile up at its ends, as right and wrong do in any unit. A loss has none."""
    low, high = float(scores.min()), float(scores.max())
    at_ends = np.count_nonzero((scores == low) | (scores == high))
    if low >= 0 and high == 1:
        return 1.0
    if low == high:
        return abs(high) or math.nan
    return high - low if at_ends >= _SHARE_AT_ENDS * len(scores) else 0.0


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
