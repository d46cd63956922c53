"""How an output is scored against its reference."""

from tuneoff.tasks.scoring.choice import are_labels, choose_metric
from tuneoff.tasks.scoring.metrics import BUILT_IN_METRICS, get_metric, get_scorer
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Metric, Score
from tuneoff.tasks.scoring.text import normalise

__all__ = [
    "BUILT_IN_METRICS",
    "Metric",
    "Score",
    "are_labels",
    "choose_metric",
    "get_metric",
    "get_scorer",
    "normalise",
    "without_thinking",
]
