import json
import random
import shutil

import pytest
from compare.stored import LOSS
from report.showcase import answered, of_outputs, page_data
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from tuneoff import compare_runs
from tuneoff.report import write_report
from tuneoff.report.document import Document

LABELS = ["yes", "no", "maybe"]


def breakdowns(path):
    return Document(compare_runs(path)).breakdowns


@pytest.mark.parametrize("has_data", [True, False])
def test_classes_and_their_confusion_equal_scikit_learns(tmp_path, has_data):
    draw = random.Random(0)
    true = ["yes"] * 50 + ["no"] * 30 + ["maybe"] * 10
    given = [label if draw.random() < 0.6 else draw.choice([*LABELS, "invented"]) for label in true]
    out = of_outputs(tmp_path, true, {"a": [label.upper() for label in given]}, metric="macro-f1")
    if not has_data:
        shutil.rmtree(out / "data")
    [found] = breakdowns(out).candidates
    expected = precision_recall_fscore_support(true, given, labels=LABELS)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [getattr(part, key) for part in found.parts] == pytest.approx(values, abs=1e-4)
    assert found.columns == [*LABELS, "(unparsed)"]
    matrix = confusion_matrix(true, given, labels=[*LABELS, "invented"])
    assert found.cells == [
        (row, column, matrix[row, column]) for row, column in zip(*matrix.nonzero(), strict=True)
    ]
    assert f"| no | {' | '.join(map(str, matrix[1]))} |" in write_report(out, out=out / "r.md").read_text()


def test_figures_are_means_over_seeds(tmp_path):
    for seed, said in enumerate(["a", "b"]):
        answered(
            tmp_path, "x", [{"score": 0, "reference": true, "output": said} for true in "aaaabb"], seed=seed
        )
    [found] = breakdowns(tmp_path).candidates
    assert [(part.name, part.support, part.f1) for part in found.parts] == [("a", 4, 0.4), ("b", 2, 0.25)]
    assert found.mistakes == [("a", "b", 2), ("b", "a", 1)]


def test_thousands_of_classes_add_little_and_their_mistakes_are_all_counted(tmp_path):
    true = [f"class {at}" for at in range(2000)] + ["class 7"] * 3 + ["class 999"] * 2
    out = of_outputs(tmp_path, true, {"a": ["class 998"] * len(true)}, metric="macro-f1")
    page = write_report(out, out=out / "r.html")
    [found] = page_data(page)["breakdowns"]["candidates"]
    assert (len(found["parts"]), found["left_out"], found["columns"][-1]) == (100, 1900, "(other classes)")
    assert found["cells"][0] == [0, 100, 4]
    assert found["mistakes"][:2] == [["class 7", "class 998", 4], ["class 999", "class 998", 3]]
    assert page.stat().st_size < 100_000


def test_each_field_of_a_long_object_is_scored_and_its_name_stays_text(tmp_path):
    true = [{"note": "word " * 200, "<b>|x": at} for at in range(4)]
    given = [true[0], true[1] | {"<b>|x": 9}, {"note": true[2]["note"], "new": 1}, "nothing"]
    out = of_outputs(tmp_path, map(json.dumps, true), {"a": map(json.dumps, given)}, metric="json-f1")
    text = write_report(out, out=out / "r.md").read_text()
    assert "## a, field by field" in text
    assert "| &lt;b&gt;\\|x | 4 | 0.500 | 0.250 | 0.333 |" in text
    assert "| note | 4 | 1.000 | 0.750 | 0.857 |" in text
    assert "| new | 0 | 0.000 | 0.000 | 0.000 |" in text


def test_free_text_and_losses_have_no_breakdown(tmp_path):
    texts = [f"answer number {at}" for at in range(12)]
    assert breakdowns(of_outputs(tmp_path / "text", texts, {"a": texts}, metric="f1")) is None
    answered(tmp_path / "loss", "a", [{"score": 2.0, "output": None}] * 6, metric=LOSS)
    assert breakdowns(tmp_path / "loss") is None
