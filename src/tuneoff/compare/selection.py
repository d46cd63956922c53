"""Pick the best run on validation, never on test."""

from collections.abc import Mapping
from typing import TypeVar

from tuneoff.store import Result

KeyT = TypeVar("KeyT")


def best_on_validation(results: Mapping[KeyT, Result], higher_is_better: bool) -> KeyT | None:
    """The key of the best finished run, if any: by the metric where it was measured, and else by loss."""

    def rank(key: KeyT) -> tuple[float, float]:
        result = results[key]
        score = result.validation_score or 0.0
        return -score if higher_is_better else score, result.validation_loss or 0.0

    return min((key for key, result in results.items() if result.status == "done"), key=rank, default=None)
