"""The files of PEFT's method comparison: experiment folders in, result files in and out."""

from tuneoff.interop.columns import fit_columns, is_metamathqa_study
from tuneoff.interop.experiments import METAMATHQA_STUDY, load_experiments, read_experiments
from tuneoff.interop.result_document import ScoredRun
from tuneoff.interop.result_reader import PeftResult, read_result, result_files
from tuneoff.interop.result_writer import write_results

__all__ = [
    "METAMATHQA_STUDY",
    "PeftResult",
    "ScoredRun",
    "fit_columns",
    "is_metamathqa_study",
    "load_experiments",
    "read_experiments",
    "read_result",
    "result_files",
    "write_results",
]
