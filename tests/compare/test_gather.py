import json
import math
import shutil
import subprocess
import sys

import pytest
from compare.stored import LOSS, right, store_run, store_study

from tuneoff import InputError, compare_runs
from tuneoff.spec import MetricRef
from tuneoff.store import JobFolder, PlannedCandidate, Search, StudyFolder

F1 = MetricRef(name="f1", fingerprint="f1", higher_is_better=True)


def test_costs_are_medians_and_what_was_not_measured_is_null(tmp_path):
    for seed, seconds in enumerate([1.0, 2.0, 60.0]):
        store_run(tmp_path, "a", right(100 * seed), seed=seed, train_seconds=seconds)
    document = compare_runs(tmp_path / "runs").to_dict()
    [row] = document["candidates"]
    assert (row["train_seconds"], row["seeds"], row["score"]["mean"]) == (2.0, [0, 1, 2], 0.25)
    assert row["peak_memory_bytes"] is row["forgetting"] is document["baseline"]["score"]["mean"] is None
    assert document["baseline"].keys() == row.keys()


def test_a_copy_of_a_run_is_not_another_seed(tmp_path):
    run = store_run(tmp_path, "a", right(5)).path
    assert compare_runs(run, shutil.copytree(run, tmp_path / "copy")).candidates[0].seeds == (0,)


def test_a_job_named_beside_its_study_is_not_its_own_rival(tmp_path):
    store_study(tmp_path, {"a": [right(5)]})
    assert [row.name for row in compare_runs(tmp_path, tmp_path / "runs").candidates] == ["a"]


def test_namesakes_are_told_apart_by_their_studies(tmp_path):
    studies = [store_study(tmp_path / name, {"a": [right(5)]}) for name in ("old", "new")]
    assert [row.name for row in compare_runs(*studies).candidates] == ["a (old)", "a (new)"]


def test_other_hardware_and_other_test_data_are_said(tmp_path):
    first = store_study(tmp_path / "1", {"a": [right(390)] * 2})
    second = store_study(tmp_path / "2", {"b": [right(5)] * 2}, test="x", results={"b": {"hardware": "T4"}})
    comparison = compare_runs(first, second)
    assert comparison.verdict.kind == "undecided"
    assert "different hardware (A100; T4)" in comparison.warnings[0]
    assert "different test data" in comparison.warnings[1]


def test_the_candidates_that_left_the_usual_hardware_are_marked(tmp_path):
    for name, machines in {"a": ["T4", "A100"], "b": ["A100", "A100"], "c": ["A100", "A100"]}.items():
        for seed, machine in enumerate(machines):
            store_run(tmp_path, name, right(5), seed=seed, hardware=machine)
    comparison = compare_runs(tmp_path)
    assert [row.name for row in comparison.candidates if row.unlike_hardware] == ["a"]
    assert comparison.warnings[0].endswith("Not measured on A100 alone: a.")


def test_a_run_that_failed_elsewhere_gave_no_costs_to_mark(tmp_path):
    store_study(tmp_path, {"a": [right(5)], "b": ["failed"]}, results={"b": {"hardware": "T4"}})
    assert compare_runs(tmp_path).warnings == ()


def test_different_metrics_are_not_ranked(tmp_path):
    runs = [store_run(tmp_path, "a", right(5)).path, store_run(tmp_path, "b", right(5), metric=LOSS).path]
    with pytest.raises(InputError, match="different metrics"):
        compare_runs(*runs)


def add_f1(run, *scores):
    run.add_scores(F1, [run.read_predictions()[0].model_copy(update={"score": each}) for each in scores])


def test_too_few_added_scores_are_named(tmp_path):
    add_f1(run := store_run(tmp_path, "a", [0.0, 0.0]), 1.0)
    assert "lacks a score" in compare_runs(run.path, metric="f1").candidates[0].cause


def test_stored_scores_under_another_metric_are_chosen_by_name(tmp_path):
    run = store_run(tmp_path, "a", [0.0, 0.0])
    add_f1(run, 0.5, 1.0)
    assert compare_runs(run.path, metric="f1").candidates[0].score.mean == 0.75
    with pytest.raises(InputError, match="rescore"):
        compare_runs(run.path, metric="json")


def test_runs_named_apart_from_their_study_keep_its_margin_and_its_metric_where_all_have_it(tmp_path):
    folder = StudyFolder(store_study(tmp_path, {"a": [[0.0, 0.0]]}, margin=0.005))
    add_f1(folder.jobs()[0], 0.5, 1.0)
    folder.write_manifest(folder.read_manifest().model_copy(update={"metric": F1}))
    comparison = compare_runs(tmp_path / "runs")
    assert (comparison.margin, comparison.metric) == (0.005, "f1")
    store_run(tmp_path, "earlier", [1.0, 0.0])
    assert compare_runs(tmp_path / "runs").metric == "exact"


def keep_one_line(path):
    path.write_text(path.read_text().splitlines()[0] + "\n")


DAMAGE = {
    "torn result": lambda run: (run.path / "result.json").write_text("{"),
    "torn spec": lambda run: (run.path / "spec.json").write_text("[]"),
    "no predictions": lambda run: (run.path / "predictions.jsonl").unlink(),
    "few predictions": lambda run: keep_one_line(run.path / "predictions.jsonl"),
    "no finite score": lambda run: run.write_predictions(
        [row.model_copy(update={"score": math.nan}) for row in run.read_predictions()]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_fails_its_candidate_alone(tmp_path, damage):
    store_study(tmp_path, {"a": [right(9, of=9)] * 2, "b": [right(5, of=9)] * 2})
    run = StudyFolder(tmp_path).jobs()[0]
    DAMAGE[damage](run)
    damaged, whole = compare_runs(tmp_path).candidates
    assert (damaged.status, damaged.score, whole.status) == ("failed", None, "done")
    assert run.path.name in damaged.cause


def test_a_damaged_manifest_is_named_and_the_runs_are_still_compared(tmp_path):
    store_study(tmp_path, {"a": [right(390)] * 2, "b": [right(5)] * 2})
    (tmp_path / "study.json").write_text("{")
    comparison = compare_runs(tmp_path)
    assert (comparison.verdict.kind, comparison.verdict.pick) == ("winner", "a")
    assert "study.json is damaged" in comparison.warnings[0]


def test_a_run_from_a_newer_release_is_refused_and_not_called_damaged(tmp_path):
    run = store_run(tmp_path, "a", right(5))
    (run.path / "result.json").write_text('{"format_version": 999}')
    with pytest.raises(InputError, match="Upgrade"):
        compare_runs(tmp_path)


def with_search(out, outcome, **result):
    """Gives the study's only candidate a search."""
    folder, search = StudyFolder(out), store_run(out, "a", outcome, kind="search", **result)
    manifest = folder.read_manifest()
    planned = PlannedCandidate(name="a", runs=manifest.candidates[0].runs, search=search.path.name)
    folder.write_manifest(manifest.model_copy(update={"candidates": (planned,)}))
    return search


@pytest.mark.parametrize(("outcome", "status"), [("pending", "pending"), ("diverged", "diverged")])
def test_a_candidate_without_final_runs_shares_the_fate_of_its_search(tmp_path, outcome, status):
    with_search(store_study(tmp_path, {"a": []}), outcome)
    assert compare_runs(tmp_path).candidates[0].status == status


def test_a_rate_at_the_edge_is_flagged_and_a_damaged_search_spoils_no_score(tmp_path):
    search = with_search(store_study(tmp_path, {"a": [right(5)]}), [0.0], search=Search(lr=0.1, at_edge=True))
    assert "best learning rate, 0.1, is at the edge" in compare_runs(tmp_path).warnings[0]
    (search.path / "result.json").write_text("{")
    comparison = compare_runs(tmp_path)
    assert comparison.candidates[0].status == "done"
    assert search.path.name in comparison.warnings[0]


def test_a_study_is_compared_while_its_writer_holds_the_folder_and_a_run_is_half_written(tmp_path):
    store_study(tmp_path, {"a": [right(390), "pending"], "b": [right(5)] * 2})
    (StudyFolder(tmp_path).jobs()[1].path / "predictions.jsonl").write_text('{"id": "0", "spl')
    with StudyFolder(tmp_path).claimed():
        comparison = compare_runs(tmp_path)
    assert [row.status for row in comparison.candidates] == ["pending", "done"]
    assert "This may change with a" in comparison.verdict.text


def test_a_run_that_starts_again_while_it_is_read_is_pending_and_not_damaged(tmp_path, monkeypatch):
    def cleared_first(run, **options):
        for name in ("result.json", "predictions.jsonl"):
            (run.path / name).unlink()
        return read_predictions(run, **options)

    read_predictions = JobFolder.read_predictions
    store_study(tmp_path, {"a": [right(5)]})
    monkeypatch.setattr(JobFolder, "read_predictions", cleared_first)
    [row] = compare_runs(tmp_path).candidates
    assert (row.status, row.cause) == ("pending", None)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing", {}, "does not exist"),
        ("", {}, "no stored runs"),
        ("", {"margin": math.nan}, "margin"),
        ("", {"prefer": "memroy"}, "Did you mean 'memory'"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        compare_runs(tmp_path / name, **options)


def test_the_compare_command_loads_no_torch(tmp_path):
    study = store_study(tmp_path / "study", {"a": [right(100)]})
    arguments = ["compare", str(study), "--json", "--peft-results", str(tmp_path / "out")]
    command = [sys.executable, "-X", "importtime", "-m", "tuneoff", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "transformers", "peft"}
    assert json.loads(done.stdout)["candidates"][0]["score"]["mean"] == 0.25
    assert (tmp_path / "out/results/lora--a.json").is_file()
