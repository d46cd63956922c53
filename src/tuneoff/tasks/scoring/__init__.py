"""How an output is scored against its reference."""

from tuneoff.tasks.scoring.choice import are_labels, choose_metric
from tuneoff.tasks.scoring.metrics import BUILT_IN_METRICS, display_name, get_metric, get_metrics, get_scorer
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Answer, Metric, Score
from tuneoff.tasks.scoring.text import normalise

__all__ = [
    "BUILT_IN_METRICS",
    "Answer",
    "Metric",
    "Score",
    "are_labels",
    "choose_metric",
    "display_name",
    "get_metric",
    "get_metrics",
    "get_scorer",
    "normalise",
    "without_thinking",
]
