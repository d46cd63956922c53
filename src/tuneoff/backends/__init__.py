"""Losses and generation by two backends: a fast one, and the reference that it is checked against."""

from tuneoff.backends.check import make_probes, probing
from tuneoff.backends.choose import Choice, Chooser
from tuneoff.backends.interface import GenerationBackend, GenerationRequest, LossBackend
from tuneoff.backends.memory import affordable_tokens

__all__ = [
    "Choice",
    "Chooser",
    "GenerationBackend",
    "GenerationRequest",
    "LossBackend",
    "affordable_tokens",
    "make_probes",
    "probing",
]
