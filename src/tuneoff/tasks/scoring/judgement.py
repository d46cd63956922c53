"""What every scorer returns."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Judgement:
    score: float
    parsed: bool = True
    """False if the output held no answer at all, which is not the same as a wrong one."""


UNPARSED = Judgement(0.0, parsed=False)

Judge = Callable[[str, str], Judgement]
"""Takes the output, then the reference."""
