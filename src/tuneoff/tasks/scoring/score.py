"""What a metric is, what it is given, and what it returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuneoff.tasks.scoring.reasoning import without_thinking


@dataclass(frozen=True, slots=True)
class Answer:
    """An output, and what it is held against."""

    output: str
    references: tuple[str, ...]
    row: dict[str, Any] | None = None
    """The fields of its example. None where they are not known."""

    def without_thinking(self) -> "Answer":
        return Answer(without_thinking(self.output), tuple(map(without_thinking, self.references)), self.row)


@dataclass(frozen=True, slots=True)
class Score:
    score: float
    parsed: bool = True
    """False if the output held no answer at all, which is not the same as a wrong one."""
    statistics: Any = None
    """What a corpus metric adds up, as JSON."""


UNPARSED = Score(0.0, parsed=False)

Scorer = Callable[[Sequence[Answer], Sequence[str]], list[Score]]
"""Scores a split's answers, given the task's labels if it has any."""


@dataclass(frozen=True)
class Metric:
    name: str
    scores: Scorer
    fingerprint: str
    """Changes whenever the scores could."""
    higher_is_better: bool = True
    generates: bool = True
    """Whether it needs the model's outputs."""
    files: tuple[Path, ...] = ()
    """The source files of a user's scorer and of the user's modules that it imports."""

    def judge(self, output: str, reference: str, row: dict[str, Any] | None = None) -> Score:
        """The score of one output on its own."""
        return self.scores([Answer(output, (reference,), row)], ())[0]


def best(scores: Iterable[Score]) -> Score:
    """An output's score against the reference that suits it best."""
    return max(scores, key=lambda each: (each.parsed, each.score))


def by_best_reference(judge: Callable[[str, str], Score]) -> Scorer:
    """A scorer from a function of one output and one reference."""
    return lambda answers, _: [
        best(judge(answer.output, reference) for reference in answer.references) for answer in answers
    ]
