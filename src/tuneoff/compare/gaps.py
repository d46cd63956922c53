"""Intervals for the differences between candidates, a whole table of them at once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tuneoff.compare.intervals import PSEUDO_ITEMS, USUAL, Floats, Interval, IntervalOptions, Sample
from tuneoff.errors import InputError

Samples = Sequence[Sample]


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each row's candidate minus each column's."""

    mean: Floats
    low: Floats
    high: Floats

    def __neg__(self) -> "Gaps":
        return Gaps(-self.mean, -self.high, -self.low)

    def at(self, row: int, column: int) -> Interval:
        return Interval(*(float(table[row, column]) for table in (self.mean, self.low, self.high)))


def paired_difference(a: ArrayLike, b: ArrayLike) -> Interval:
    """The mean of `a - b`, for scores shaped [seeds, items] on the same items in the same order.

    Seeds are paired too, row by row, when both have equally many. A side with one row, such as the
    untrained model, adds no seed noise.
    """
    first, second = Sample.of(a), Sample.of(b)
    if first.items != second.items:
        raise InputError(f"Paired scores need the same items, but have {first.items} and {second.items}.")
    return gaps([first], [second]).at(0, 0)


def gaps(rows: Samples, columns: Samples, options: IntervalOptions = USUAL) -> Gaps:
    """Each row's mean minus each column's, with its interval.

    Items are paired where both sides' item scores are known, and seeds where both ran the same ones.
    What cannot be paired adds each side's own half-width in quadrature, which is Newcombe's method.
    """
    mean = np.subtract.outer([row.mean for row in rows], [column.mean for column in columns])
    (row_below, row_above), (column_below, column_above) = (
        np.array([sample.item_half_widths(options) for sample in side]).T for side in (rows, columns)
    )
    below, above = np.hypot.outer(row_below, column_above), np.hypot.outer(row_above, column_below)
    for block, left, right in _blocks(rows, columns, lambda each: each.by_item is not None and each.items):
        below[block] = above[block] = _over_paired_items(left, right, mean[block], options)

    seeds = np.hypot.outer(
        *([sample.seed_half_width(options) for sample in side] for side in (rows, columns))
    )
    for block, left, right in _blocks(rows, columns, lambda each: each.seeds):
        seeds[block] = _over_paired_seeds(left, right, options)

    most = np.where(_both_bounded(rows, columns), 1.0, np.inf)
    low, high = mean - np.hypot(below, seeds), mean + np.hypot(above, seeds)
    return Gaps(mean, np.maximum(low, -most), np.minimum(high, most))


def _blocks(
    rows: Samples, columns: Samples, key: Callable[[Sample], Hashable]
) -> Iterator[tuple[Any, Samples, Samples]]:
    """The parts of the table whose rows and columns share a key. A false key is shared with none."""
    places: dict[Hashable, tuple[list[int], list[int]]] = {}
    for side, samples in enumerate((rows, columns)):
        for place, sample in enumerate(samples):
            places.setdefault(key(sample), ([], []))[side].append(place)
    for shared, (left, right) in places.items():
        if shared and left and right:
            yield np.ix_(left, right), [rows[place] for place in left], [columns[place] for place in right]


def _over_paired_items(rows: Samples, columns: Samples, mean: Floats, options: IntervalOptions) -> Floats:
    squares = _squares_of_differences(*([sample.by_item for sample in side] for side in (rows, columns)))
    seen = rows[0].items
    if options.more_seeds:
        # An item's mean holds residual noise, which more seeds would average away.
        held = np.add.outer(
            *([each.residual / len(each.by_seed) for each in side] for side in (rows, columns))
        )
        seeds = np.maximum.outer(*([len(each.by_seed) for each in side] for side in (rows, columns)))
        squares -= np.minimum(squares, held * (seen - 1)) / (1 + seeds / options.more_seeds)
    items = seen + options.more_items
    squares *= items / seen
    # The pseudo-items are full disagreements, half of them each way.
    widened = squares + PSEUDO_ITEMS * (1 + mean**2 * items / (items + PSEUDO_ITEMS))
    half_widths: Floats = np.where(
        _both_bounded(rows, columns),
        options.over_items(widened, items + PSEUDO_ITEMS),
        options.over_items(squares, items),
    )
    return half_widths


def _over_paired_seeds(rows: Samples, columns: Samples, options: IntervalOptions) -> Any:
    squares = _squares_of_differences(*([sample.by_seed for sample in side] for side in (rows, columns)))
    residual = np.add.outer(*([sample.residual for sample in side] for side in (rows, columns)))
    seeds = len(rows[0].seeds)
    return options.over_seeds(squares / max(seeds - 1, 1), residual, seeds, rows[0].items)


def _squares_of_differences(rows: Sequence[Any], columns: Sequence[Any]) -> Floats:
    """For each pair of vectors, the sum of the squared deviations of their difference from its mean.

    One matrix product serves hundreds of candidates. Taking the first row from all keeps it precise.
    """
    vectors = np.array([*rows, *columns]) - rows[0]
    vectors -= vectors.sum(axis=1, keepdims=True) / vectors.shape[1]
    own, split = np.einsum("ij,ij->i", vectors, vectors), len(rows)
    squares: Floats = np.add.outer(own[:split], own[split:]) - 2 * vectors[:split] @ vectors[split:].T
    return np.maximum(squares, 0)


def _both_bounded(rows: Samples, columns: Samples) -> Any:
    return np.logical_and.outer(*([each.scale != "open" for each in side] for side in (rows, columns)))
