"""What a metric is, and what its scorer returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Score:
    score: float
    parsed: bool = True
    """False if the output held no answer at all, which is not the same as a wrong one."""


UNPARSED = Score(0.0, parsed=False)

Scorer = Callable[[str, str], Score]
"""Takes the output, then the reference."""


@dataclass(frozen=True)
class Metric:
    name: str
    judge: Scorer
    fingerprint: str
    """Changes whenever the scores could."""
    higher_is_better: bool = True
    generates: bool = True
    """Whether it needs the model's outputs."""
    files: tuple[Path, ...] = ()
    """The source files of a user's scorer and of the user's modules that it imports."""
