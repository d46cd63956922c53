"""Baselines, candidates that train nothing, groups, and several metrics."""

import numpy as np
import pytest
from compare.stored import EXACT, right, store_run, store_study
from sklearn.metrics import f1_score

from tuneoff import compare_runs
from tuneoff.compare import needs_seed, paired_difference, score_interval
from tuneoff.report.document import Document
from tuneoff.spec import GenerateSpec, MetricRef, PredictSpec, Seen
from tuneoff.spec.sources import Classical, Outputs
from tuneoff.store import PlannedCandidate, StudyFolder

MACRO_F1 = MetricRef(name="macro-f1", fingerprint="macro-f1", higher_is_better=True)


def add(out, name, seeds, *, baseline=False, **run):
    """Add files of outputs to a study's candidates, or `tfidf` to its baselines."""
    runs = []
    for seed, scores in enumerate(seeds):
        source = Outputs(file="f", outputs_digest=f"{name}{seed}", seed=seed if len(seeds) > 1 else None)
        source = Classical(classical="tfidf", data_digest="rows") if baseline else source
        spec = {"source": source, "baseline": baseline} | run.get("spec", {})
        runs.append(store_run(out, name, scores, **run | {"spec": spec}).path.name)
    manifest, key = StudyFolder(out).read_manifest(), "baselines" if baseline else "candidates"
    added = (*getattr(manifest, key), PlannedCandidate(name=name, runs=runs))
    StudyFolder(out).write_manifest(manifest.model_copy(update={key: added}))
    return out


def test_a_file_of_outputs_wins_with_its_one_run_whatever_the_limits(tmp_path):
    add(store_study(tmp_path, {"lora": [right(200)] * 3}), "vendor", [right(300)], test_seconds=8.0)
    comparison = compare_runs(tmp_path)
    assert (comparison.verdict.kind, comparison.verdict.pick, comparison.verdict.regret) == (
        "winner",
        "vendor",
        0,
    )
    rows = [(row.kind, row.model, row.seconds_per_answer) for row in comparison.candidates]
    assert rows == [("trained", "some/model", None), ("outputs", None, 0.02)]
    assert compare_runs(tmp_path, max_memory=1, max_size=1, max_forgetting=0).verdict.pick == "vendor"


def test_a_file_of_outputs_alone_gives_its_score(tmp_path):
    add(store_study(tmp_path, {}, baselines=()), "vendor", [right(312)])
    verdict = compare_runs(tmp_path).verdict
    assert (verdict.pick, verdict.text) == ("vendor", "vendor scores 0.780, and has no rival.")


def test_what_trains_nothing_is_the_cheapest(tmp_path):
    store_study(tmp_path, {"lora": [right(301)] * 3}, results={"lora": {"peak_memory_bytes": 1}})
    verdict = compare_runs(add(tmp_path, "vendor", [right(300)])).verdict
    assert (verdict.kind, verdict.pick) == ("tie", "vendor")
    assert "It needs no training." in verdict.text


def test_a_trained_candidate_runs_no_more_seeds_than_its_rival_has_files(tmp_path):
    files = [right(150), right(250), right(200), right(200)]
    for seeds, expected in ((3, ("lora",)), (4, ())):
        store_study(
            tmp_path,
            {"lora": [right(170), right(310), right(240), right(240)][:seeds]},
            max_seeds=10,
            margin=0,
        )
        folder = StudyFolder(add(tmp_path, "files", files))
        assert needs_seed(folder, folder.read_manifest()) == expected


def test_against_a_few_noisy_files_the_advice_is_more_files_and_not_more_training(tmp_path):
    store_study(tmp_path, {"lora": [right(200)] * 3}, max_seeds=10)
    verdict = compare_runs(add(tmp_path, "vendor", [right(150), right(250), right(200)])).verdict
    assert (verdict.bottleneck, verdict.command) == ("seeds", None)
    assert verdict.text.endswith("give more files of outputs for vendor.")


def test_a_baseline_that_is_entered_as_a_candidate_is_still_the_one_to_beat(tmp_path):
    store_study(tmp_path, {"lora": [right(240), right(220), right(230)]}, baseline=right(0))
    source = Classical(classical="tfidf", data_digest="rows")
    verdict = compare_runs(add(tmp_path, "tfidf", [right(210)], spec={"source": source})).verdict
    assert (verdict.pick, verdict.best_baseline, verdict.unbeaten_baselines) == ("lora", "tfidf", ("tfidf",))


def test_the_verdict_names_the_baselines_that_the_pick_does_not_beat(tmp_path):
    scores = {"lora": [right(200)] * 3, "ia3": [right(100)] * 3}
    add(store_study(tmp_path, scores, baseline=right(0)), "tfidf", [right(240)], baseline=True)
    document, gain = compare_runs(tmp_path).to_dict(), paired_difference(scores["lora"], [right(240)])
    verdict = document["verdict"]
    assert (verdict["unbeaten_baselines"], verdict["best_baseline"]) == (["tfidf"], "tfidf")
    assert verdict["gain"] == pytest.approx({"mean": -0.1, "low": gain.low, "high": gain.high})
    assert "lora is not shown to beat tfidf (0.600)" in verdict["text"]
    baselines = [(row["name"], row["model"], row["score"]["mean"]) for row in document["baselines"]]
    assert baselines == [("untrained", "some/model", 0), ("tfidf", None, 0.6)]
    assert document["baseline"] == document["baselines"][0]
    loose = compare_runs(tmp_path / "runs")
    assert (loose.verdict.unbeaten_baselines, loose.baseline.name) == (("tfidf",), "untrained")


def test_a_pick_that_beats_every_baseline_gives_its_gain_over_the_best(tmp_path):
    add(
        store_study(tmp_path, {"lora": [right(300)] * 3}, baseline=right(0)),
        "tfidf",
        [right(240)],
        baseline=True,
    )
    verdict = compare_runs(tmp_path).verdict
    assert verdict.unbeaten_baselines == ()
    assert "0.150 better than the best baseline, tfidf" in verdict.text


@pytest.mark.parametrize(("rows_digest", "kind"), [("rows", "winner"), ("others", "undecided")])
def test_runs_pair_by_their_rows_whatever_their_prompts(tmp_path, rows_digest, kind):
    for name, count, rows in (("a", 300, "rows"), ("b", 100, rows_digest)):
        predict = PredictSpec(data_digest=name, items_digest=name, rows_digest=rows, generate=GenerateSpec())
        for seed in range(3):
            store_run(tmp_path, name, right(count), seed=seed, spec={"predict": predict})
    assert compare_runs(tmp_path).verdict.kind == kind


def test_groups_widen_every_interval_also_of_runs_that_were_stored_without_them(tmp_path):
    groups = [str(item // 50) for item in range(400)]
    scores = {"a": [right(140)] * 3, "b": [right(100)] * 3}
    store_study(tmp_path, scores, baseline=right(90), results={"a": {"rows": [{"group": g} for g in groups]}})
    comparison = compare_runs(tmp_path)
    assert comparison.verdict.kind != "winner"
    assert comparison.verdict.unbeaten_baselines == ("untrained",)
    assert comparison.candidates[1].score.high == pytest.approx(score_interval(scores["b"], groups).high)
    in_report = Document(comparison).pairwise.differences[0, 1]
    assert in_report.low == pytest.approx(paired_difference(*scores.values(), groups).low)


def test_a_corpus_metric_is_the_corpus_score_and_can_pick_another_than_accuracy_does(tmp_path):
    truth = ["common"] * 340 + ["rare"] * 60
    given = {"lazy": ["common"] * 400, "keen": ["rare"] * 100 + truth[100:]}
    for name, labels in given.items():
        for seed in range(3):
            scores = [float(a == b) for a, b in zip(truth, labels, strict=True)]
            run = store_run(tmp_path, name, scores, seed=seed, spec={"other_metrics": (MACRO_F1,)})
            rows = zip(run.read_predictions(), truth, labels, strict=True)
            run.add_scores(
                MACRO_F1, [row.model_copy(update={"statistics": [[a], [b]]}) for row, a, b in rows]
            )
    by_accuracy, by_f1 = compare_runs(tmp_path), compare_runs(tmp_path, metric="macro-f1")
    assert (by_accuracy.verdict.pick, by_f1.verdict.pick, by_f1.verdict.kind) == ("lazy", "keen", "winner")
    for row, other in zip(by_accuracy.candidates, by_f1.candidates, strict=True):
        assert row.scores == other.scores == {EXACT.name: row.score, "macro-f1": other.score}
        assert other.score.mean == pytest.approx(f1_score(truth, given[row.name], average="macro"))


@pytest.mark.parametrize("statistics", [None, "text"])
@pytest.mark.parametrize("name", ["macro-f1", "bleu", "chrf"])
def test_a_run_without_a_corpus_metrics_statistics_is_damaged(tmp_path, name, statistics):
    metric = MetricRef(name=name, fingerprint=name, higher_is_better=True)
    store_run(tmp_path, "a", [1.0, 0.0], metric=metric, rows=[{"statistics": statistics}] * 2)
    assert "lacks the statistics" in compare_runs(tmp_path).candidates[0].cause


@pytest.mark.parametrize(
    ("seen", "said"),
    [
        (Seen(rows=80, examples=636, digest="rows"), None),
        (Seen(rows=80, examples=24, digest="rows"), "different amounts of training data: a 640 examples"),
        (
            Seen(rows=40, examples=640, digest="half"),
            "different training data: a 640 examples from 80 rows and b",
        ),
    ],
)
def test_unequal_training_is_said(tmp_path, seen, said):
    specs = {
        "a": {"spec": {"seen": Seen(rows=80, examples=640, digest="rows")}},
        "b": {"spec": {"seen": seen}},
    }
    comparison = compare_runs(
        store_study(tmp_path, {"a": [right(300)] * 3, "b": [right(9)] * 3}, results=specs)
    )
    assert (comparison.candidates[1].training_rows, comparison.candidates[1].examples_seen) == (
        seen.rows,
        seen.examples,
    )
    assert said in comparison.verdict.text if said else " saw " not in comparison.verdict.text


@pytest.mark.parametrize(("name", "said"), [("a", True), ("b", False)])
def test_a_leader_that_was_still_improving_is_said_to_be(tmp_path, name, said):
    store_study(
        tmp_path, {"a": [right(300)] * 3, "b": [right(9)] * 3}, results={name: {"still_improving": True}}
    )
    assert ("still improving" in compare_runs(tmp_path).verdict.text) == said


@pytest.mark.parametrize(("memory", "pick"), [(997, "a"), (900, "b")])
def test_a_cost_counts_as_lower_only_by_a_real_difference(tmp_path, memory, pick):
    costs = {"a": {"peak_memory_bytes": 1000}, "b": {"peak_memory_bytes": memory}}
    store_study(tmp_path, {"a": [right(301)] * 3, "b": [right(300)] * 3}, results=costs)
    verdict = compare_runs(tmp_path).verdict
    assert (verdict.kind, verdict.pick, "memory" in verdict.text) == ("tie", pick, pick == "b")


def test_later_seeds_do_not_reorder_costs(tmp_path):
    for seed, memory in enumerate(np.repeat([100, 900], [3, 4]).tolist()):
        store_run(tmp_path, "a", right(300), seed=seed, peak_memory_bytes=memory)
        store_run(tmp_path, "b", right(301), seed=seed, peak_memory_bytes=500)
    assert compare_runs(tmp_path).verdict.pick == "a"


def test_the_report_and_the_verdict_both_ask_for_a_third_file_of_outputs(tmp_path):
    add(store_study(tmp_path, {"lora": [right(300)] * 3}), "vendor", [right(290), right(310)])
    comparison = compare_runs(tmp_path)
    assert comparison.verdict.text.endswith("Give three files of outputs or more.")
    assert Document(comparison).findings[-1].detail == "Give three files of outputs or more."
