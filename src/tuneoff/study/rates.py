"""The learning rates that a candidate may be given."""

from dataclasses import dataclass
from typing import Literal

# Rungs of the ladder on each side of the starting rate: two rungs are a factor of ten.
_TRIED = 2
_IN_RESERVE = 4


@dataclass(frozen=True)
class Rates:
    tried: tuple[float, ...] = ()
    """In rising order. With more than one, a search chooses."""
    reserve: tuple[float, ...] = ()
    """Where the search may widen to."""

    @classmethod
    def of(cls, given: float | tuple[float, ...] | Literal["auto"], start: float) -> "Rates":
        """`auto` is the same ladder for every candidate, around its own starting rate."""
        if given != "auto":
            return cls(tuple(sorted(set(given))) if isinstance(given, tuple) else (given,))
        reach = _TRIED + _IN_RESERVE
        ladder = {
            rung: float(f"{start * 10 ** (rung // 2) * (3 if rung % 2 else 1):.3g}")
            for rung in range(-reach, reach + 1)
        }
        return cls(
            tuple(rate for rung, rate in ladder.items() if abs(rung) <= _TRIED),
            tuple(rate for rung, rate in ladder.items() if abs(rung) > _TRIED),
        )

    @property
    def middle(self) -> float:
        return self.tried[(len(self.tried) - 1) // 2]
