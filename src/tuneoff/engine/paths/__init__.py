"""Two ways to compute the same thing: a fast path, and the reference that it is checked against."""

from tuneoff.engine.paths.check import make_probes
from tuneoff.engine.paths.choose import Choice, Chooser
from tuneoff.engine.paths.interface import GenerationPath, LossPath, Request

__all__ = ["Choice", "Chooser", "GenerationPath", "LossPath", "Request", "make_probes"]
