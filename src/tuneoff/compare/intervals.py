"""95% intervals that cover both kinds of noise: which seeds were drawn, and which test items.

Each kind gets its own Student's t half-width, and the two are added in quadrature. That counts the
noise that they share twice, which is the price of holding the error rate with as few as two seeds.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from tuneoff.errors import InputError

Scores = NDArray[np.float64]
"""Shaped [seeds, items]."""

_QUANTILE = 0.975
_TYPICAL_DISAGREEMENT = 0.2


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.mean, -self.high, -self.low)


def score_interval(scores: ArrayLike) -> Interval:
    """The mean of scores shaped [seeds, items]. With one seed, only the items' noise is covered."""
    matrix = _as_scores(scores)
    if _right_or_wrong(matrix):
        return share_interval(matrix.mean(axis=1), matrix.shape[1])
    mean = float(matrix.mean())
    half = math.hypot(_half_width(matrix.mean(axis=0)), _half_width(matrix.mean(axis=1), unknown=0))
    return Interval(mean, mean - half, mean + half)


def share_interval(shares: NDArray[np.float64], items: int) -> Interval:
    """The mean of each seed's share of right answers, out of this many items."""
    mean, seeds = float(shares.mean()), _half_width(shares, unknown=0)
    wilson = proportion_interval(mean, items)
    below, above = math.hypot(mean - wilson.low, seeds), math.hypot(wilson.high - mean, seeds)
    return Interval(mean, max(mean - below, 0.0), min(mean + above, 1.0))


def proportion_interval(share: float, items: int) -> Interval:
    """Wilson's interval, which keeps its width when every item is right or every item is wrong."""
    z = float(ndtri(_QUANTILE))
    centre = (share + z * z / (2 * items)) / (1 + z * z / items)
    half = z * math.sqrt(share * (1 - share) / items + (z / (2 * items)) ** 2) / (1 + z * z / items)
    return Interval(share, max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0))


def paired_difference(a: ArrayLike, b: ArrayLike) -> Interval:
    """The mean of `a - b`, for scores shaped [seeds, items] on the same items in the same order.

    Seeds are paired too when both have equally many. A side with one row, such as the untrained
    model, adds no seed noise.
    """
    first, second = _as_scores(a), _as_scores(b)
    if first.shape[1] != second.shape[1]:
        raise InputError(
            f"Paired scores need the same items, but have {first.shape[1]} and {second.shape[1]}."
        )
    by_item = first.mean(axis=0) - second.mean(axis=0)
    mean = float(by_item.mean())
    if len(first) == len(second):
        seeds = _half_width(first.mean(axis=1) - second.mean(axis=1), unknown=0)
    else:
        seeds = math.hypot(*(_half_width(side.mean(axis=1), unknown=0) for side in (first, second)))
    if not (_right_or_wrong(first) and _right_or_wrong(second)):
        half = math.hypot(_half_width(by_item), seeds)
        return Interval(mean, mean - half, mean + half)
    # Agreeing on a few items does not show agreement on all, so one disagreement each way is imagined.
    half = math.hypot(_half_width(np.append(by_item, [1.0, -1.0])), seeds)
    return Interval(mean, max(mean - half, -1.0), min(mean + half, 1.0))


def unpaired_difference(a: Interval, b: Interval) -> Interval:
    """The difference of two scores of which only the intervals are known, by Newcombe's method."""
    mean = a.mean - b.mean
    below, above = math.hypot(a.mean - a.low, b.high - b.mean), math.hypot(a.high - a.mean, b.mean - b.low)
    return Interval(mean, mean - below, mean + above)


def smallest_visible_difference(items: int) -> float:
    """About the smallest gap in accuracy whose interval would leave out zero, before any seed noise.

    It supposes two candidates that disagree on a fifth of the items.
    """
    return min(float(ndtri(_QUANTILE)) * math.sqrt(_TYPICAL_DISAGREEMENT * items + 2) / items, 1.0)


def _half_width(values: Scores, unknown: float = math.inf) -> float:
    if len(values) < 2:
        return unknown
    return float(stdtrit(len(values) - 1, _QUANTILE) * values.std(ddof=1) / math.sqrt(len(values)))


def _right_or_wrong(scores: Scores) -> bool:
    return bool(((scores == 0) | (scores == 1)).all())


def _as_scores(scores: ArrayLike) -> Scores:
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
