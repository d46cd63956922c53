import json
import shutil

import pytest

from tuneoff import InputError, check_study, compare_runs, prepare_study, run_study
from tuneoff.jobs import train
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder, StudyFolder

from studies import final_runs, write_colours


def test_a_second_run_trains_nothing_and_a_new_candidate_only_itself(study, tmp_path, workers_here):
    first = run_study(study(seeds=2), tmp_path)
    assert workers_here == ["untrained", "lora seed 0", "lora seed 1"]
    assert run_study(study(seeds=2), tmp_path) == first
    run_study(study(seeds=2, candidates=[{"name": "renamed", "method": "lora"}, "ia3"]), tmp_path)
    assert workers_here[3:] == ["ia3 seed 0", "ia3 seed 1"]
    assert "renamed" in (tmp_path / "report.html").read_text()


def test_finalists_train_at_the_chosen_rate_on_seeds_that_the_search_never_used(
    study, tmp_path, workers_here
):
    comparison = run_study(study(train={"lr": "auto", "steps": 10}, seeds=[1_000_003, 4]), tmp_path)
    (lora,) = comparison.candidates
    specs = {run.read_spec().label: run.read_spec() for run in StudyFolder(tmp_path).jobs()}
    assert workers_here == ["untrained", "lora search", "lora seed 4", "lora seed 1000003"]
    assert specs["lora search"].seed not in lora.seeds
    losses = {trial.lr: trial.validation_loss for trial in lora.search.trials if trial.step == 5}
    assert losses[lora.lr] <= 1.02 * min(losses.values())  # A rate next to a cliff must win by more.
    assert lora.lr == lora.search.lr == specs["lora seed 4"].source.lr


@pytest.mark.parametrize(("metric", "comparable"), [("exact", True), ("loss", False)])
def test_losses_over_other_tokens_are_not_ranked(study, llama, tmp_path, workers_here, metric, comparable):
    finer = shutil.copytree(llama, tmp_path / "finer")
    tokenizer = json.loads((finer / "tokenizer.json").read_text())
    tokenizer["model"]["merges"] = []
    (finer / "tokenizer.json").write_text(json.dumps(tokenizer))
    candidates = ["ia3", {"name": "finer", "method": "ia3", "model": {"name": str(finer)}}]
    comparison = run_study(study(candidates=candidates, metric=metric), tmp_path / "out")
    assert any("only over the same tokens" in warning for warning in comparison.warnings) != comparable
    assert ("tested on different data" in comparison.verdict.text) != comparable


def test_changed_data_or_settings_reuse_no_result(study, tmp_path, workers_here):
    data = write_colours(tmp_path / "data.csv")
    settings = study(data={"train": str(data)})
    run_study(settings, tmp_path / "out")
    run_study(settings, tmp_path / "out", overrides=["train.warmup=0.5"])
    data.write_text(data.read_text().replace("green", "lime"))
    run_study(settings, tmp_path / "out")
    assert workers_here == ["untrained", "lora seed 0", "lora seed 0", "untrained", "lora seed 0"]


def test_a_moved_folder_with_moved_inputs_has_nothing_to_do(study, llama, colours, tmp_path, workers_here):
    before = run_study(study(), tmp_path / "here")
    (tmp_path / "here").rename(tmp_path / "there")
    model, data = shutil.copytree(llama, tmp_path / "model"), shutil.copy(colours, tmp_path)
    after = run_study(study(model={"name": str(model)}, data={"train": str(data)}), tmp_path / "there")
    assert len(workers_here) == 2
    assert after.candidates[0].score == before.candidates[0].score


def test_a_failure_stays_in_the_table_until_it_is_retried(study, tmp_path, workers_here, monkeypatch):
    settings = study(candidates=["lora", "ia3"])
    save_weights = train.save_weights
    with monkeypatch.context() as patch:
        patch.setattr(
            "tuneoff.jobs.train.save_weights",
            lambda runtime, folder: 1 / 0 if "lora" in folder.parent.name else save_weights(runtime, folder),
        )
        run_study(settings, tmp_path)
    comparison = run_study(settings, tmp_path)
    assert [row.status for row in comparison.candidates] == ["failed", "done"]
    assert (comparison.verdict.pick, len(workers_here)) == ("ia3", 3)
    retried = run_study(settings, tmp_path, retry_failed=True)
    assert workers_here[3:] == ["lora seed 0"]
    assert final_runs(retried)[0].read_result().resumed_from_step == 3


def test_a_candidate_whose_every_rate_diverges_has_no_final_runs(study, tmp_path, workers_here):
    train = {"lr": [1e30, 1e31], "optimizer": "SGD", "clip_norm": 0, "steps": 10}
    (full,) = run_study(study(candidates=["full"], train=train), tmp_path).candidates
    assert (full.status, full.runs) == ("diverged", ())


@pytest.mark.parametrize("damaged", ["result.json", "predictions.jsonl", "spec.json"])
def test_a_damaged_run_is_named_by_compare_and_done_again_by_run(study, tmp_path, workers_here, damaged):
    first = run_study(study(), tmp_path)
    (run,) = final_runs(first)
    (run.path / damaged).write_text("{")
    assert run.path.name in compare_runs(tmp_path).candidates[0].cause
    assert run_study(study(), tmp_path).candidates[0].score == first.candidates[0].score


@pytest.mark.parametrize(("keep", "kept"), [("all", 2), ("best", 1), ("none", 0)])
def test_keep_decides_whose_weights_stay_and_their_size_is_known(study, tmp_path, workers_here, keep, kept):
    comparison = run_study(study(seeds=2, keep=keep), tmp_path)
    by_loss = sorted(final_runs(comparison), key=lambda run: run.read_result().validation_loss)
    assert [run.weights.exists() for run in by_loss] == [True] * kept + [False] * (2 - kept)
    assert comparison.candidates[0].checkpoint_bytes > 0


def test_weights_that_cannot_be_read_stop_the_study_and_are_not_held_against_it(
    study, llama, tmp_path, workers_here
):
    model = shutil.copytree(llama, tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(InputError, match="cannot load the weights"):
        run_study(study(model={"name": str(model)}), tmp_path / "out")
    assert compare_runs(tmp_path / "out").baseline.status == "pending"


def test_no_secret_of_the_environment_is_stored(study, tmp_path, workers_here, monkeypatch):
    for name in ("HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "hf_swordfish")
    run_study(study(), tmp_path)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"swordfish" in file.read_bytes()]


def test_prepared_runs_come_in_rounds_and_make_a_whole_study(study, tmp_path, workers_here):
    settings, rounds = study(train={"lr": [1e-3, 1e-2]}), []
    while folders := prepare_study(settings, tmp_path):
        rounds.append([JobFolder(folder).read_spec().label for folder in folders])
        for folder in folders:
            execute(JobFolder(folder))
    assert rounds == [["untrained", "lora search"], ["lora seed 0"]]
    assert run_study(settings, tmp_path).candidates[0].status == "done"
    assert not workers_here


def test_a_forecast_knows_the_size_of_the_weights(study, tmp_path, workers_here):
    settings = study(
        candidates=["lora", "full"], train={"lr": "auto", "steps": 5}, forgetting={"passages": 2}
    )
    forecast = check_study(settings, forecast=True).forecast
    assert workers_here == ["lora forecast", "full forecast"]
    sizes = [row.checkpoint_bytes for row in run_study(settings, tmp_path).candidates]
    assert [(row.fits, row.checkpoint_bytes) for row in forecast.candidates] == [
        (True, size) for size in sizes
    ]
    assert sum(sizes) < forecast.disk_bytes < forecast.peak_disk_bytes
    assert json.dumps(check_study(settings).to_dict())
