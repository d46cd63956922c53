"""Each change to a study repeats only the stages that it changes, and no stored result is stale."""

import shutil

import pytest
import torch

from tuneoff import InputError, compare_runs, prepare_study, rescore, run_study
from tuneoff.jobs.evaluation import Generator
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder
from tuneoff.train.trainer import Trainer

import tiny
from studies import final_runs, same_weights, write_colours

COSTS = ("train_seconds", "peak_memory_bytes", "checkpoint_bytes", "trainable_parameters", "lr")
LEARNS = {"steps": 30, "lr": 0.02}


@pytest.fixture
def work(monkeypatch, workers_here):
    """Lists "train" for each optimizer step, and "predict" for each split that is generated."""
    done = []
    for owner, name, stage in ((Trainer, "take_step", "train"), (Generator, "predict", "predict")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, f=original, s=stage: done.append(s) or f(*given))
    return done


def costs(comparison):
    return [[getattr(row, cost) for cost in COSTS] for row in comparison.candidates]


def outcome(comparison):
    runs = final_runs(comparison)
    return [run.read_predictions() for run in runs], [row.score for row in comparison.candidates]


@pytest.mark.parametrize(
    ("change", "predictions"),
    [
        ("data.test={other}", 3),
        ("data.limit.test=4", 3),
        ("generate.max_new_tokens=2", 3),
        ("metric=loss", 0),
        ("metric=f1", 0),
        ("forgetting={{passages: 3}}", 0),
        ("forgetting=false", 0),
    ],
)
def test_a_change_after_training_trains_nothing_and_gives_what_a_new_study_would(
    study, colours, tmp_path, work, change, predictions
):
    overrides = [change.format(other=write_colours(tmp_path / "other.csv", rows=9))]
    candidates = [
        {"method": "lora", "train": {"lr": [0.01, 0.02]}},
        {"method": "full", "train": {"lr": 3e-3}},
    ]
    data = {"test": str(write_colours(tmp_path / "test.csv", rows=6)), "overlap": "keep"}
    settings = study(candidates=candidates, data=data, train={"steps": 10}, forgetting={"passages": 2})
    first = run_study(settings, tmp_path / "out")
    work.clear()
    changed = run_study(settings, tmp_path / "out", overrides=overrides)
    assert work == ["predict"] * predictions
    assert costs(changed) == costs(first)

    fresh = run_study(settings, tmp_path / "fresh", overrides=overrides)
    for run, expected in zip(final_runs(changed), final_runs(fresh), strict=True):
        result, wanted = run.read_result(), expected.read_result()
        assert [row.output for row in run.read_predictions()] == [
            row.output for row in expected.read_predictions()
        ]
        assert (result.score, result.forgetting) == pytest.approx((wanted.score, wanted.forgetting), abs=1e-5)
        assert (result.backend, result.tokens) == (wanted.backend, wanted.tokens)
        assert same_weights(run, expected)
        assert {"spec.json", "metrics.jsonl", "predictions.jsonl"} <= {
            path.name for path in run.path.iterdir()
        }


def test_going_back_to_an_earlier_version_needs_no_worker(study, tmp_path, workers_here):
    first = run_study(study(train=LEARNS), tmp_path)
    run_study(study(train=LEARNS, metric="f1", data={"limit": {"test": 3}}), tmp_path)
    run_study(study(train=LEARNS, metric="f1"), tmp_path)
    assert compare_runs(tmp_path, metric="exact").candidates[0].score == first.candidates[0].score
    workers_here.clear()
    assert outcome(run_study(study(train=LEARNS), tmp_path)) == outcome(first)
    assert workers_here == []


def test_a_training_that_validates_by_the_metric_follows_the_metric_but_not_the_test(study, tmp_path, work):
    settings = study(train={"validate_by": "metric"})
    run_study(settings, tmp_path)
    work.clear()
    (run,) = final_runs(run_study(settings, tmp_path, overrides=["data.limit.test=3"]))
    assert "train" not in work
    assert len(run.read_predictions("validation")) == 6
    run_study(settings, tmp_path, overrides=["metric=f1"])
    assert "train" in work


def test_candidates_that_differ_only_in_decoding_share_one_training(study, tmp_path, work):
    candidates = [{"method": "lora", "grid": {"generate.max_new_tokens": [1, 4]}}]
    comparison = run_study(study(candidates=candidates, keep="none"), tmp_path)
    assert ([row.status for row in comparison.candidates], work.count("train")) == (["done", "done"], 3)
    assert not list(tmp_path.glob("runs/*/weights"))


def test_discarded_weights_are_trained_again_only_when_needed_and_that_is_said(study, tmp_path, work, capsys):
    settings = study(seeds=2, keep="best", forgetting={"passages": 2})
    run_study(settings, tmp_path)
    work.clear()
    run_study(settings, tmp_path, overrides=["metric=f1", "forgetting=false"])
    assert work == []
    capsys.readouterr()
    run_study(settings, tmp_path, overrides=["generate.max_new_tokens=2"])
    assert work.count("train") == 3
    said = capsys.readouterr().err
    assert (said.count("is trained again"), said.count("trains nothing")) == (1, 1)


def test_another_keep_deletes_kept_weights_only_with_prune(study, tmp_path, workers_here, capsys):
    run_study(study(), tmp_path)
    settings = study(keep="none", data={"limit": {"test": 3}})
    for _ in range(2):
        run_study(study(keep="none"), tmp_path)
        assert "Add --prune" in capsys.readouterr().err
    run_study(settings, tmp_path)
    assert list(tmp_path.glob("runs/*/weights"))
    run_study(settings, tmp_path, prune=True)
    assert "Deleting the weights of lora seed 0" in capsys.readouterr().err
    assert not list(tmp_path.glob("runs/*/weights"))


def test_damaged_weights_are_not_predicted_with(study, tmp_path, work):
    (run,) = final_runs(run_study(study(), tmp_path))
    (file,) = run.weights.glob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-4] + b"\0\0\0\1")
    work.clear()
    run_study(study(generate={"max_new_tokens": 2}), tmp_path)
    assert "train" in work


def test_a_diverged_training_is_not_repeated_for_other_test_rows(study, tmp_path, work):
    settings = study(candidates=["full"], train={"lr": 1e30, "optimizer": "SGD", "clip_norm": 0})
    run_study(settings, tmp_path)
    work.clear()
    comparison = run_study(settings, tmp_path, overrides=["data.limit.test=3", "metric=f1"])
    assert (comparison.candidates[0].status, work) == ("diverged", ["predict"])


def test_an_interrupted_training_carries_on_under_other_test_rows(study, tmp_path, work, monkeypatch):
    settings, take_step = study(train={"steps": 6, "checkpoint_every": 2}), Trainer.take_step

    def interrupted(trainer, indices):
        if trainer.step == 4:
            raise KeyboardInterrupt
        return take_step(trainer, indices)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", interrupted)
        run_study(settings, tmp_path)
    (run,) = final_runs(run_study(settings, tmp_path, overrides=["data.limit.test=3"]))
    assert (run.read_result().resumed_from_step, work.count("train")) == (4, 6)


def test_a_damaged_token_file_is_made_again(study, tmp_path, work):
    first = run_study(study(), tmp_path)
    (file,) = tmp_path.glob("data/*/train.arrow")
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    work.clear()
    assert run_study(study(), tmp_path) == first
    assert (file.read_bytes(), work) == (whole, [])


@pytest.fixture
def scorer(tmp_path):
    """A scorer whose score is a constant of a module that it imports, plus one from a file."""
    (tmp_path / "constants.py").write_text("SCORE = 0.25\n")
    (tmp_path / "bonus.txt").write_text("0")
    (tmp_path / "mine.py").write_text(
        "import pathlib, constants\n"
        "def score(output, reference):\n"
        "    return constants.SCORE + float(pathlib.Path(__file__).with_name('bonus.txt').read_text())\n"
    )
    return f"{tmp_path}/mine.py:score"


@pytest.mark.parametrize(("file", "text"), [("constants.py", "SCORE = 0.75\n"), ("bonus.txt", "0.5")])
def test_all_candidates_are_scored_by_the_scorer_as_it_is_now(study, tmp_path, work, scorer, file, text):
    run_study(study(metric=scorer), tmp_path / "out")
    (tmp_path / file).write_text(text)
    work.clear()
    comparison = run_study(study(metric=scorer, candidates=["lora", "ia3"]), tmp_path / "out")
    assert [row.score.mean for row in (comparison.baseline, *comparison.candidates)] == [0.75] * 3
    assert work == ["train"] * 3 + ["predict"]


def test_an_earlier_version_of_a_scorer_is_not_shown_under_its_name(study, tmp_path, workers_here, scorer):
    out = tmp_path / "out"
    run_study(study(metric=scorer), out)
    (tmp_path / "constants.py").write_text("SCORE = 0.75\n")
    run_study(study(metric=scorer), out)
    rescore(out, "exact")
    assert compare_runs(out, metric=scorer).candidates[0].score.mean == 0.75


def test_a_mended_scorer_needs_no_model(study, tmp_path, work, scorer):
    (tmp_path / "picky.py").write_text(
        "def score(output, reference):\n    return 1 / (output == reference)\n"
    )
    settings = study(metric=f"{tmp_path}/picky.py:score")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        run_study(settings, tmp_path / "out")
    work.clear()
    assert run_study(study(metric=scorer), tmp_path / "out").baseline.score.mean == 0.25
    assert work == []


@pytest.mark.parametrize("changed", ["scorer", "model", "token"])
def test_a_worker_refuses_what_changed_after_planning(study, llama, tmp_path, scorer, changed):
    model = shutil.copytree(llama, tmp_path / "model")
    *_, folder = prepare_study(study(metric=scorer, model={"name": str(model)}), tmp_path / "out")
    if changed == "scorer":
        (tmp_path / "constants.py").write_text("SCORE = 0.75\n")
    elif changed == "model":
        tiny.model("llama", initializer_range=0.5).save_pretrained(model)
    else:
        next(tmp_path.glob("out/data/*/test.arrow")).write_bytes(b"")
    result = execute(JobFolder(folder))
    assert (result.status, result.score) == ("canceled", None)
    assert f"The {changed}" in result.cause
    assert not list(folder.glob("stages/*.json"))


def test_a_change_in_mid_study_stops_it_and_the_same_command_carries_on(
    study, tmp_path, workers_here, scorer, monkeypatch
):
    take_step, settings = Trainer.take_step, study(metric=scorer, seeds=2)

    def editing(trainer, indices):
        (tmp_path / "constants.py").write_text("SCORE = 0.75\n")
        return take_step(trainer, indices)

    monkeypatch.setattr(Trainer, "take_step", editing)
    with pytest.raises(InputError, match="changed after the study was planned"):
        run_study(settings, tmp_path / "out")
    assert run_study(settings, tmp_path / "out").candidates[0].score.mean == 0.75
    assert workers_here == ["untrained", "lora seed 0", "lora seed 1", "lora seed 1"]


def test_a_prompt_longer_than_the_context_reaches_the_model_and_is_counted(study, tmp_path, workers_here):
    test = tmp_path / "test.csv"
    test.write_text(f"text,label\n{'one two three ' * 600}sky,blue\n99 rose,red\n")
    settings = study(candidates=["full"], train={"steps": 120, "lr": 3e-3}, data={"test": str(test)})
    comparison = run_study(settings, tmp_path / "out")
    long, short = final_runs(comparison)[0].read_predictions()
    assert (long.truncated, short.truncated, bool(long.output)) == (True, False, True)
    assert any("only the end of 1 test prompts" in warning for warning in comparison.warnings)


def out_of_memory(*_):
    raise torch.OutOfMemoryError("none left")


@pytest.mark.parametrize("keep", ["best", "none"])
def test_a_run_that_fails_after_its_training_keeps_its_weights_for_the_retry(
    study, tmp_path, work, keep, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("tuneoff.jobs.run.predict", out_of_memory)
        assert run_study(study(keep=keep), tmp_path).candidates[0].status == "out_of_memory"
    work.clear()
    assert run_study(study(keep=keep), tmp_path, retry_failed=True).candidates[0].status == "done"
    assert "train" not in work


def test_a_failure_of_a_stage_that_is_no_longer_wanted_is_forgotten(
    study, tmp_path, workers_here, monkeypatch
):
    monkeypatch.setattr("tuneoff.jobs.run.base_model_loss", out_of_memory)
    assert run_study(study(forgetting={"passages": 1}), tmp_path).candidates[0].status == "out_of_memory"
    assert run_study(study(), tmp_path).candidates[0].status == "done"


def test_outputs_outlast_a_second_training_that_does_not_finish(study, tmp_path, work, monkeypatch):
    first = run_study(study(keep="none"), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", out_of_memory)
        run_study(study(keep="none", forgetting={"passages": 1}), tmp_path)
    work.clear()
    assert (outcome(run_study(study(keep="none"), tmp_path)), work) == (outcome(first), [])


def test_a_scorer_that_draws_lots_does_not_change_a_stored_verdict(study, tmp_path, workers_here):
    (tmp_path / "lots.py").write_text(
        "import os\ndef score(output, reference):\n    return os.urandom(1)[0] + 1\n"
    )
    settings = study(metric=f"{tmp_path}/lots.py:score")
    assert run_study(settings, tmp_path / "out") == run_study(settings, tmp_path / "out")
