"""How long a candidate trains."""

from tuneoff.model import steps_per_epoch
from tuneoff.spec import TrainSettings

DEFAULT_STEPS = 200


def settle_length(train: TrainSettings, rows: int) -> TrainSettings:
    """These settings with their length in steps, for a training split of so many rows."""
    steps = train.steps or DEFAULT_STEPS
    if train.epochs:
        steps = max(round(train.epochs * steps_per_epoch(rows, train.batch_size)), 1)
    return train.model_copy(update={"steps": steps, "epochs": None})
