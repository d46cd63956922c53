import math

import numpy as np
import pytest
from scipy import stats

from tuneoff import InputError
from tuneoff.compare import paired_difference, score_interval, smallest_visible_difference
from tuneoff.compare.intervals import proportion_interval, unpaired_difference


def bounds(interval):
    return pytest.approx((interval.low, interval.high), abs=1e-9)


def half_width(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return (high - low) / 2


@pytest.mark.parametrize(("correct", "items"), [(0, 50), (1, 3), (631, 1319), (50, 50)])
def test_one_seed_of_right_or_wrong_gets_wilsons_interval(correct, items):
    interval = score_interval([[1] * correct + [0] * (items - correct)])
    assert tuple(stats.binomtest(correct, items).proportion_ci(method="wilson")) == bounds(interval)


def test_graded_scores_add_item_and_seed_noise_in_quadrature():
    scores = np.random.default_rng(0).random((3, 40))
    half = math.hypot(half_width(scores.mean(axis=0)), half_width(scores.mean(axis=1)))
    assert (scores.mean() - half, scores.mean() + half) == bounds(score_interval(scores))


def test_one_seed_of_graded_scores_gets_the_paired_t_interval():
    a, b = np.random.default_rng(1).random((2, 30))
    assert tuple(stats.ttest_rel(a, b).confidence_interval()) == bounds(paired_difference([a], [b]))


def test_the_unpaired_difference_matches_newcombes_worked_example():
    # 56/70 - 48/80, by the hybrid score method (Newcombe 1998).
    difference = unpaired_difference(proportion_interval(56 / 70, 70), proportion_interval(48 / 80, 80))
    assert (difference.low, difference.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_swapping_the_sides_mirrors_the_difference():
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 2, (3, 60)), rng.integers(0, 2, (1, 60))
    mirrored = -paired_difference(b, a)
    assert (mirrored.low, mirrored.high) == bounds(paired_difference(a, b))


def test_agreeing_on_a_few_items_does_not_show_equality():
    assert paired_difference([[1, 0, 1]] * 2, [[1, 0, 1]] * 2).high > 0.3


def simulated_calls(seeds, seed_noise, gap):
    """The shares of 400 studies whose interval lies wholly above and wholly below zero."""
    rng = np.random.default_rng(seeds)
    above = below = 0
    for _ in range(400):
        difficulty = rng.normal(0, 1.5, 300)
        a, b = (
            difficulty + shift + rng.normal(0, seed_noise, (seeds, 1)) + rng.logistic(size=(seeds, 300)) > 0
            for shift in (gap, 0)
        )
        difference = paired_difference(a, b)
        above += difference.low > 0
        below += difference.high < 0
    return above / 400, below / 400


@pytest.mark.parametrize("seed_noise", [0, 0.5])
@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_equal_methods_are_told_apart_about_one_time_in_twenty_at_most(seeds, seed_noise):
    assert sum(simulated_calls(seeds, seed_noise, gap=0)) <= stats.binom.ppf(0.99, 400, 0.05) / 400


def test_a_large_true_gap_is_nearly_always_found():
    assert simulated_calls(seeds=3, seed_noise=0.05, gap=1.5)[0] > 0.9


def test_the_smallest_visible_difference_is_where_an_interval_leaves_zero():
    def difference(lead):
        wins, losses = 100 + lead // 2, 100 - lead // 2
        return paired_difference([[1] * wins + [0] * (1000 - wins)], [[0] * (1000 - losses) + [1] * losses])

    lead = round(smallest_visible_difference(1000) * 1000)
    assert difference(lead - 4).low < 0 < difference(lead + 4).low


@pytest.mark.parametrize(
    "scores", [[], [[1, 0], [1]], [[1, math.nan]], [[[1, 0]]], [["a", "b"]], [[1, 0, 1]]]
)
def test_misshapen_scores_are_refused(scores):
    with pytest.raises(InputError):
        paired_difference(scores, [[1, 0]])
