"""Metrics by name."""

from collections.abc import Callable
from functools import partial

from tuneoff.errors import InputError, import_extra, suggest
from tuneoff.tasks.scoring.custom import load_metric
from tuneoff.tasks.scoring.number import score_number
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Metric, Score, Scorer
from tuneoff.tasks.scoring.structure import score_json
from tuneoff.tasks.scoring.symbolic import score_math
from tuneoff.tasks.scoring.text import score_exact, score_f1

_SCORERS: dict[str, Scorer] = {
    "exact": score_exact,
    "number": score_number,
    "math": score_math,
    "f1": score_f1,
    "json": score_json,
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
        return Metric(name, partial(_judge_answers, _SCORERS[name]), f"{name}-{_REVISION}")
    if ":" in name:
        return load_metric(name)
    raise InputError(
        f"Unknown metric {name!r}. {suggest(name, BUILT_IN_METRICS)} "
        "Your own is written module:function or file.py:function."
    )


def get_scorer(name: str) -> Callable[[str, str], float]:
    """A function that scores an output against a reference."""
    metric = get_metric(name)
    if not metric.generates:
        raise InputError(_LOSS_HAS_NO_SCORER)
    return lambda output, reference: metric.judge(output, reference).score


def _judge_answers(judge: Scorer, output: str, reference: str) -> Score:
    return judge(without_thinking(output), without_thinking(reference))


def _refuse_outputs(output: str, reference: str) -> Score:
    raise InputError(_LOSS_HAS_NO_SCORER)
