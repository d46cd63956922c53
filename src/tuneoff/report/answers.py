"""Every candidate's answers to the test items, over its seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.errors import InputError
from tuneoff.report.table import ranked
from tuneoff.report.text import clipped
from tuneoff.store import Prediction, RunFolder

OUTCOMES = ("right", "partly right", "wrong", "unparsed", "cut off", "scored")
"""An answer is merely "scored" where the metric knows no right and wrong, as with the loss."""
MOST_CHARACTERS = 480


@dataclass(frozen=True)
class Answers:
    name: str
    folder: RunFolder
    """Of its first finished run."""
    test_data: str
    seeds: tuple[int, ...]
    ids: Sequence[str]
    references: Sequence[str]
    outputs: Sequence[Sequence[str | None]]
    """Clipped, and shaped [seeds, items] like the arrays."""
    scores: NDArray[np.float64]
    parsed: NDArray[np.bool_]
    cut_off: NDArray[np.bool_]

    def outcomes(self, *, graded: bool) -> NDArray[np.int64]:
        """Places in OUTCOMES. A right answer is right even if the limit cut it off."""
        rules = {
            "right": graded & (self.scores == 1),
            "cut off": self.cut_off,
            "unparsed": ~self.parsed,
            "partly right": graded & (self.scores > 0),
        }
        otherwise = OUTCOMES.index("wrong" if graded else "scored")
        return np.select(list(rules.values()), [OUTCOMES.index(outcome) for outcome in rules], otherwise)


def read_answers(comparison: Comparison) -> list[Answers]:
    """In rank order, of those that stored their outputs. PEFT's files hold none."""
    found = (_read(summary, comparison.metric_fingerprint) for summary in ranked(comparison) if summary.score)
    return [answers for answers in found if answers]


def are_graded(answers: Sequence[Answers], *, higher_is_better: bool) -> bool:
    """Whether a score runs from 0 for wrong to 1 for right."""
    return higher_is_better and all(each.scores.min() >= 0 and each.scores.max() <= 1 for each in answers)


def _read(summary: CandidateSummary, fingerprint: str | None) -> Answers | None:
    folders = [folder for path in summary.runs if (folder := RunFolder(Path(path))).exists()]
    try:
        finished = [folder for folder in folders if folder.read_result().status == "done"]
        specs = [folder.read_spec() for folder in finished]
        seeds = [_read_seed(folder, fingerprint) for folder in finished]
    except (InputError, ValueError):  # Only if the folder changed after it was compared.
        return None
    if len({len(rows) for rows in seeds}) != 1:
        return None
    return Answers(
        name=summary.name,
        folder=finished[0],
        test_data=specs[0].data.test_digest,
        seeds=tuple(spec.seed for spec in specs),
        ids=[row.id for row, _, _ in seeds[0]],
        references=[clipped(row.reference, MOST_CHARACTERS) for row, _, _ in seeds[0]],
        outputs=[
            [row.output and clipped(row.output, MOST_CHARACTERS) for row, _, _ in rows] for rows in seeds
        ],
        scores=np.array([[score for _, score, _ in rows] for rows in seeds], dtype=np.float64),
        parsed=np.array([[parsed for _, _, parsed in rows] for rows in seeds]),
        cut_off=np.array([[row.cut_off for row, _, _ in rows] for rows in seeds]),
    )


def _read_seed(folder: RunFolder, fingerprint: str | None) -> list[tuple[Prediction, float, bool]]:
    """Each prediction with its score under this metric and whether it was parsed, in the order of the ids."""
    rows = folder.read_predictions()
    if rescored := [each for each in folder.read_rescored() if each.metric.fingerprint == fingerprint]:
        judged = list(zip(rows, rescored[-1].scores, rescored[-1].parsed, strict=True))
    else:
        judged = [(row, row.score, row.parsed) for row in rows]
    return sorted(judged, key=lambda each: each[0].id)
