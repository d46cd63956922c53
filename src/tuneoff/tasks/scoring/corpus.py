"""Metrics of a whole corpus, which are no mean of its items' scores, from each item's statistics.

The formulas are sacrebleu's and scikit-learn's, over arrays: an interval needs one score for each group.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

_CHRF_RECALL_WEIGHT = 2**2


def leave_one_out(metric_name: str, statistics: Sequence[Any], groups: Integers) -> tuple[float, Floats]:
    """The score of all items, and the score without each group. Groups are numbered from 0."""
    return _LEAVE_ONE_OUT[metric_name](statistics, np.asarray(groups, dtype=np.int64))


def corpus_score(metric_name: str, statistics: Sequence[Any]) -> float:
    return leave_one_out(metric_name, statistics, np.zeros(len(statistics), dtype=np.int64))[0]


def _macro_f1(statistics: Sequence[Any], groups: Integers) -> tuple[float, Floats]:
    """An item's statistics are its true labels and its predicted ones. A class counts where either has it."""
    numbers: dict[str, int] = {}
    mentions = [
        (item, numbers.setdefault(label, len(numbers)), label in true and label in predicted)
        for item, (true, predicted) in enumerate(statistics)
        for label in (*true, *predicted)
    ]
    items, classes, agreed = np.array(mentions, dtype=np.int64).reshape(-1, 3).T
    # A class's F1 is the share of its mentions, true or predicted, on which both sides agree.
    sizes, hits = np.bincount(classes), np.bincount(classes, agreed)
    f1 = _ratio(hits, sizes)

    # Leaving a group out changes only the classes that it mentions.
    cells, cell_of = np.unique(groups[items] * len(numbers) + classes, return_inverse=True)
    group, changed = np.divmod(cells, len(numbers))
    sizes_left = sizes[changed] - np.bincount(cell_of)
    f1_left = _ratio(hits[changed] - np.bincount(cell_of, agreed), sizes_left)
    by_group = partial(np.bincount, group, minlength=groups.max() + 1)
    without = _ratio(f1.sum() + by_group(f1_left - f1[changed]), len(numbers) - by_group(sizes_left == 0))
    return float(_ratio(f1.sum(), len(numbers))), without


def _from_counts(
    formula: Callable[[Floats], Floats], statistics: Sequence[Any], groups: Integers
) -> tuple[float, Floats]:
    counts = np.array(statistics, dtype=np.float64)
    by_group = np.stack([np.bincount(groups, column) for column in counts.T], axis=1)
    whole = counts.sum(axis=0, keepdims=True)
    return float(formula(whole)[0]), formula(whole - by_group)


def _bleu(counts: Floats) -> Floats:
    """A row holds the output's length, the reference's, the matches of 1- to 4-grams, and their totals."""
    length, reference_length, matches, totals = counts[:, 0], counts[:, 1], counts[:, 2:6], counts[:, 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
    brevity = np.exp(np.minimum(0, 1 - _ratio(reference_length, length)))
    return np.where(matches.any(axis=1), brevity * _ratio(smoothed, totals).prod(axis=1) ** 0.25, 0)


def _chrf(counts: Floats) -> Floats:
    """A row holds, for each order of n-gram, the output's count, the reference's and the matches."""
    given, wanted, matches = counts[:, 0::3], counts[:, 1::3], counts[:, 2::3]
    orders = ((given > 0) & (wanted > 0)).sum(axis=1)
    precision, recall = (_ratio(_ratio(matches, each).sum(axis=1), orders) for each in (given, wanted))
    return _ratio((1 + _CHRF_RECALL_WEIGHT) * precision * recall, _CHRF_RECALL_WEIGHT * precision + recall)


def _ratio(part: Any, whole: Any) -> Floats:
    """Their quotient, or 0 where the whole is 0."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), 0)


_LEAVE_ONE_OUT: dict[str, Callable[[Sequence[Any], Integers], tuple[float, Floats]]] = {
    "macro-f1": _macro_f1,
    "chrf": partial(_from_counts, _chrf),
    "bleu": partial(_from_counts, _bleu),
}
CORPUS_METRICS = tuple(_LEAVE_ONE_OUT)
