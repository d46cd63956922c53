"""How an output is scored against its reference."""

from tuneoff.tasks.scoring.choice import are_labels, choose_metric
from tuneoff.tasks.scoring.judgement import Judgement
from tuneoff.tasks.scoring.metrics import BUILT_IN_METRICS, Metric, get_metric, get_scorer
from tuneoff.tasks.scoring.text import normalise, without_thinking

__all__ = [
    "BUILT_IN_METRICS",
    "Judgement",
    "Metric",
    "are_labels",
    "choose_metric",
    "get_metric",
    "get_scorer",
    "normalise",
    "without_thinking",
]
