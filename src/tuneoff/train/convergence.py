"""Tell from a run's curves whether it was still improving when it ended."""

import math
from collections.abc import Mapping
from statistics import fmean, variance

from tuneoff.spec import TrainSpec

Curve = Mapping[int, float]
"""A loss by step."""

# A loss has clearly fallen once it is lower by this share, and by this many nats.
_CLEAR_SHARE, _CLEAR_NATS = 0.03, 0.01
# Below this loss there is hardly room for another clear fall.
_LEARNT_NATS = 2 * _CLEAR_NATS
_FEWEST_POINTS = 3


def still_improving(spec: TrainSpec, validation: Curve, training: Curve, steps_per_epoch: int) -> bool | None:
    """Whether the loss fell clearly in the run's last part, and had not turned. None if that cannot be told.

    A rate that decays to zero flattens any curve, so that part holds the last quarter of the rate's sum.
    """
    if validation.get(spec.steps, math.inf) < _LEARNT_NATS:
        return False
    start = spec.steps * (0.75 if spec.train.schedule == "constant" else 0.5)
    before = {step: loss for step, loss in validation.items() if step <= 1.1 * start}
    if max(before, default=0) >= start / 2 and spec.steps in validation:
        last = validation[spec.steps]
        has_turned = last - min(validation.values()) > _clear_fall(last) / 2
        return not has_turned and min(before.values()) - last > _clear_fall(last)
    # Within the first pass every batch is new to the model, so its loss is as honest as a validation's.
    return _is_falling(training, spec.steps) if spec.steps <= steps_per_epoch else None


def _is_falling(training: Curve, steps: int) -> bool | None:
    """Compare the run's last third with the one before. None where the batches' noise hides the answer."""
    middle, last = (
        [loss for step, loss in training.items() if math.ceil(3 * step / steps) == third] for third in (2, 3)
    )
    if min(len(middle), len(last)) < _FEWEST_POINTS:
        return None
    fall, clear = fmean(middle) - fmean(last), _clear_fall(fmean(last))
    noise = 2 * math.sqrt(variance(middle) / len(middle) + variance(last) / len(last))
    if fall > max(clear, noise):
        return True
    return False if fall + noise < clear else None


def _clear_fall(loss: float) -> float:
    return max(_CLEAR_SHARE * loss, _CLEAR_NATS)
