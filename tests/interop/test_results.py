import json

import pytest
from compare.stored import LOSS, right, store_run, store_study
from scipy import stats

from tuneoff import InputError, compare_runs
from tuneoff.compare import write_peft_results
from tuneoff.interop.params import TrainingParams
from tuneoff.telemetry import Recorder

STAMP = "2026-01-02T03-04-05+00-00"


def peft_file(folder, name="lora/a", accuracy=0.5, seed=0, gpu="L40S", error="", **train_info):
    rows = [{"step": 250, "train time": 30.0}, {"step": 500, "train time": 20.0}]
    document = {
        "run_info": {"experiment_name": name, "train_config": {"seed": seed}, "error_msg": error},
        "train_info": {
            "status": "success",
            "train_time": 900.0,
            "cuda_memory_max": 1000,
            "metrics": [*rows, {"step": 500, "test accuracy": accuracy, "train total tokens": 5000}],
        }
        | train_info,
        "meta_info": {"system_info": {"gpu": gpu}},
    }
    path = folder / f"{name.replace('/', '--')}-{seed}.json"
    path.write_text(json.dumps(document))
    return path


def test_a_result_gets_an_interval_over_1319_items_and_its_summed_step_times(tmp_path):
    comparison = compare_runs(peft_file(tmp_path, accuracy=631 / 1319, file_size=99_999_999))
    [row] = comparison.candidates
    wilson = stats.binomtest(631, 1319).proportion_ci(method="wilson")
    assert (row.score.low, row.score.high) == pytest.approx(tuple(wilson))
    assert (row.train_seconds, row.tokens_per_second, row.peak_memory_bytes) == (50, 100, 1000)
    assert row.checkpoint_bytes is row.trainable_parameters is row.forgetting is None
    assert "Seed noise is unknown" in " ".join(comparison.warnings)


def test_files_that_differ_only_in_their_seed_are_one_candidate(tmp_path):
    for seed in (0, 1):
        peft_file(tmp_path, "lora/a", 0.80 + seed / 1000, seed)
        peft_file(tmp_path, "lora/b", 0.20 + seed / 1000, seed)
    comparison = compare_runs(tmp_path)
    assert [row.seeds for row in comparison.candidates] == [(0, 1), (0, 1)]
    assert (comparison.verdict.kind, comparison.verdict.pick) == ("winner", "lora/a")


def test_canceled_failed_and_unreadable_results_stay_in_the_table(tmp_path):
    peft_file(tmp_path, "lora/a", 0.1)
    peft_file(tmp_path, "lora/b", 0.9, status="canceled", error="CUDA out of\nmemory")
    peft_file(tmp_path, "lora/c", status="failed", metrics=[])
    peft_file(tmp_path, "lora/d", metrics=[])
    peft_file(tmp_path, "lora/e", accuracy=47.8)
    comparison = compare_runs(tmp_path)
    assert [row.status for row in comparison.candidates] == ["done", "canceled", "failed", "failed", "failed"]
    assert comparison.candidates[1].cause == "CUDA out of memory"
    assert "test accuracy" in comparison.candidates[4].cause
    assert comparison.verdict.pick == "lora/a"


def test_a_named_file_that_is_no_result_is_refused(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(InputError, match=r"other\.json is not one of PEFT's result files"):
        compare_runs(tmp_path / "other.json")


def test_beside_our_runs_every_difference_in_conditions_is_said(tmp_path):
    ours = store_study(tmp_path / "ours", {"mine": [right(390)] * 2})
    comparison = compare_runs(ours, peft_file(tmp_path))
    assert comparison.verdict.kind == "undecided"
    for caveat in ("different hardware", "different test data", "covers evaluation too"):
        assert caveat in " ".join(comparison.warnings)


def test_a_loss_is_neither_ranked_with_an_accuracy_nor_written_as_one(tmp_path):
    ours = store_study(tmp_path / "ours", {"mine": [[0.5, 0.6]]}, metric=LOSS)
    with pytest.raises(InputError, match="cannot be ranked"):
        compare_runs(ours, peft_file(tmp_path))
    with pytest.raises(InputError, match="accuracy"):
        write_peft_results(ours, out=tmp_path / "out")


def test_runs_go_to_pefts_three_folders_and_read_back(tmp_path):
    candidates = {"a": [right(100), right(120)], "b": ["diverged"], "c": [right(9)], "d": ["pending"]}
    on_a_branch = {"c": {"provenance": {"versions": {"peft": {"branch": "my-method"}}}}}
    study, out = store_study(tmp_path / "study", candidates, results=on_a_branch), tmp_path / "out"
    files = write_peft_results(study, out=out)
    assert [file.relative_to(out).as_posix() for file in files] == [
        "results/lora--a.json",
        "results/lora--a-seed1.json",
        f"cancelled_results/lora--b--{STAMP}.json",
        f"temporary_results/lora--c--{STAMP}.json",
    ]
    assert json.loads(files[3].read_text())["run_info"]["peft_branch"] == "my-method"
    back = {row.name: row for row in compare_runs(out).candidates}
    for ours in compare_runs(study).candidates[:3]:
        read = back[f"lora/{ours.name}"]
        assert (read.status, read.cause, read.seeds, read.score) == (
            ours.status,
            ours.cause,
            ours.seeds,
            ours.score,
        )


def test_any_name_becomes_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../../up", "/abs/path", "a\\b:c*", "x/y", "x--y/", "X/Y", "x/Y", "é" * 200]
    study = store_study(tmp_path / "study", {name: [right(1, of=2)] for name in names})
    files = write_peft_results(study, out=tmp_path / "out")
    assert {file.resolve().parent for file in files} == {tmp_path / "out/results"}
    assert len({file.name.casefold() for file in files}) == len(names)
    read = {row.name.removeprefix("lora/") for row in compare_runs(tmp_path / "out").candidates}
    assert read == set(names)


def test_a_candidate_with_its_own_prompt_is_written_with_it(tmp_path):
    listed = [{"name": "a"}, {"name": "b", "data": {"prompt": "Solve in \\boxed{}: {query}"}}]
    settings = {"data": {"prompt": "Q: {query}"}, "candidates": listed}
    study = store_study(tmp_path / "study", {"a": [right(1)], "b": [right(2)]}, study=settings)
    runs = [json.loads(file.read_text())["run_info"] for file in write_peft_results(study, out=tmp_path)]
    prompts = {run["experiment_name"]: run["train_config"]["query_template"] for run in runs}
    assert prompts == {"lora/a": "Q: {query}", "lora/b": "Solve in \\boxed{{}}: {query}"}


@pytest.fixture
def written(tmp_path):
    run = store_run(tmp_path, "a", right(1, of=2))
    ticks = iter(range(1000))
    with Recorder(run.metrics, log_interval=10, clock=lambda: next(ticks)) as recorder:
        for step in range(1, 21):
            recorder.step(loss=1.0 if step <= 10 else 0.5, samples=4, tokens=100)
            if step % 10 == 0:
                recorder.log(validation_loss=1.0, validation_score=step / 100)
    [file] = write_peft_results(run.path, out=tmp_path / "out")
    return json.loads(file.read_text())


def test_each_validation_becomes_a_row_and_unmeasured_costs_are_null(written):
    rows = written["train_info"]["metrics"][:-1]
    keys = ("step", "valid accuracy", "train loss", "train samples")
    assert [[row[key] for key in keys] for row in rows] == [[10, 0.1, 1.0, 40], [20, 0.2, 0.5, 80]]
    assert [row["tokens / sec"] * row["train time"] for row in rows] == pytest.approx([1000, 1000])
    assert written["train_info"]["file_size"] is None
    assert written["run_info"]["train_config"].keys() == TrainingParams.model_fields.keys()


def keys_of(value, path=""):
    if path.endswith(("_kwargs", "peft_config", "meta_info.tuneoff")):
        return set()
    if isinstance(value, list):
        value = {"first": value[0], "last": value[-1]}
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(keys_of(item, f"{path}.{key}") for key, item in value.items()))


def test_a_written_file_has_the_keys_of_a_real_one(written, real_data):
    real = json.loads((real_data / "peft-harness/results/lora--llama-3.2-3B-rank32.json").read_text())
    assert keys_of(written) == keys_of(real)


def test_pefts_63_results_have_no_single_winner_and_a_front_of_seven(real_data):
    document = compare_runs(real_data / "peft-harness/results").to_dict()
    scores = {row["name"]: row["score"]["mean"] for row in document["candidates"]}
    assert (len(scores), round(scores["lora/llama-3.2-3B-rank32"], 3)) == (63, 0.478)
    assert document["verdict"]["kind"] == "undecided"
    assert [name.replace("llama-3.2-3B-", "") for name in document["pareto"]["peak_memory_bytes"]] == [
        "lily/rank140-mlp-a2-b2-s8.0",
        "lora/rank64-rslora",
        "shira/lr_0.0003-random_seed_42",
        "miss/default",
        "miss/mini",
        "beft/target-v_proj",
        "tinylora/default",
    ]


def test_the_five_earlier_schemas_read_too(real_data):
    comparison = compare_runs(real_data / "peft-harness/older-results")
    rows = comparison.candidates
    assert [round(row.score.mean, 3) for row in rows] == [0.482, 0.482, 0.482, 0.491, 0.337]
    assert all(
        row.peak_memory_bytes and row.train_seconds and row.hardware == ("NVIDIA L40S",) for row in rows
    )
    assert len({row.name for row in rows}) == 5
    assert "several versions" in " ".join(comparison.warnings)
