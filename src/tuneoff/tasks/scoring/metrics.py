"""Metrics by name."""

from collections.abc import Callable, Sequence
from functools import partial

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.tasks.scoring.custom import load_metric
from tuneoff.tasks.scoring.labels import exact_scores, macro_f1_scores, score_set_f1
from tuneoff.tasks.scoring.ngrams import bleu_scores, chrf_scores, rouge_scores
from tuneoff.tasks.scoring.number import score_number
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Answer, Metric, Score, Scorer, by_best_reference
from tuneoff.tasks.scoring.structure import score_json, score_json_f1
from tuneoff.tasks.scoring.symbolic import score_math
from tuneoff.tasks.scoring.text import score_f1

# Each has a revision, which is raised when it gives some output another score.
_SCORERS: dict[str, tuple[Scorer, int]] = {
    "exact": (exact_scores, 3),
    "macro-f1": (macro_f1_scores, 1),
    "set-f1": (by_best_reference(score_set_f1), 1),
    "number": (by_best_reference(score_number), 3),
    "math": (by_best_reference(score_math), 2),
    "json": (by_best_reference(score_json), 2),
    "json-f1": (by_best_reference(score_json_f1), 1),
    "f1": (by_best_reference(score_f1), 3),
    "rouge1": (partial(rouge_scores, "rouge1"), 1),
    "rouge2": (partial(rouge_scores, "rouge2"), 1),
    "rougeL": (partial(rouge_scores, "rougeL"), 1),
    "chrf": (chrf_scores, 1),
    "bleu": (bleu_scores, 1),
}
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
        scorer, revision = _SCORERS[name]
        # A training's id takes what stands before the dash.
        return Metric(name, partial(_after_thinking, scorer), f"{name.replace('-', '_')}-{revision}")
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


def display_name(name: str) -> str:
    """What tables call a metric. `f1` would be taken for the F1 of a classifier."""
    return "word overlap" if name == "f1" else name


def _after_thinking(scorer: Scorer, answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    return scorer([answer.without_thinking() for answer in answers], list(map(without_thinking, labels)))


def _refuse_outputs(answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    raise InputError(_LOSS_HAS_NO_SCORER)
