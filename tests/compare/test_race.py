import math

import numpy as np
import pytest
from compare.stored import LOSS, right, store_study

from tuneoff import InputError, compare_runs
from tuneoff.compare import decide, needs_seed, paired_difference
from tuneoff.store import JobFolder, StudyFolder


def answers(accuracies, *, items=1319, seeds=10, rng=0):
    """Each candidate's scores on common items, with some luck in every run."""
    rng = np.random.default_rng(rng)
    difficulty = rng.random(items)
    return {
        name: 1.0 * (difficulty + rng.normal(0, 0.25, (seeds, items)) < accuracy)
        for name, accuracy in accuracies.items()
    }


def race(scores, **options):
    seeds = dict.fromkeys(scores, 3)
    while (decision := decide({name: scores[name][: seeds[name]] for name in scores}, **options)).needs_seed:
        seeds |= {name: seeds[name] + 1 for name in decision.needs_seed}
    return decision, seeds


def test_a_loser_gets_no_more_seeds_and_the_cheapest_that_is_good_enough_ends_the_race():
    decision, seeds = race(answers({"poor": 0.3, "cheap": 0.5, "dear": 0.5}))
    assert (decision.kind, decision.pick, decision.futile) == ("tie", "cheap", False)
    assert seeds["poor"] == 3 < seeds["cheap"] == seeds["dear"] < 10
    assert [list(each.dropped) for each in decision.rounds] == [["poor"]] + [[]] * (seeds["cheap"] - 3)
    assert decision.rounds[0].dropped["poor"] in ("cheap", "dear")
    assert decision.rounds[0].regrets["cheap"] > 0.03 >= decision.regret


def test_the_race_goes_on_while_a_cheaper_survivor_may_be_good_enough():
    scores = {"cheap": [right(199), right(200), right(190)], "dear": [right(206)] * 3}
    decision = decide(scores, margin=0.05)
    assert (decision.kind, decision.pick, decision.needs_seed) == ("tie", "dear", ("cheap", "dear"))


def test_the_regret_between_two_is_the_least_high_end_of_any_round():
    scores = answers({"a": 0.5, "b": 0.5}, items=200)
    highs = [paired_difference(scores["b"][:seeds], scores["a"][:seeds]).high for seeds in range(3, 11)]
    regrets = [each.regrets["a"] for each in decide(scores).rounds]
    assert regrets == pytest.approx(np.minimum.accumulate(highs))


@pytest.mark.parametrize("seeds", [1, 2])
def test_everyone_runs_three_seeds_first(seeds):
    decision = decide({"a": [right(0)] * seeds, "b": [right(400)] * seeds})
    assert (decision.pick, decision.needs_seed) == ("b", ("a", "b"))
    assert (decision.kind, decision.regret) == (("undecided", math.inf) if seeds == 1 else ("winner", 0))


def test_two_seeds_need_more_than_their_own_interval():
    a, b = [right(300), right(304)], [right(200), right(200)]
    assert paired_difference(a, b).low > 0
    assert decide({"a": a, "b": b}).kind == "undecided"


def test_the_cap_ends_a_race_and_a_higher_one_reopens_it():
    scores = {"a": [right(100), right(300)] * 2, "b": [right(200)] * 4}
    assert decide(scores, max_seeds=4).needs_seed == ()
    assert not decide(scores, max_seeds=4).futile
    assert decide(scores, max_seeds=5).needs_seed == ("a", "b")


def test_seeds_that_cannot_make_up_for_few_items_are_not_run():
    decision, seeds = race(answers({"a": 0.5, "b": 0.5}, items=30))
    assert (decision.kind, decision.futile) == ("undecided", True)
    assert max(seeds.values()) <= 5


def test_later_seeds_that_clear_a_dropped_candidate_bring_it_back():
    scores = {"a": [right(200)] * 5, "b": [right(300)] * 3 + [right(0)] * 2}
    decision = decide(scores)
    assert decision.rounds[0].dropped == {"a": "b"}
    assert (decision.kind, set(decision.rounds[-1].regrets)) == ("undecided", {"a", "b"})


def test_one_that_seeds_do_not_change_can_win_and_is_never_asked_for_another():
    scores = answers({"fixed": 0.5, "trained": 0.52}, seeds=3)
    scores["fixed"] = scores["fixed"][:1]
    assert decide(scores, unseeded=["fixed"]).needs_seed == ("trained",)
    decision = decide({"a": [right(300)], "b": [right(200)]}, unseeded=["a", "b"])
    assert (decision.kind, decision.pick, decision.needs_seed) == ("winner", "a", ())


@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize(("factor", "shift"), [(100, 0), (1e-6, 0), (4, 1), (-1, 1), (-250, 0)])
def test_the_scores_units_and_direction_change_nothing(graded, factor, shift):
    scores = answers({"a": 0.5, "b": 0.51, "c": 0.3}, items=300)
    if graded:
        noise = np.random.default_rng(1).gamma(2, size=300)
        scores = {name: each + noise for name, each in scores.items()}
    plain, seeds = race(scores)
    scaled = {name: factor * each + shift for name, each in scores.items()}
    other, other_seeds = race(scaled, margin=0.03 * abs(factor), higher_is_better=factor > 0)
    assert (other.kind, other.pick, other_seeds) == (plain.kind, plain.pick, seeds)
    assert other.regret == pytest.approx(plain.regret * abs(factor))


def test_a_lead_in_one_document_is_no_win():
    scores = {"a": [right(100)] * 3, "b": [right(140)] * 3}
    assert decide(scores).kind == "winner"
    assert decide(scores, groups=np.arange(400) // 50).kind != "winner"


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({}, {}, "at least one candidate"),
        ({"a": [[1, 0]], "b": [[1, 0, 1]]}, {}, "same items"),
        ({"a": [[1, 0]]}, {"groups": [1]}, "one for each of the 2 items"),
        ({"a": [[1, 0]]}, {"margin": -1}, "margin"),
        ({"a": [[1, 0]]}, {"max_seeds": 0}, "max_seeds"),
        ({"lora": [[1, 0]]}, {"unseeded": ["lroa"]}, "Did you mean 'lora'"),
        ({"a": [[1, 0]] * 2}, {"unseeded": ["a"]}, "one row"),
    ],
)
def test_bad_arguments_are_explained(scores, options, message):
    with pytest.raises(InputError, match=message):
        decide(scores, **options)


def named(out, candidates, **study):
    folder = StudyFolder(store_study(out, candidates, **{"max_seeds": 10} | study))
    return needs_seed(folder, folder.read_manifest())


@pytest.mark.parametrize("is_loss", [False, True])
def test_a_stored_race_is_the_one_that_decide_runs(tmp_path, is_loss):
    scores = answers({"poor": 0.2, "cheap": 0.5, "dear": 0.5}, items=400)
    expected, expected_seeds = race(scores, margin=0.04)
    stored = {name: (1 - each if is_loss else each).tolist() for name, each in reversed(scores.items())}
    costs = {name: {"peak_memory_bytes": 2**place} for place, name in enumerate(scores)}
    study = {"results": costs, "margin": 0.04} | ({"metric": LOSS} if is_loss else {})
    seeds = dict.fromkeys(scores, 3)
    while more := named(tmp_path, {name: each[: seeds[name]] for name, each in stored.items()}, **study):
        seeds |= {name: seeds[name] + 1 for name in more}
    comparison = compare_runs(tmp_path)
    assert max(seeds.values()) > 3
    assert (comparison.verdict.kind, comparison.verdict.pick, seeds) == (
        expected.kind,
        expected.pick,
        expected_seeds,
    )
    assert comparison.verdict.regret == pytest.approx(expected.regret)
    assert [each["dropped"] for each in comparison.to_dict()["race"]] == [
        each.dropped for each in expected.rounds
    ]


NOISY = [right(150), right(250), right(200)]


def test_fixed_seeds_get_no_more(tmp_path):
    assert named(tmp_path, {"a": NOISY, "b": NOISY[::-1]}) == ("a", "b")
    assert named(tmp_path, {"a": NOISY, "b": NOISY[::-1]}, max_seeds=None) == ()


def test_a_failed_seed_ends_a_candidates_race_and_frees_those_that_it_dropped(tmp_path):
    scores = {
        "fails": [right(300)] * 3,
        "dropped": [right(200)] * 3,
        "noisy": [right(200), right(380), right(290)],
    }
    assert named(tmp_path, scores) == ("fails", "noisy")
    scores |= {"fails": [*scores["fails"], "diverged"], "noisy": [*scores["noisy"], right(290)]}
    assert named(tmp_path, scores) == ("dropped",)


def test_an_unchanged_run_is_read_once_and_a_changed_one_again(tmp_path, monkeypatch):
    assert named(tmp_path, {"a": NOISY, "b": NOISY[::-1]}) == ("a", "b")
    folder = StudyFolder(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(JobFolder, "read_predictions")
        assert needs_seed(folder, folder.read_manifest()) == ("a", "b")
    assert named(tmp_path, {"a": [right(9)] * 3, "b": [right(390)] * 3}) == ()


def test_in_the_middle_of_a_round_the_pick_is_a_survivor(tmp_path):
    scores = {
        "poor": [right(5)] * 3,
        "a": [right(300)] * 3 + ["pending"],
        "b": [right(299)] * 3 + ["pending"],
    }
    verdict = compare_runs(store_study(tmp_path, scores, max_seeds=10)).verdict
    assert (verdict.kind, verdict.pick, verdict.contenders) == ("undecided", "a", ("b",))
