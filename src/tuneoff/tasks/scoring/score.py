"""What every scorer returns."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Score:
    score: float
    parsed: bool = True
    """False if the output held no answer at all, which is not the same as a wrong one."""


UNPARSED = Score(0.0, parsed=False)

Scorer = Callable[[str, str], Score]
"""Takes the output, then the reference."""
