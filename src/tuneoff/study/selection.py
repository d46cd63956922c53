"""Choices that are made on validation, never on test."""

from collections.abc import Mapping
from typing import TypeVar

from tuneoff.spec import RunSpec
from tuneoff.store import Result

KeyT = TypeVar("KeyT")


def best_on_validation(results: Mapping[KeyT, Result], higher_is_better: bool) -> KeyT | None:
    """By the metric where it was measured, and else by loss. None if no run ended well."""

    def badness(key: KeyT) -> tuple[float, float]:
        result = results[key]
        score = result.validation_score or 0.0
        return -score if higher_is_better else score, result.validation_loss or 0.0

    return min((key for key, result in results.items() if result.status == "done"), key=badness, default=None)


def trial_specs(
    spec: RunSpec, rates: tuple[float, ...], final_seeds: tuple[int, ...]
) -> dict[float, RunSpec]:
    """One run for each rate, on a seed that no final run uses. A single rate needs none."""
    if len(rates) == 1:
        return {}
    # Far from the usual seeds, so that adding a seed to a study does not repeat its trials.
    seed = next(seed for seed in range(1_000_003, 2**32) if seed not in final_seeds)
    trial = spec.model_copy(update={"role": "trial", "seed": seed, "general_text": None})
    return {rate: trial.with_training(lr=rate) for rate in rates}


def final_specs(spec: RunSpec, rate: float, seeds: tuple[int, ...]) -> list[RunSpec]:
    return [spec.with_training(lr=rate).model_copy(update={"seed": seed}) for seed in sorted(seeds)]
