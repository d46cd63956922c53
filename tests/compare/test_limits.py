import math

import pytest
from compare.stored import right, store_study

from tuneoff import InputError, compare_runs
from tuneoff.compare import Limits

SCORES = {"full": [right(390)] * 2, "lora": [right(300)] * 2, "ia3": [right(200)] * 2}
COSTS = {
    "full": {"peak_memory_bytes": 30 * 2**30, "checkpoint_bytes": 6 * 10**9, "forgetting": 0.5},
    "lora": {"peak_memory_bytes": 24 * 2**30, "checkpoint_bytes": 51 * 10**6, "forgetting": 0.2},
    "ia3": {"peak_memory_bytes": 25 * 2**30, "checkpoint_bytes": 10**6, "forgetting": -0.01},
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return store_study(tmp_path_factory.mktemp("limits"), SCORES, baseline=right(10), results=COSTS)


@pytest.mark.parametrize(
    ("limits", "pick", "ruled_out"),
    [
        ({}, "full", []),
        ({"max_memory": "24GiB"}, "lora", ["full", "ia3"]),
        ({"max_size": "50MiB"}, "lora", ["full"]),
        ({"max_size": "50MB"}, "ia3", ["full", "lora"]),
        ({"max_forgetting": 0}, "ia3", ["full", "lora"]),
        ({"max_memory": "24GiB", "max_forgetting": 0.1}, None, ["full", "lora", "ia3"]),
    ],
)
def test_the_pick_is_the_best_that_fits_and_the_others_stay_in_the_table(stored, limits, pick, ruled_out):
    comparison = compare_runs(stored, **limits)
    assert (comparison.verdict.kind, comparison.verdict.pick) == ("winner" if pick else "undecided", pick)
    assert [row.name for row in comparison.candidates if row.over_limits] == ruled_out
    assert all(f"{name} (" in comparison.verdict.text for name in ruled_out)


def test_the_verdict_says_by_how_much_a_limit_is_broken(stored):
    assert "full (memory 30.0 GiB over 26.0 GiB)" in compare_runs(stored, max_memory="26GiB").verdict.text


def test_the_fronts_hold_what_is_over_the_limits_and_omit_what_was_not_measured(stored):
    assert compare_runs(stored, max_size="50MB").pareto == {
        "peak_memory_bytes": ["full", "lora"],
        "checkpoint_bytes": ["full", "lora", "ia3"],
        "train_seconds": [],
    }


@pytest.mark.parametrize("forgetting", [None, math.nan])
def test_a_cost_that_was_not_measured_is_not_shown_to_fit(tmp_path, forgetting):
    store_study(tmp_path, SCORES, results=COSTS | {"full": {"forgetting": forgetting}})
    comparison = compare_runs(tmp_path, max_forgetting=1)
    assert comparison.verdict.pick == "lora"
    assert comparison.candidates[0].over_limits == ("forgetting not measured",)


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ("1KiB", 1024),
        ("1.5 gb", 1_500_000_000),
        ("2G", 2 * 10**9),
        ("1e6", 10**6),
        ("7B", 7),
        (2.0**20, 2**20),
    ],
)
def test_sizes_are_read_in_their_standard_units(given, count):
    assert Limits.parse(given, None, None).peak_memory_bytes == count


@pytest.mark.parametrize("given", ["", "much", "-1GiB", "0", "1,5GB", "24GiG", math.inf, True])
def test_what_is_no_size_is_refused_with_an_example(given):
    with pytest.raises(InputError, match=r"--max-size: .* such as 24GiB"):
        Limits.parse(None, given, None)
