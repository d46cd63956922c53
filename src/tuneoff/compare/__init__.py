"""Intervals, the race, the verdict and Pareto fronts, from stored runs alone."""

from tuneoff.compare.api import compare_runs, needs_seed, write_peft_results
from tuneoff.compare.comparison import CandidateSummary, Comparison, Contender, Preference, Verdict
from tuneoff.compare.decision import Decision, Round, decide
from tuneoff.compare.gaps import paired_difference
from tuneoff.compare.intervals import Interval, score_interval, smallest_visible_difference
from tuneoff.compare.limits import Limits

__all__ = [
    "CandidateSummary",
    "Comparison",
    "Contender",
    "Decision",
    "Interval",
    "Limits",
    "Preference",
    "Round",
    "Verdict",
    "compare_runs",
    "decide",
    "needs_seed",
    "paired_difference",
    "score_interval",
    "smallest_visible_difference",
    "write_peft_results",
]
