"""Reduce the values of a window's steps to one for each key, first on each rank and then over ranks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

from tuneoff.errors import InputError, suggest
from tuneoff.telemetry.state import COUNTS
from tuneoff.telemetry.values import JSON_SCALARS, fetch, is_number

Reduction = Literal["mean", "sum", "max", "last"]
# How a key is reduced, its value so far, and the weight behind that value (0 for what is no number).
Tally = tuple[Reduction, Any, float]

_NUMBERS = frozenset({int, float})


class Reductions(dict[str, Reduction]):
    """How each key is reduced: as declared, else the maximum for a peak and the mean for the rest."""

    def __init__(self, declared: Mapping[str, Reduction]) -> None:
        for key, reduction in declared.items():
            if reduction not in get_args(Reduction):
                hint = suggest(str(reduction), get_args(Reduction))
                raise InputError(f"{reduction!r} is no way to reduce {key!r}. {hint}")
            if key in COUNTS and reduction != "sum":
                raise InputError(f"{key!r} is a count and is always summed. Log a copy under another name.")
        super().__init__({"lr": "last", "epoch": "last", **dict.fromkeys(COUNTS, "sum"), **declared})

    def __missing__(self, key: str) -> Reduction:
        self[key] = "max" if "peak" in key.replace("/", "_").split("_") else "mean"
        return self[key]


def tally_steps(steps: Sequence[dict[str, Any]], reductions: Reductions) -> dict[str, Tally]:
    """Reduce this rank's steps, keeping the weights that merging with other ranks needs."""
    columns = _columns(steps)
    tallies: dict[str, Tally] = {}
    for key, column in columns.items():
        reduction = reductions[key]
        numeric = _NUMBERS.issuperset(map(type, column))
        numbers = column if numeric else [value for value in column if is_number(value)]
        if not numbers:
            last = next((value for value in reversed(column) if value is not None), None)
            tallies[key] = (reduction, last, 0)
        elif key == "loss" and reduction == "mean" and "trained_tokens" in columns:
            tallies[key] = _weighted(column, columns["trained_tokens"])
        else:
            tallies[key] = (reduction, _FOLDS[reduction](numbers), len(numbers))
    return tallies


def merge_tallies(ranks: Iterable[Mapping[str, Tally]]) -> dict[str, Tally]:
    """Merge the tallies of all ranks. What cannot be added is taken from the lowest rank that has it."""
    merged: dict[str, Tally] = {}
    for tallies in ranks:
        for key, (reduction, value, weight) in tallies.items():
            _, held, held_weight = merged.get(key, (reduction, None, 0))
            if held is None or (weight and not held_weight):
                merged[key] = (reduction, value, weight)
            elif weight and reduction != "last":
                merged[key] = (reduction, _FOLDS[reduction]([held, value]), held_weight + weight)
    return merged


def reduced(tallies: Mapping[str, Tally]) -> dict[str, Any]:
    return {
        key: value / weight if weight and reduction == "mean" else value
        for key, (reduction, value, weight) in tallies.items()
    }


def _columns(steps: Sequence[dict[str, Any]]) -> dict[str, Sequence[Any]]:
    """Each key's plain values, with None for a step that lacks it."""
    layouts = set(map(tuple, steps))
    if len(layouts) == 1:  # As in nearly every loop, and then transposing is all there is to do.
        columns = zip(steps[0], zip(*map(dict.values, steps), strict=True), strict=True)
    else:
        keys = dict.fromkeys(key for step in steps for key in step)
        columns = zip(keys, zip(*(map(step.get, keys) for step in steps), strict=True), strict=True)
    return {
        key: column if JSON_SCALARS.issuperset(map(type, column)) else fetch(column)
        for key, column in columns
    }


def _weighted(losses: Sequence[Any], trained_tokens: Sequence[Any]) -> Tally:
    total = weight = 0.0
    for loss, count in zip(losses, trained_tokens, strict=True):
        # A mean over no tokens is NaN, which says nothing about the run.
        if type(loss) in _NUMBERS and count != 0:
            share = count if type(count) in _NUMBERS else 1
            total += loss * share
            weight += share
    return ("mean", total if weight else None, weight)


def _largest(numbers: Sequence[float]) -> float:
    """The maximum, or NaN if there is one: `max` alone keeps or drops a NaN by its position."""
    return math.nan if any(map(math.isnan, numbers)) else max(numbers)


_FOLDS: dict[Reduction, Any] = {"mean": sum, "sum": sum, "max": _largest, "last": lambda numbers: numbers[-1]}
