from itertools import islice

import numpy as np
import pytest

from tuneoff.model.examples import step_order


def epochs(steps, rows):
    return np.concatenate(steps).reshape(-1, rows).tolist()


def test_a_short_file_is_reshuffled_for_as_many_steps_as_are_asked():
    steps = list(islice(step_order(np.ones(8, dtype=int), 2, seed=0, bucket_factor=None), 100))
    assert {len(step) for step in steps} == {2}
    assert all(sorted(epoch) == list(range(8)) for epoch in epochs(steps, 8))
    assert len(set(map(tuple, epochs(steps, 8)))) > 20


@pytest.mark.parametrize("bucket_factor", [None, 2, 20])
def test_every_epoch_holds_each_row_once(bucket_factor):
    lengths = np.random.default_rng(0).integers(1, 99, 50)
    steps = list(islice(step_order(lengths, 4, seed=3, bucket_factor=bucket_factor), 3 * 13))
    assert [sorted(epoch) for epoch in epochs(steps, 50)] == [list(range(50))] * 3


def test_bucketing_puts_rows_of_like_length_in_one_step():
    steps = islice(step_order(np.arange(48), 4, seed=0, bucket_factor=20), 12)
    assert {int(np.ptp(step)) for step in steps} == {3}


def test_the_order_follows_from_the_seed():
    first, again, other = (next(step_order(np.ones(50), 8, seed, None)).tolist() for seed in (1, 1, 2))
    assert first == again != other
