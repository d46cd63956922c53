import math

import numpy as np
import pytest
from scipy import stats

from tuneoff import InputError
from tuneoff.compare import paired_difference, score_interval, smallest_visible_difference
from tuneoff.compare.gaps import gaps
from tuneoff.compare.intervals import IntervalOptions, Sample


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
    difference = gaps([Sample(np.array([56 / 70]), 70)], [Sample(np.array([48 / 80]), 80)]).at(0, 0)
    assert (difference.low, difference.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_swapping_the_sides_mirrors_the_difference():
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 2, (3, 60)), rng.integers(0, 2, (1, 60))
    mirrored = -paired_difference(b, a)
    assert (mirrored.low, mirrored.high) == bounds(paired_difference(a, b))


def test_agreeing_on_a_few_items_does_not_show_equality():
    assert paired_difference([[1, 0, 1]] * 2, [[1, 0, 1]] * 2).high > 0.3


def test_agreeing_on_a_few_graded_items_does_not_either():
    assert paired_difference([[1, 0.5, 1, 0.8]] * 2, [[1, 0.5, 1, 0.8]] * 2).high > 0.3


def test_a_graded_share_near_its_ceiling_keeps_a_width_and_stays_below_one():
    interval = score_interval([[1.0] * 49 + [0.9]])
    assert interval.low < 0.96
    assert interval.high == 1


@pytest.mark.parametrize("items", [50, 100, 200, 500])
def test_rare_one_sided_disagreements_are_covered(items):
    # With a true gap of p, the number of items that only `a` gets right is binomial.
    for wins in range(12):
        high = paired_difference([[1] * wins + [0] * (items - wins)], [[0] * items]).high
        assert stats.binom.cdf(wins, items, high) < 0.05


def test_paired_seeds_and_items_add_in_quadrature():
    a, b = np.random.default_rng(3).random((2, 4, 30))
    half = math.hypot(half_width((a - b).mean(axis=0)), half_width((a - b).mean(axis=1)))
    assert ((a - b).mean() - half, (a - b).mean() + half) == bounds(paired_difference(a, b))


def test_seeds_are_paired_by_their_values_not_their_places():
    a, b = np.random.default_rng(4).random((2, 3, 30))
    shuffled = gaps([Sample.of(a, [5, 6, 7])], [Sample.of(b[[2, 0, 1]], [7, 5, 6])]).at(0, 0)
    assert (shuffled.low, shuffled.high) == bounds(paired_difference(a, b))


def test_other_seeds_are_not_paired():
    a, b = np.random.default_rng(5).random((2, 3, 30))
    half = math.hypot(*map(half_width, [(a - b).mean(axis=0), a.mean(axis=1), b.mean(axis=1)]))
    difference = gaps([Sample.of(a, [0, 1, 2])], [Sample.of(b, [3, 4, 5])]).at(0, 0)
    assert ((a - b).mean() - half, (a - b).mean() + half) == bounds(difference)


def test_a_table_of_gaps_holds_what_each_pair_gives_alone():
    rng = np.random.default_rng(6)
    samples = [Sample.of(rng.integers(0, 2, (seeds, 40))) for seeds in (3, 1, 3, 2)]
    samples += [Sample.of(rng.random((3, 40))), Sample(np.array([0.4, 0.5]), 40)]
    table = gaps(samples[1:], samples)
    for row, column in np.ndindex(table.mean.shape):
        alone = gaps([samples[1 + row]], [samples[column]]).at(0, 0)
        # A candidate beside itself has a width of zero, up to the square root of a rounding error.
        in_table = (table.low[row, column], table.high[row, column])
        assert (alone.low, alone.high) == pytest.approx(in_table, abs=1e-7)


@pytest.mark.parametrize(("seeds", "items"), [(40, 300), (10, 3000), (40, 3000)])
def test_a_projected_interval_is_as_wide_as_the_larger_study_gives(seeds, items):
    rng = np.random.default_rng(7)
    projected, real = [], []
    for _ in range(12):
        a, b = (rng.normal(0, 0.3, (1, items)) + rng.normal(0, 0.1, (seeds, 1)) for _ in range(2))
        a += rng.normal(size=a.shape)
        reach = IntervalOptions(more_seeds=seeds - 10, more_items=items - 300)
        small = gaps([Sample.of(a[:10, :300])], [Sample.of(b[:10, :300])], reach).at(0, 0)
        large = paired_difference(a, b)
        projected.append(small.high - small.low)
        real.append(large.high - large.low)
    assert np.mean(projected) == pytest.approx(np.mean(real), rel=0.15)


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
