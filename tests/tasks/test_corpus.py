import numpy as np
import pytest
from sklearn.metrics import f1_score

from tuneoff.tasks.scoring.corpus import leave_one_out


def test_macro_f1_without_each_group_is_scikit_learns_on_the_rest():
    rng = np.random.default_rng(0)
    true = rng.zipf(1.7, 60).astype(str)  # Some classes have one item, and go with its group.
    predicted = np.where(rng.random(60) < 0.6, true, rng.integers(1, 12, 60).astype(str))
    groups = np.arange(60) % 17
    whole, without = leave_one_out(
        "macro-f1", [[[a], [b]] for a, b in zip(true, predicted, strict=True)], groups
    )
    assert whole == pytest.approx(f1_score(true, predicted, average="macro"))
    assert without == pytest.approx(
        [f1_score(true[groups != each], predicted[groups != each], average="macro") for each in range(17)]
    )
