"""Which way of fine-tuning wins on my model, my data and my hardware?

Names load on first use, so that importing one part of tuneoff does not pay for the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuneoff.compare import Comparison, compare_runs
    from tuneoff.errors import InputError, TuneoffError
    from tuneoff.exports import export, predict
    from tuneoff.report import write_report
    from tuneoff.spec import Study
    from tuneoff.study import check_study, prepare_study, run_study
    from tuneoff.study.rescore import rescore

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "InputError",
    "Study",
    "TuneoffError",
    "check_study",
    "compare_runs",
    "export",
    "predict",
    "prepare_study",
    "rescore",
    "run_study",
    "write_report",
]

_HOMES = {
    "Comparison": "compare",
    "InputError": "errors",
    "Study": "spec",
    "TuneoffError": "errors",
    "check_study": "study",
    "compare_runs": "compare",
    "export": "exports",
    "predict": "exports",
    "prepare_study": "study",
    "rescore": "study",
    "run_study": "study",
    "write_report": "report",
}
_LIBRARIES = ("compare", "interop", "tasks", "telemetry", "toolkit")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tuneoff.{_HOMES[name]}"), name)
    if name in _LIBRARIES:
        return import_module(f"tuneoff.{name}")
    raise AttributeError(f"module 'tuneoff' has no attribute {name!r}")
