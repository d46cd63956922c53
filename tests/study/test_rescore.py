import shutil
from pathlib import Path

import pytest

from tuneoff import InputError, compare_runs, rescore, run_study
from tuneoff.report.answers import read_answers
from tuneoff.store import JobFolder


@pytest.fixture
def folder(study, workers_here, tmp_path_factory, tmp_path):
    """A study scored by `exact`, whose LoRA gave the six outputs below and got the first two right."""
    stored = tmp_path_factory.getbasetemp() / "to-rescore"
    if not stored.exists():
        comparison = run_study(study(train={"lr": 1e-3}), stored, quiet=True)
        run = JobFolder(Path(comparison.candidates[0].runs[0]))
        outputs = ["{}", "{}", "{} sky", "it is 4", "no", ""]
        run.write_predictions(
            row.model_copy(update={"output": output.format(row.reference), "score": float(output == "{}")})
            for row, output in zip(run.read_predictions(), outputs, strict=True)
        )
    return shutil.copytree(stored, tmp_path / "study")


def score(comparison):
    return comparison.candidates[0].score.mean


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json*")}


def test_the_new_scores_are_shown_and_the_earlier_ones_kept(folder, workers_here):
    workers_here.clear()
    before = files(folder / "runs")
    comparison = rescore(folder, "f1")
    # One word of two is the reference, for an F1 of 2/3.
    assert (comparison.metric, score(comparison)) == ("f1", pytest.approx((2 + 2 / 3) / 6))
    assert compare_runs(folder).metric == "f1"
    assert score(compare_runs(folder, metric="exact")) == pytest.approx(2 / 6)
    assert before.items() <= files(folder / "runs").items()
    assert workers_here == []


def test_unparsed_outputs_are_counted_by_the_new_metric(folder):
    assert rescore(folder, "f1").candidates[0].unparsed == pytest.approx(1 / 6)
    assert rescore(folder, "json").candidates[0].unparsed == 1


def test_a_corpus_metric_is_stored_with_its_statistics(folder):
    run = JobFolder(Path(rescore(folder, "macro-f1").candidates[0].runs[0]))
    rows = run.read_predictions(rescored=run.rescored_metrics()[-1])
    assert rows[0].statistics == [[rows[0].reference]] * 2
    assert rows[-1].statistics == [[rows[-1].reference], []]


def test_an_edited_scorer_of_ones_own_is_not_taken_for_the_old_one(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for test, expected in (
        ("reference in output", 3 / 6),
        ("'4' in output", 1 / 6),
        ("reference in output", 3 / 6),
    ):
        Path("mine.py").write_text(f"def score(output, reference):\n    return {test}\n")
        assert score(rescore(folder, "mine.py:score")) == pytest.approx(expected)


def test_the_report_shows_the_answers_as_the_compared_scorer_judged_them(study, workers_here, tmp_path):
    scorer = tmp_path / "mine.py"
    settings = study(metric=f"{scorer}:score", train={"lr": 1e-3})
    scorer.write_text("def score(output, reference):\n    return 1\n")
    run_study(settings, tmp_path / "out", quiet=True)
    scorer.write_text("def score(output, reference):\n    return 0.0\n")
    rescore(tmp_path / "out", f"{scorer}:score")
    scorer.write_text("def score(output, reference):\n    return 1\n")
    comparison = run_study(settings, tmp_path / "out", quiet=True)
    assert (score(comparison), read_answers(comparison)[0].scores.mean()) == (1, 1)


def test_a_scorer_that_fails_half_way_changes_nothing(folder, tmp_path):
    (tmp_path / "mine.py").write_text("def score(output, reference):\n    return 1 / (output != 'it is 4')\n")
    before = files(folder)
    with pytest.raises(InputError, match=r"ZeroDivisionError.*'it is 4'"):
        rescore(folder, f"{tmp_path}/mine.py:score")
    assert files(folder) == before


def test_a_damaged_run_does_not_keep_the_others_from_being_scored(folder):
    Path(compare_runs(folder).baseline.runs[0], "predictions.jsonl").write_text("{\n")
    comparison = rescore(folder, "f1")
    assert score(comparison) == pytest.approx((2 + 2 / 3) / 6)
    assert comparison.baseline.score is None


def test_the_loss_can_be_neither_the_new_metric_nor_the_old(folder, study, tmp_path):
    with pytest.raises(InputError, match="needs the model"):
        rescore(folder, "loss")
    run_study(study(metric="loss", train={"lr": 1e-3}), tmp_path / "by-loss", quiet=True)
    with pytest.raises(InputError, match="stored no outputs"):
        rescore(tmp_path / "by-loss", "exact")


def test_a_folder_without_a_study_is_refused_and_not_created(tmp_path):
    with pytest.raises(InputError, match="holds no study"):
        rescore(tmp_path / "absent", "exact")
    assert list(tmp_path.iterdir()) == []
