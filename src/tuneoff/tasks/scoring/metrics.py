"""Metrics by name."""

from collections.abc import Callable, Sequence
from functools import partial

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.tasks.scoring.custom import load_metric
from tuneoff.tasks.scoring.number import score_number
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Answer, Metric, Score, Scorer, by_best_reference
from tuneoff.tasks.scoring.structure import score_json
from tuneoff.tasks.scoring.symbolic import score_math
from tuneoff.tasks.scoring.text import score_exact, score_f1

_SCORERS: dict[str, Scorer] = {
    "exact": by_best_reference(score_exact),
    "number": by_best_reference(score_number),
    "math": by_best_reference(score_math),
    "f1": by_best_reference(score_f1),
    "json": by_best_reference(score_json),
}
_REVISION = 2
"""Raised when the built-in scorers give some output another score. The first had no number."""
BUILT_IN_METRICS = (*_SCORERS, "loss")
_LOSS_HAS_NO_SCORER = (
    f"The metric loss comes from the model, not from its outputs. Score those with {', '.join(_SCORERS)} "
    "or your own function."
)


def get_metric(name: str) -> Metric:
    if name == "loss":
        return Metric(name, _refuse_outputs, name, higher_is_better=False, generates=False)
    if name in _SCORERS:
        if name == "math":
            import_extra("math_verify", "math")  # Say so now, not after training.
        return Metric(name, partial(_after_thinking, _SCORERS[name]), f"{name}-{_REVISION}")
    if ":" in name:
        return load_metric(name)
    raise InputError(
        f"Unknown metric {name!r}. {suggest(name, BUILT_IN_METRICS)} "
        "Your own is written module:function or file.py:function."
    )


def get_metrics(names: Sequence[str]) -> tuple[Metric, ...]:
    """A study's metrics, each once. The first decides."""
    metrics = {metric.fingerprint: metric for metric in map(get_metric, names)}
    if "loss" in metrics and len(metrics) > 1:
        raise InputError(
            "metric: loss cannot be one of several, as a study by loss generates no outputs to score. "
            "Name it alone, or leave it out: the validation loss is always reported."
        )
    return tuple(metrics.values())


def get_scorer(name: str) -> Callable[..., float]:
    """A function that scores an output against a reference, and takes the row too if the metric does."""
    metric = get_metric(name)
    if not metric.generates:
        raise InputError(_LOSS_HAS_NO_SCORER)
    return lambda output, reference, row=None: metric.judge(output, reference, row).score


def _after_thinking(scorer: Scorer, answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    bare = [
        Answer(without_thinking(each.output), tuple(map(without_thinking, each.references)))
        for each in answers
    ]
    return scorer(bare, list(map(without_thinking, labels)))


def _refuse_outputs(answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    raise InputError(_LOSS_HAS_NO_SCORER)
