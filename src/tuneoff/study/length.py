"""How long a candidate trains, and which of its weights it keeps."""

import math

from tuneoff.spec import TrainSettings

DEFAULT_EPOCHS = 3
FEWEST_DEFAULT_STEPS, MOST_DEFAULT_STEPS = 30, 5000
_FEWEST_VALIDATIONS, _MOST_VALIDATIONS = 4, 10


def settle_length(train: TrainSettings, rows: int, validation_rows: int) -> TrainSettings:
    """These settings with their length in steps, for splits of so many rows.

    `select` becomes "best" or None, so that a run which keeps its last weights has one id.
    """
    steps_per_epoch = math.ceil(rows / train.batch_size)
    if train.epochs:
        steps = max(round(train.epochs * steps_per_epoch), 1)
    else:
        steps = train.steps or _default_steps(train, steps_per_epoch)
    settled = train.model_copy(update={"steps": steps, "epochs": None, "select": None})
    if train.select == "last" or (train.select is None and (train.steps or train.epochs)):
        return settled
    # Validating should read no more examples than training does.
    affordable = steps * train.batch_size // validation_rows
    validations = min(max(affordable, _FEWEST_VALIDATIONS), _MOST_VALIDATIONS)
    every = train.eval_every or math.ceil(steps / validations)
    return settled.model_copy(update={"select": "best", "eval_every": every})


def _default_steps(train: TrainSettings, steps_per_epoch: int) -> int:
    """A few passes, within bounds. A warm-up that is given in steps takes at most half."""
    steps = min(max(DEFAULT_EPOCHS * steps_per_epoch, FEWEST_DEFAULT_STEPS), MOST_DEFAULT_STEPS)
    return max(steps, 2 * int(train.warmup))
