"""A run's outputs, and what scoring knows of the rows that they answer."""

from typing import Any

from pydantic import JsonValue

from tuneoff.store.versioned import Record


class Prediction(Record):
    id: str
    split: str
    output: str | None
    """None where the metric is the loss, and nothing is generated."""
    reference: str
    alternatives: tuple[str, ...] = ()
    """Other answers that count as right."""
    score: float | None = None
    """None between the predict stage and the score stage."""
    parsed: bool = True
    """False where the scorer found no answer in the output."""
    cut_off: bool = False
    """True where the length limit ended the output."""
    truncated: bool = False
    """True where the prompt lost its start, to fit the model's context."""

    group: str | None = None
    """Shared by related examples, which count as one draw. None for one that stands alone."""
    statistics: JsonValue = None
    """What a corpus metric adds up over the examples. None under a metric that is a mean of scores."""

    def to_json(self) -> dict[str, Any]:
        """Its line in `predictions.jsonl`, without the fields that few rows need."""
        return self.model_dump(
            exclude={
                key for key in ("alternatives", "truncated", "group", "statistics") if not getattr(self, key)
            }
        )


class Item(Record):
    group: str | None = None
    """The id of the first example of its document or conversation. None for one that stands alone."""
    row: dict[str, JsonValue] = {}
    """Its row's fields, for a scorer that takes them."""


class Items(Record):
    """What scoring knows of a study's rows, beyond their references."""

    labels: tuple[str, ...] = ()
    """The distinct references of all splits, where they are labels."""
    splits: dict[str, dict[str, Item]] = {}
    """The validation and test items, by id."""
