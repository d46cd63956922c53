"""The files of PEFT's method comparison: experiment folders in, result files in and out."""

from tuneoff.interop.columns import fit_columns
from tuneoff.interop.experiments import METAMATHQA_STUDY, load_experiments, read_experiments

__all__ = ["METAMATHQA_STUDY", "fit_columns", "load_experiments", "read_experiments"]
