"""The race, with real runs of a tiny model: two candidates that are close, and one that learns nothing."""

import random
import time

import pytest

from tuneoff import compare_runs, prepare_study, run_study
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder, Result, StudyFolder, Timings
from tuneoff.study.forecast.budget import fit
from tuneoff.study.forecast.forecaster import Forecaster
from tuneoff.study.launch import LocalLauncher

from processes import finish, is_gone, start, study_file, wait_for, workers_of
from studies import plan, write_colours

CANDIDATES = [
    {"name": "idle", "method": "ia3", "train": {"lr": 1e-7}},
    {"name": "a", "method": "lora", "train": {"lr": 0.01}},
    {"name": "b", "method": "lora", "train": {"lr": 0.0101}},
]


@pytest.fixture
def race(study, tmp_path):
    data = {
        "train": str(write_colours(tmp_path / "rows.csv", 300)),
        "holdout": {"test": 100, "validation": 3},
    }
    common = {"data": data, "metric": "loss", "baselines": False, "backend": "reference"}
    return study(candidates=CANDIDATES, seeds={"max": 5}, margin=0.002, **common)


def outcome(comparison):
    verdict = comparison.verdict
    return (
        verdict.kind,
        verdict.pick,
        verdict.regret,
        [(row.seeds, row.score) for row in comparison.candidates],
    )


def test_a_race_drops_losers_and_ends_alike_however_it_is_driven(
    race, tmp_path, workers_here, monkeypatch, capsys
):
    whole = run_study(race, tmp_path / "whole")
    assert [len(row.seeds) for row in whole.candidates] == [3, 5, 5]
    assert "Not decided after 3 seeds. The race goes on with a and b." in capsys.readouterr().err
    jobs = list(workers_here)
    assert run_study(race, tmp_path / "whole") == whole
    assert workers_here == jobs

    rounds = []
    while ready := prepare_study(race, tmp_path / "prepared"):
        rounds.append([execute(JobFolder(path)) for path in ready])
    assert [len(each) for each in rounds] == [9, 2, 2]
    assert outcome(compare_runs(tmp_path / "prepared")) == outcome(whole)

    launch = LocalLauncher.start

    def start_and_die(launcher, spec, folder):
        launch(launcher, spec, folder)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(LocalLauncher, "start", start_and_die)
        for _ in jobs:
            with pytest.raises(KeyboardInterrupt):
                run_study(race, tmp_path / "broken")
    assert outcome(run_study(race, tmp_path / "broken")) == outcome(whole)
    assert workers_here == jobs * 2


@pytest.mark.full
def test_a_race_that_is_killed_in_every_round_ends_like_an_unbroken_one(race, tmp_path, workers_here):
    whole, out, draw = run_study(race, tmp_path / "whole"), tmp_path / "out", random.Random(0)
    arguments = ["run", study_file(race, tmp_path), "--out", out, "--json"]
    for finished in (2, 8, 9, 10, 11, 12):  # Of 13 runs. The rounds end with the ninth and the eleventh.
        process = start(*arguments)
        wait_for(lambda finished=finished: len(list(out.glob("runs/*/result.json"))) >= finished)
        time.sleep(draw.uniform(0, 0.3))
        workers = workers_of(process)
        process.kill()
        process.communicate()
        wait_for(lambda workers=workers: all(map(is_gone, workers)))
    status, _, said = finish(start(*arguments))
    assert status == 0, said
    assert outcome(compare_runs(out)) == outcome(whole)


def test_a_forecast_gives_the_first_round_and_the_cap_and_a_budget_lowers_the_cap(race, tmp_path):
    planned = plan(race, tmp_path / "out", "seeds=auto", "train.steps=20")
    timings = Timings(
        start_seconds=0, step_seconds=1, resume_seconds=0, resume_bytes=1, loss_seconds_per_token=0
    )
    measured = {each["name"]: Result(timings=timings) for each in CANDIDATES}
    forecaster = Forecaster(planned, measured, StudyFolder(tmp_path / "out"), 1)
    assert (forecaster.forecast().seconds, forecaster.forecast().most_seconds) == (3 * 60, 10 * 60)

    cut, sentence = fit(planned, forecaster, budget=6.5 * 60 / 0.85, spent=0)
    assert cut.seeds.max == 6
    assert "at most 6 of 10 seeds" in sentence
