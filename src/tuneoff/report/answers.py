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

FATES = ("right", "partly right", "wrong", "unparsed", "cut off", "scored")
"""An answer is merely "scored" where the metric knows no right and wrong, as with the loss."""
MOST_CHARACTERS = 480


@dataclass(frozen=True)
class Answers:
    name: str
    folder: RunFolder
    """Of its first finished run."""
    test_data: str
    ids: Sequence[str]
    references: Sequence[str]
    outputs: Sequence[Sequence[str | None]]
    """Clipped, and shaped [seeds, items] like the arrays."""
    scores: NDArray[np.float64]
    parsed: NDArray[np.bool_]
    cut_off: NDArray[np.bool_]

    def fates(self, *, graded: bool) -> NDArray[np.int64]:
        """Places in FATES. A right answer is right even if the limit cut it off."""
        rules = {
            "right": graded & (self.scores == 1),
            "cut off": self.cut_off,
            "unparsed": ~self.parsed,
            "partly right": graded & (self.scores > 0),
        }
        otherwise = FATES.index("wrong" if graded else "scored")
        return np.select(list(rules.values()), [FATES.index(fate) for fate in rules], otherwise)


def read_answers(comparison: Comparison) -> list[Answers]:
    """In rank order, of those that stored their outputs. PEFT's files hold none."""
    found = (_read(summary, comparison.metric) for summary in ranked(comparison) if summary.score)
    return [answers for answers in found if answers]


def are_graded(answers: Sequence[Answers], *, higher_is_better: bool) -> bool:
    """Whether a score runs from 0 for wrong to 1 for right."""
    return higher_is_better and all(each.scores.min() >= 0 and each.scores.max() <= 1 for each in answers)


def _read(summary: CandidateSummary, metric: str) -> Answers | None:
    folders = [folder for path in summary.runs if (folder := RunFolder(Path(path))).exists()]
    outputs, scores, parsed, cut_off = [], [], [], []
    rows: list[Prediction] = []
    try:
        finished = [folder for folder in folders if folder.read_result().status == "done"]
        for folder in finished:
            rows = folder.read_predictions()
            rescored = [each for each in folder.read_rescored() if each.metric.name == metric]
            scores.append(rescored[-1].scores if rescored else tuple(row.score for row in rows))
            parsed.append(rescored[-1].parsed if rescored else tuple(row.parsed for row in rows))
            cut_off.append([row.cut_off for row in rows])
            outputs.append([row.output and clipped(row.output, MOST_CHARACTERS) for row in rows])
        if not rows or {len(seed) for seed in (*scores, *parsed, *outputs)} != {len(rows)}:
            return None
        test_data = finished[0].read_spec().data.test_digest
    except InputError:  # Only if the folder changed after it was compared.
        return None
    return Answers(
        name=summary.name,
        folder=finished[0],
        test_data=test_data,
        ids=[row.id for row in rows],
        references=[clipped(row.reference, MOST_CHARACTERS) for row in rows],
        outputs=outputs,
        scores=np.array(scores, dtype=np.float64),
        parsed=np.array(parsed),
        cut_off=np.array(cut_off),
    )
