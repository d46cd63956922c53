import math

import pytest
from compare.stored import LOSS, right, store_study
from hypothesis import given
from hypothesis import strategies as st

from tuneoff import compare_runs
from tuneoff.compare import paired_difference
from tuneoff.compare.pareto import pareto_front

COSTS = {
    "a": {"peak_memory_bytes": 900, "checkpoint_bytes": 10, "train_seconds": 5.0},
    "b": {"peak_memory_bytes": 100, "checkpoint_bytes": 20, "train_seconds": 9.0},
}


def verdict_of(out, candidates, **study):
    return compare_runs(store_study(out, candidates, **study)).verdict


def test_a_clear_lead_over_every_rival_wins(tmp_path):
    verdict = verdict_of(tmp_path, {"b": [right(200), right(202)], "a": [right(360), right(361)]})
    assert (verdict.kind, verdict.pick) == ("winner", "a")


@pytest.mark.parametrize(("prefer", "pick"), [("memory", "b"), ("size", "a"), ("time", "a")])
def test_candidates_within_the_margin_tie_and_the_cheapest_is_picked(tmp_path, prefer, pick):
    store_study(tmp_path, {"a": [right(301)] * 2, "b": [right(300)] * 2}, results=COSTS)
    verdict = compare_runs(tmp_path, prefer=prefer).verdict
    assert (verdict.kind, verdict.pick) == ("tie", pick)


def test_a_smaller_margin_turns_a_tie_into_undecided(tmp_path):
    store_study(tmp_path, {"a": [right(301)] * 2, "b": [right(300)] * 2})
    assert compare_runs(tmp_path, margin=0.001).verdict.kind == "undecided"


def test_a_lead_within_the_seed_noise_is_undecided(tmp_path):
    verdict = verdict_of(tmp_path, {"a": [right(390), right(210)], "b": [right(250), right(251)]})
    assert (verdict.kind, verdict.pick) == ("undecided", "a")


def test_one_seed_never_wins(tmp_path):
    verdict = verdict_of(tmp_path, {"a": [right(400)], "b": [right(0)]})
    assert (verdict.kind, verdict.pick) == ("undecided", "a")
    assert "seed noise is unknown" in verdict.text


def test_a_lone_candidate_is_judged_against_the_untrained_model(tmp_path):
    assert verdict_of(tmp_path / "1", {"a": [right(300)] * 2}, baseline=right(10)).kind == "winner"
    no_better = verdict_of(tmp_path / "2", {"a": [right(300)] * 2}, baseline=right(300))
    assert no_better.kind == "undecided"
    assert "beat the untrained model" in no_better.text


def test_the_lower_loss_wins_and_leads_the_front(tmp_path):
    losses = {"a": [[2.0, 2.2, 2.1] * 9] * 2, "b": [[1.0, 1.3, 1.1] * 9] * 2}
    comparison = compare_runs(store_study(tmp_path, losses, metric=LOSS, results=COSTS))
    assert (comparison.verdict.kind, comparison.verdict.pick) == ("winner", "b")
    assert comparison.pareto["peak_memory_bytes"] == ["b"]
    assert comparison.pareto["train_seconds"] == ["b", "a"]


@pytest.mark.parametrize("status", ["diverged", "out_of_memory", "failed", "canceled", "pending"])
def test_a_candidate_with_an_unfinished_seed_stays_in_the_table_and_cannot_win(tmp_path, status):
    store_study(tmp_path, {"a": [right(400), status], "b": [right(100)] * 2}, results=COSTS)
    comparison = compare_runs(tmp_path)
    assert [(row.name, row.status) for row in comparison.candidates] == [("a", status), ("b", "done")]
    assert comparison.verdict.pick == "b"
    assert all(front == ["b"] for front in comparison.pareto.values())


@pytest.mark.parametrize(
    ("status", "kind"), [("failed", "winner"), ("canceled", "undecided"), ("pending", "undecided")]
)
def test_no_winner_is_named_while_a_rival_has_yet_to_finish(tmp_path, status, kind):
    scores = {"a": [right(400), status], "b": [right(300)] * 2, "c": [right(100)] * 2}
    verdict = verdict_of(tmp_path, scores)
    assert (verdict.kind, verdict.pick) == (kind, "b")


def test_a_rival_with_one_seed_is_named_as_the_cause(tmp_path):
    verdict = verdict_of(tmp_path, {"a": [right(400)] * 3, "b": [right(0)]})
    assert "with one seed of b the seed noise is unknown" in verdict.text


def test_nothing_is_picked_when_nothing_finished(tmp_path):
    verdict = verdict_of(tmp_path, {"a": ["failed"]})
    assert (verdict.kind, verdict.pick) == ("undecided", None)


@given(st.dictionaries(st.text(max_size=2), st.tuples(st.integers(0, 4), st.integers(0, 4))))
def test_the_front_is_what_no_other_point_dominates(points):
    undominated = {
        name
        for name, (good, cost) in points.items()
        if not any(g >= good and c <= cost and (g, c) != (good, cost) for g, c in points.values())
    }
    assert set(pareto_front(points)) == undominated


def test_a_rival_that_is_shown_worse_neither_joins_nor_blocks_a_tie(tmp_path):
    scores = {"a": [right(301)] * 2, "b": [right(300)] * 2, "c": [right(100)] * 2}
    verdict = verdict_of(tmp_path, scores, results=COSTS | {"c": {"peak_memory_bytes": 1}})
    assert (verdict.kind, verdict.pick, verdict.contenders) == ("tie", "b", ("a",))


def test_a_winner_names_a_cheaper_rival_whose_loss_does_not_matter(tmp_path):
    scores = {"a": [right(1020, of=2000)] * 2, "b": [right(1000, of=2000)] * 2}
    verdict = verdict_of(tmp_path, scores, results=COSTS)
    assert (verdict.kind, verdict.pick, [each.name for each in verdict.cheaper]) == ("winner", "a", ["b"])


NOISY = {"a": [right(320), right(300), right(280)], "b": [right(270), right(280), right(260)]}


def test_an_undecided_verdict_names_a_cheaper_contender_with_the_most_it_could_cost(tmp_path):
    verdict = verdict_of(tmp_path, NOISY, results=COSTS)
    most = paired_difference(NOISY["a"], NOISY["b"]).high
    assert (verdict.kind, verdict.pick) == ("undecided", "a")
    assert [(each.name, each.worse_by_at_most) for each in verdict.cheaper] == [("b", pytest.approx(most))]
    assert f"b (at most {most:.3f} worse)" in verdict.text


def test_seeds_are_advised_where_seeds_are_the_noise_and_they_settle_it(tmp_path):
    verdict = verdict_of(tmp_path / "first", NOISY)
    assert verdict.more_test_items is None
    assert f"about {verdict.more_seeds} more seed" in verdict.text
    again = {name: (seeds * 9)[: 3 + verdict.more_seeds] for name, seeds in NOISY.items()}
    assert verdict_of(tmp_path / "again", again).kind != "undecided"


def test_items_are_advised_where_items_are_the_noise_and_they_settle_it(tmp_path):
    def scores(copies):
        return {"a": [right(12, of=20) * copies] * 3, "b": [right(10, of=20) * copies] * 3}

    verdict = verdict_of(tmp_path / "first", scores(1))
    assert (verdict.kind, verdict.more_seeds) == ("undecided", None)
    copies = 1 + math.ceil(verdict.more_test_items / 20)
    assert verdict_of(tmp_path / "again", scores(copies)).kind != "undecided"


def test_a_winner_that_is_worse_than_the_untrained_model_is_said_to_be(tmp_path):
    verdict = verdict_of(tmp_path, {"a": [right(200)] * 2, "b": [right(9)] * 2}, baseline=right(300))
    assert "a is not shown to beat the untrained model (0.750)" in verdict.text


@pytest.mark.parametrize(("prefer", "doubted"), [("memory", True), ("time", True), ("size", False)])
def test_a_tie_broken_by_costs_from_unlike_machines_says_so(tmp_path, prefer, doubted):
    results = COSTS | {"b": COSTS["b"] | {"hardware": "T4"}}
    store_study(tmp_path, {"a": [right(301)] * 2, "b": [right(300)] * 2}, results=results)
    assert ("different hardware" in compare_runs(tmp_path, prefer=prefer).verdict.text) == doubted
