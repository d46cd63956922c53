"""Timings are given here, so that the expected times can be worked out by hand."""

import pytest

from tuneoff import InputError, run_study
from tuneoff.jobs.execute import execute
from tuneoff.store import Result, Store, StudyFolder, Timings
from tuneoff.study.forecast.budget import fit, parse_duration
from tuneoff.study.forecast.forecaster import Cuts, Forecaster

from studies import final_runs, plan

# A second a step, and nothing else takes any time.
MEASURED = Result(
    status="done",
    timings=Timings(
        start_seconds=0, step_seconds=1, resume_seconds=0, resume_bytes=1, loss_seconds_per_token=0
    ),
)


@pytest.fixture
def settings(study, tmp_path):
    """Its forecasts are stored already. Whole, it takes 2 x (50.5 to search + 5 x 20) = 301 seconds."""
    settings = study(candidates=["lora", "adalora"], train={"steps": 20, "lr": "auto"}, seeds=5)
    for candidate in plan(settings, tmp_path).candidates:
        folder = Store(StudyFolder(tmp_path)).folder(candidate.profile)
        folder.reset(candidate.profile)
        folder.write_result(MEASURED)
    return settings


@pytest.mark.parametrize(("at_once", "seconds"), [(1, 301), (2, 150.5), (100, 70.5)])
def test_the_duration_is_the_work_shared_out_but_no_less_than_a_search_and_a_run(
    settings, tmp_path, at_once, seconds
):
    measured = {"lora": MEASURED, "adalora": MEASURED}
    assert (
        Forecaster(plan(settings, tmp_path), measured, StudyFolder(tmp_path), at_once).forecast().seconds
        == seconds
    )


def test_a_warm_up_given_in_steps_is_cut_with_them(study, tmp_path):
    planned = plan(study(train={"steps": 200, "warmup": 100, "lr": "auto"}), tmp_path)
    forecaster = Forecaster(planned, {"lora": MEASURED}, StudyFolder(tmp_path), 1)
    (row,) = forecaster.forecast(Cuts(seeds=1, test_rows=1, step_share=0.5)).candidates
    assert row.search_seconds == 5 * 51 + 3 * (55 - 51) + 1.5 * 55


@pytest.mark.parametrize(("method", "generates"), [("lora", False), ("lily", True)])
def test_a_method_that_validates_by_generating_is_charged_for_it(study, tmp_path, method, generates):
    planned, out = plan(study(candidates=[method]), tmp_path), StudyFolder(tmp_path)
    folder = Store(out).folder(spec := planned.candidates[0].profile)
    folder.reset(spec)
    timings = execute(folder).timings

    def run_seconds(generation_start_seconds):
        slowed = timings.model_copy(update={"generation_start_seconds": generation_start_seconds})
        measured = {method: Result(status="done", timings=slowed)}
        return Forecaster(planned, measured, out, 1).forecast().candidates[0].run_seconds

    assert run_seconds(100) - run_seconds(0) == pytest.approx(200 if generates else 100)


def test_a_default_length_that_is_cut_still_keeps_its_best_of_as_many_validations(study, tmp_path):
    planned = plan(study(train={"steps": None, "batch_size": 1}), tmp_path)
    forecaster = Forecaster(planned, {"lora": MEASURED}, StudyFolder(tmp_path), 1)
    cut, _ = fit(planned, forecaster, budget=100, spent=0)
    before, after = planned.candidates[0].training, plan(cut, tmp_path).candidates[0].training
    assert (before.steps, after.steps, after.train.select) == (144, 79, "best")
    assert len(before.validation_steps) - len(after.validation_steps) <= 1


def test_a_candidate_that_ran_out_of_memory_does_not_fit(settings, tmp_path):
    measured = {"lora": MEASURED, "adalora": Result(status="out_of_memory")}
    forecast = Forecaster(plan(settings, tmp_path), measured, StudyFolder(tmp_path), 1).forecast()
    assert ([row.fits for row in forecast.candidates], forecast.seconds) == ([True, False], 150.5)


def test_a_budget_cuts_every_candidate_alike_says_so_and_resumes(settings, tmp_path, workers_here):
    comparison = run_study(settings, tmp_path, budget="2min 10s")
    assert {row.seeds for row in comparison.candidates} == {(0, 1, 2)}
    assert {run.read_result().steps for run in final_runs(comparison)} == {10}
    assert any("3 of 5 seeds, 10 of 20 steps" in warning for warning in comparison.warnings)
    started = len(workers_here)
    assert run_study(settings, tmp_path, budget=130) == comparison
    assert len(workers_here) == started


def test_a_study_resumes_to_the_same_plan_on_more_devices(settings, tmp_path, workers_here, monkeypatch):
    first = run_study(settings, tmp_path, budget="1m")
    monkeypatch.setattr("tuneoff.study.launch.LocalLauncher.capacity", lambda *_: 8)
    assert run_study(settings, tmp_path, budget="1m") == first


def test_a_candidate_that_could_not_be_timed_is_not_taken_to_be_free(settings, tmp_path, workers_here):
    folder = StudyFolder(tmp_path).jobs()[0]
    folder.write_result(Result(status="failed", cause="It broke."))
    with pytest.raises(InputError, match=r"adalora failed before it could be timed\. It broke"):
        run_study(settings, tmp_path, budget="1h")
    assert folder.read_result().status == "pending"


def test_the_search_is_given_up_last(settings, tmp_path, workers_here):
    comparison = run_study(settings, tmp_path, budget="1m")
    assert [(row.lr, row.search) for row in comparison.candidates] == [(1e-3, None), (5e-3, None)]
    assert any("untuned learning rate" in warning for warning in comparison.warnings)


def test_a_budget_that_cannot_be_met_is_refused_before_any_run(settings, tmp_path, workers_here):
    with pytest.raises(InputError, match=r"cannot fit in 30 s.*2 of 5 seeds.*needs about 47 s"):
        run_study(settings, tmp_path, budget="30s")
    assert not workers_here


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1h30m", 5400), ("1.5 Hours", 5400), ("45 min", 2700), ("1d", 86_400)],
)
def test_lengths_of_time_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["2", "", "-1h", "0s", "soon", "5ms", "9" * 9999 + "h", float("nan")])
def test_what_is_no_length_of_time_is_refused(text):
    with pytest.raises(InputError, match="--budget"):
        parse_duration(text)
