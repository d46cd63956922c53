"""Two ways to compute the same thing: a fast path, and the reference that it is checked against."""

from tuneoff.engine.paths.check import make_probes, probing
from tuneoff.engine.paths.choose import Choice, Chooser
from tuneoff.engine.paths.interface import GenerationPath, LossPath, Request
from tuneoff.engine.paths.memory import affordable_tokens

__all__ = [
    "Choice",
    "Chooser",
    "GenerationPath",
    "LossPath",
    "Request",
    "affordable_tokens",
    "make_probes",
    "probing",
]
