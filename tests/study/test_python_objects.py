"""Studies that hold tables and functions, from the call to the folder."""

import shutil

import pandas as pd
import pytest

from tuneoff import check_study, compare_runs, prepare_study, run_study
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder

SECRET = "key-" + "5e3c" * 4


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def worth(amount):
    return lambda output, reference: amount * bool(SECRET)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_the_same_rows_resume_and_others_do_not(study, colours, tmp_path, workers_here):
    frame, out = pd.read_csv(colours), tmp_path / "out"
    run_study(study(baselines=False), out, quiet=True)
    run_study(study(baselines=False, data={"train": frame}), out, quiet=True)
    assert workers_here == ["lora seed 0"]
    frame["text"] += "?"
    run_study(study(baselines=False, data={"train": frame}), out, quiet=True)
    assert workers_here == ["lora seed 0"] * 2
    (problem,) = check_study(study(data={"train": frame.drop(columns="label")})).problems
    assert problem.message.startswith("data.train, row 1: ")


def test_a_changed_function_scores_again_and_no_pickle_stays(study, tmp_path, workers_here, cache):
    out = tmp_path / "out"
    for amount in (1, 1, 2):
        comparison = run_study(study(baselines=False, metric=worth(amount)), out, quiet=True)
        assert (comparison.metric, comparison.candidates[0].score.mean) == ("python:lambda", amount)
    assert (workers_here, files(cache)) == (["lora seed 0"], [])
    assert not [path for path in files(out) if SECRET.encode() in path.read_bytes()]
    assert compare_runs(shutil.move(out, tmp_path / "shared")).candidates[0].score.mean == 2


def test_prepared_runs_find_the_function_that_validates_them(study, tmp_path, cache):
    settings = study(baselines=False, metric=worth(3), train={"validate_by": "metric"})
    (run,) = prepare_study(settings, tmp_path / "out", quiet=True)
    result = execute(JobFolder(run))
    assert (result.validation_score, result.score) == (3, 3)
    assert (prepare_study(settings, tmp_path / "out", quiet=True), files(cache)) == ([], [])
