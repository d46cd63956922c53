"""A run's test scores without its texts, read fast enough to compare a thousand runs."""

from dataclasses import dataclass
from typing import Annotated, NotRequired

from pydantic import Strict, TypeAdapter
from typing_extensions import TypedDict

from tuneoff.store.run_folder import RunFolder


class _Row(TypedDict):
    """The fields of a Prediction. pydantic builds a plain dict much faster than a model."""

    id: str
    split: str
    output: str | None
    reference: str
    score: Annotated[float, Strict()]
    parsed: NotRequired[bool]
    cut_off: NotRequired[bool]


_ROWS = TypeAdapter(list[_Row])


@dataclass(frozen=True)
class ScoreColumns:
    """Columns, in the order of the predictions."""

    ids: list[str]
    scores: list[float]
    parsed: list[bool]
    cut_off: list[bool]
    generated: bool
    """False where the metric is the loss, and there are no outputs."""


def read_test_scores(folder: RunFolder) -> ScoreColumns:
    """Raises DamagedError where `read_predictions` does."""
    try:
        lines = folder.path.joinpath("predictions.jsonl").read_bytes().rstrip()
        rows = _ROWS.validate_json(b"[%b]" % lines.replace(b"\n", b","))
    except (OSError, ValueError):
        # The full reader has the last word on what is unusual, such as a NaN, and on what is damaged.
        rows = _ROWS.validate_python([row.model_dump() for row in folder.read_predictions()])
    rows = [row for row in rows if row["split"] == "test"]
    return ScoreColumns(
        ids=[row["id"] for row in rows],
        scores=[row["score"] for row in rows],
        parsed=[row.get("parsed", True) for row in rows],
        cut_off=[row.get("cut_off", False) for row in rows],
        generated=any(row["output"] is not None for row in rows),
    )
