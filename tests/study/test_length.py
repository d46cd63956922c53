import pytest

from tuneoff.spec import TrainSettings
from tuneoff.study.length import settle_length


def settled(rows, validation_rows=1, **given):
    train = settle_length(TrainSettings(**given), rows, validation_rows)
    return train.steps, train.select, train.eval_every


@pytest.mark.parametrize(
    ("rows", "validation_rows", "steps", "every"),
    [(36, 4, 30, 3), (400, 50, 150, 15), (9000, 1000, 3375, 338), (400_000, 1000, 5000, 500)],
)
def test_the_default_is_three_passes_within_bounds_and_keeps_the_best(rows, validation_rows, steps, every):
    assert settled(rows, validation_rows) == (steps, "best", every)


def test_a_given_length_keeps_the_last_and_settles_nothing_else():
    assert settle_length(TrainSettings(steps=40), 100, 10) == TrainSettings(steps=40)
    assert settle_length(TrainSettings(epochs=2, select="last"), 160, 10) == TrainSettings(steps=40)
    assert settled(36, select="last") == (30, None, None)


def test_a_short_run_that_keeps_its_best_has_several_to_choose_from():
    assert settled(9000, 10, steps=40, select="best") == (40, "best", 4)
    assert settled(9000, 1000, steps=40, select="best") == (40, "best", 10)
    assert settled(9000, steps=2, select="best") == (2, "best", 1)
    assert settled(9000, steps=40, select="best", eval_every=7) == (40, "best", 7)


def test_the_default_outlasts_a_warm_up_given_in_steps():
    assert settled(36, warmup=100)[0] == 200
