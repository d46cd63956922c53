import shutil

import pytest

from tuneoff import InputError, rescore, run_study
from tuneoff.jobs.score import load_metrics, metric_ref, score_run
from tuneoff.spec import RunSpec
from tuneoff.store import Item, Items, Prediction, Result, Store, StudyFolder
from tuneoff.study.rescore import scores_have_drifted
from tuneoff.tasks import get_metric

PAIRS = [("cat", "cat"), ("cat", "cat"), ("cat", "dog"), ("yak", "dog")]
ITEMS = Items(
    labels=("cat", "dog"),
    splits={"test": {str(at): Item(group="0" if at < 2 else None, row={"n": at}) for at in range(4)}},
)


@pytest.fixture
def study(tmp_path):
    return StudyFolder(tmp_path / "out")


@pytest.fixture
def scorer(tmp_path):
    """A user's metric: the row's number, times that in a file."""
    (tmp_path / "factor").write_text("1")
    factor = f"int(open({str(tmp_path / 'factor')!r}).read())"
    (tmp_path / "own.py").write_text(f"def f(output, reference, row): return row['n'] * {factor}")
    return f"{tmp_path}/own.py:f"


def planned(study, *names, items=ITEMS):
    metric, *others = (metric_ref(get_metric(name)) for name in names)
    return RunSpec(
        name="file",
        source={"file": "outputs.csv", "outputs_digest": "0"},
        predict={"data_digest": "0", "items_digest": "0", "generate": {}},
        metric=metric,
        other_metrics=others,
        items=study.write_items(items),
    )


def score(study, spec):
    folder = Store(study).prepare(spec)
    if folder.missing_stages(spec):
        folder.write_predictions(
            Prediction(id=str(at), split="test", output=output, reference=reference)
            for at, (output, reference) in enumerate(PAIRS)
        )
        folder.write_stage(spec, "predict", Result(test_items=len(PAIRS)))
    folder.write_result(score_run(spec, folder, load_metrics(spec)))
    return folder


def test_the_first_metric_decides_and_the_others_are_stored(study, scorer):
    spec = planned(study, "macro-f1", "exact", "chrf", scorer)
    folder = score(study, spec)
    assert folder.read_result().score == pytest.approx((4 / 5 + 0) / 2)
    assert [row.group for row in folder.read_predictions()] == ["0", "0", None, None]
    exact, chrf, own = (folder.read_predictions(rescored=each) for each in spec.other_metrics)
    assert [(row.score, row.parsed) for row in exact] == [(1, True), (1, True), (0, True), (0, False)]
    assert (exact[0].statistics, chrf[0].statistics[:6]) == (None, [3, 3, 3, 2, 2, 2])
    assert [row.score for row in own] == [0, 1, 2, 3]


def test_a_run_is_pending_only_when_its_metrics_or_items_change(study):
    def status(spec):
        return Store(study).result(spec).status

    spec = planned(study, "exact", "f1")
    folder = score(study, spec)
    assert status(spec) == status(spec.model_copy(update={"baseline": True})) == "done"
    for changed in (
        planned(study, "exact"),
        planned(study, "f1", "exact"),
        planned(study, "exact", "f1", items=Items()),
    ):
        assert status(changed) == "pending"
    folder.clear_scores()
    assert status(spec) == "pending"
    assert folder.missing_stages(spec) == []


def test_drift_is_noticed_in_a_metric_that_does_not_decide(study, scorer, tmp_path):
    spec = planned(study, "exact", scorer)
    folder = score(study, spec)
    assert not scores_have_drifted([folder], load_metrics(spec))
    (tmp_path / "factor").write_text("2")
    assert scores_have_drifted([folder], load_metrics(spec))


def test_without_its_data_a_study_still_tells_a_label_that_the_test_lacks_from_an_invented_one(tmp_path):
    def rescored(metric):
        train = [{"text": f"old {n}", "label": ("cat", "dog", "cow")[n % 3]} for n in range(30)]
        test = [{"text": f"new {n}", "label": label} for n, label in enumerate(["cat", "cat", "dog", "dog"])]
        study = {
            "data": {"train": train, "test": test, "prompt": "{text}", "target": "{label}"},
            "metric": metric,
            "baselines": False,
            "candidates": [{"name": "it", "outputs": [{"output": x} for x in ("cat", "cow", "dog", "yak")]}],
        }
        run_study(study, tmp_path / metric, quiet=True)
        shutil.rmtree(tmp_path / metric / "data")
        return rescore(tmp_path / metric, "macro-f1").candidates[0].score.mean

    assert rescored("exact") == pytest.approx((2 / 3 + 2 / 3 + 0) / 3)
    with pytest.raises(InputError, match="needs the task's labels"):
        rescored("f1")
