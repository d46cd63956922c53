import random

import pytest

from tuneoff.spec import TrainSettings, TrainSpec
from tuneoff.train.convergence import still_improving


def spec(steps, **settings):
    return TrainSpec.model_construct(train=TrainSettings(steps=steps, **settings))


@pytest.mark.parametrize(
    ("losses", "schedule", "expected"),
    [
        ([3.0, 2.0, 1.5, 1.49], "cosine", True),
        ([1.0, 0.1, 0.02, 0.01], "cosine", False),
        ([3.0, 2.0, 1.5, 1.49], "constant", False),
        ([3.0, 2.0, 1.5, 1.3], "constant", True),
        ([3.0, 1.0, 0.99, 0.98], "cosine", False),
        ([3.0, 2.0, 1.0, 1.2], "cosine", False),
        ([1.0, 0.008, 0.004, 0.002], "cosine", False),
    ],
    ids=["flat by decay", "learnt", "flat", "falling", "converged", "overfitting", "nothing left to learn"],
)
def test_validations_tell_whether_a_run_was_still_improving(losses, schedule, expected):
    validation = dict(zip((25, 50, 75, 100), losses, strict=True))
    assert still_improving(spec(100, schedule=schedule), validation, {}, 10) is expected


@pytest.mark.parametrize("validation", [{60: 1.0}, {50: 2.0, 60: 1.0}, {5: 2.0, 60: 1.0}])
def test_without_a_validation_near_the_middle_repeated_rows_tell_nothing(validation):
    training = {step: 1 / step for step in range(1, 61)}
    assert still_improving(spec(60), validation, training, 20) is None


@pytest.mark.parametrize(("fall", "noise", "expected"), [(1, 0.1, True), (0, 0.005, False), (0.1, 0.5, None)])
def test_within_the_first_pass_the_training_loss_stands_in(fall, noise, expected):
    draw = random.Random(0)
    training = {step: 2 - fall * step / 30 + draw.gauss(0, noise) for step in range(1, 31)}
    assert still_improving(spec(30), {30: 1.0}, training, 30) is expected
