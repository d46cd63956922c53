import math

import numpy as np
import pytest
from scipy import stats

from tuneoff import InputError
from tuneoff.compare import paired_difference, score_interval, smallest_visible_difference
from tuneoff.compare.gaps import differences, gaps_by_seed
from tuneoff.compare.intervals import Sample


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


def test_the_difference_of_totals_holds_newcombes_interval_and_nears_walds():
    # 9/10 - 3/10, by the hybrid score method (Newcombe 1998), and 560/700 - 420/700 by Wald's.
    small = differences([Sample(np.array([0.9]), 10), Sample(np.array([0.3]), 10)])[0, 1]
    assert small.low < 0.1705 < 0.8090 < small.high
    large = differences([Sample(np.array([0.8]), 700), Sample(np.array([0.6]), 700)])[0, 1]
    assert large.high - 0.2 == pytest.approx(1.96 * math.sqrt((0.16 + 0.24) / 700), rel=0.01)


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


def random_answers(rng, seeds, items, seed_noise=0.0):
    return rng.random((seeds, items)) < 0.5 + seed_noise * rng.standard_normal((seeds, 1))


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0), (3, 0.1), (7, 0.1)])
def test_a_gap_follows_the_documented_formula(seeds, seed_noise):
    rng, items = np.random.default_rng(seeds), 80
    a, b = (random_answers(rng, seeds, items, seed_noise) for _ in range(2))
    table = 1.0 * a - b
    d, by_seed, by_item = table.mean(), table.mean(axis=1), table.mean(axis=0)
    over_seeds = by_seed.var(ddof=1) / seeds
    over_items = (((by_item - d) ** 2).sum() + 4 * (1 + d * d * items / (items + 4))) / (83 * 84)
    residual = ((table - by_seed[:, None] - by_item + d) ** 2).sum() / ((seeds - 1) * 79 * items * seeds)
    half = math.hypot(
        stats.t.isf(0.025, items + 3) * math.sqrt(max(over_items, residual) - residual / 2),
        stats.t.isf(0.02 / (seeds - 1), seeds - 1) * math.sqrt(max(over_seeds, residual) - residual / 2),
    )
    assert (max(d - half, -1), min(d + half, 1)) == bounds(paired_difference(a, b))


def test_a_gap_is_over_common_seeds_and_a_lone_row_meets_them_all():
    rng = np.random.default_rng(5)
    a, b, fixed = (random_answers(rng, seeds, 40) for seeds in (5, 3, 1))
    assert paired_difference(a, b) == paired_difference(a[:3], b)
    assert paired_difference(a, fixed) == paired_difference(a, fixed.repeat(5, axis=0))


def test_a_table_of_gaps_holds_what_each_pair_gives_alone():
    rng = np.random.default_rng(6)
    samples = [Sample.of(random_answers(rng, seeds, 40)) for seeds in (3, 1, 4, 2)]
    samples.append(Sample(np.array([0.4, 0.5]), 40))
    for (row, column), gap in differences(samples).items():
        assert (gap.low, gap.high) == bounds(differences([samples[row], samples[column]])[0, 1])


@pytest.mark.parametrize(("seeds", "items"), [(40, 300), (10, 3000), (40, 3000)])
def test_a_projected_interval_is_as_wide_as_the_larger_study_gives(seeds, items):
    rng = np.random.default_rng(7)
    projected, real = [], []
    for _ in range(12):
        a, b = (rng.normal(0, 0.3, (1, items)) + rng.normal(0, 0.1, (seeds, 1)) for _ in range(2))
        a += rng.normal(size=a.shape)
        small = gaps_by_seed([Sample.of(a[:10, :300]), Sample.of(b[:10, :300])])[-1]
        projected.append(small.projected(np.full((2, 2), seeds), items / 300).half_width()[0, 1])
        large = paired_difference(a, b)
        real.append(large.high - large.mean)
    assert np.mean(projected) == pytest.approx(np.mean(real), rel=0.15)


def test_copies_within_a_group_add_no_certainty():
    a, b = np.random.default_rng(8).normal(size=(2, 3, 30))
    groups = np.repeat([f"document {number}" for number in range(30)], 5)
    gap = paired_difference(a.repeat(5, axis=1), b.repeat(5, axis=1), groups)
    assert (gap.low, gap.high) == bounds(paired_difference(a, b))
    own = score_interval(a.repeat(5, axis=1), groups)
    assert (own.low, own.high) == bounds(score_interval(a))


def test_one_group_shows_nothing():
    own, gap = score_interval([[1, 0, 1]], [7] * 3), paired_difference([[1, 1, 1]], [[0, 0, 0]], [7] * 3)
    assert (own.low, own.high, gap.low, gap.high) == (0, 1, -1, 1)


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
