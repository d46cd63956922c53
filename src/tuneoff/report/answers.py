"""Every candidate's and baseline's answers to the test items, over its seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.errors import InputError
from tuneoff.report.table import ranked
from tuneoff.store import JobFolder, Prediction

OUTCOMES = ("right", "partly right", "wrong", "unparsed", "cut off", "scored")
"""An answer is merely "scored" where the metric knows no right and wrong, as with the loss."""


@dataclass(frozen=True)
class Answers:
    name: str
    folder: JobFolder
    """The folder of its first finished run."""
    summary: CandidateSummary
    seeds: tuple[int, ...]
    ids: Sequence[str]
    references: Sequence[str]
    alternatives: Sequence[tuple[str, ...]]
    outputs: Sequence[Sequence[str | None]]
    """Shaped [seeds, items], like the arrays."""
    scores: NDArray[np.float64]
    parsed: NDArray[np.bool_]
    cut_off: NDArray[np.bool_]

    def outcomes(self, *, graded: bool) -> NDArray[np.int64]:
        """Each answer's index in OUTCOMES. A right answer is right even if the limit cut it off."""
        rules = {
            "right": graded & (self.scores == 1),
            "cut off": self.cut_off,
            "unparsed": ~self.parsed,
            "partly right": graded & (self.scores > 0),
        }
        otherwise = OUTCOMES.index("wrong" if graded else "scored")
        return np.select(list(rules.values()), [OUTCOMES.index(outcome) for outcome in rules], otherwise)


def read_answers(comparison: Comparison) -> list[Answers]:
    """Read the answers of each candidate that stored them, in rank order. PEFT's files hold none."""
    found = (_read(summary, comparison.metric_fingerprint) for summary in ranked(comparison) if summary.score)
    return [answers for answers in found if answers]


def are_graded(answers: Sequence[Answers], *, higher_is_better: bool) -> bool:
    """Whether a score runs from 0 for wrong to 1 for right."""
    return higher_is_better and all(each.scores.min() >= 0 and each.scores.max() <= 1 for each in answers)


def _read(summary: CandidateSummary, fingerprint: str | None) -> Answers | None:
    folders = [folder for path in summary.runs if (folder := JobFolder(Path(path))).exists()]
    try:
        finished = {each: each.read_run_spec() for each in folders if each.read_result().status == "done"}
        seeds = [_predictions(folder, fingerprint) for folder in finished]
    except InputError:  # Only if the folder changed after it was compared.
        return None
    if len({len(rows) for rows in seeds}) != 1:
        return None
    return Answers(
        name=summary.name,
        folder=next(iter(finished)),
        summary=summary,
        seeds=tuple(each.seed for each in finished.values()),
        ids=[row.id for row in seeds[0]],
        references=[row.reference for row in seeds[0]],
        alternatives=[row.alternatives for row in seeds[0]],
        outputs=[[row.output for row in rows] for rows in seeds],
        scores=np.array([[row.score for row in rows] for rows in seeds], dtype=np.float64),
        parsed=np.array([[row.parsed for row in rows] for rows in seeds]),
        cut_off=np.array([[row.cut_off for row in rows] for rows in seeds]),
    )


def _predictions(folder: JobFolder, fingerprint: str | None) -> list[Prediction]:
    """A run's test predictions, scored by the metric that has this fingerprint, in the order of their ids."""
    rescored = {each.fingerprint: each for each in folder.rescored_metrics()}.get(fingerprint or "")
    return sorted(folder.read_predictions(rescored=rescored), key=lambda row: row.id)
