"""Files become examples, examples become tokens, and outputs get scores."""

from tuneoff.tasks.audit import DataAudit, Problem, ShownExample, SplitSummary, audit, audit_examples
from tuneoff.tasks.examples import Example
from tuneoff.tasks.general_text import load_texts
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.proposal import Proposal, propose
from tuneoff.tasks.scoring import BUILT_IN_METRICS, Metric, Score, get_metric, get_metrics, get_scorer
from tuneoff.tasks.task import Task, load_task
from tuneoff.tasks.tokens import Tokenized, TokenizedSplit, decode_output, tokenize

__all__ = [
    "BUILT_IN_METRICS",
    "DataAudit",
    "Example",
    "Metric",
    "Problem",
    "PromptFormat",
    "Proposal",
    "Score",
    "ShownExample",
    "SplitSummary",
    "Task",
    "Tokenized",
    "TokenizedSplit",
    "audit",
    "audit_examples",
    "decode_output",
    "get_metric",
    "get_metrics",
    "get_scorer",
    "load_task",
    "load_texts",
    "propose",
    "tokenize",
]
