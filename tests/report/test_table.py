import csv

import pytest
from compare.stored import right, store_study
from report.showcase import of_outputs, raced

from tuneoff.report import write_report
from tuneoff.spec import Endpoint, Seen

RELEASED_COLUMNS = [
    *("name", "kind", "status", "verdict", "metric", "score", "score_low", "score_high", "seeds", "lr"),
    *("peak_memory_bytes", "train_seconds", "checkpoint_bytes", "trainable_parameters", "forgetting"),
    *("tokens_per_second", "test_seconds", "total_parameters", "unparsed", "cut_off", "pareto"),
    *("backend_train", "backend_generate", "hardware", "over_limits", "cause"),
]


def as_csv(out):
    with write_report(out, out=out / "r.csv").open(newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def as_markdown(out):
    """The first table's titles, and its rows by their first cell."""
    table = next(
        block for block in write_report(out, out=out / "r.md").read_text().split("\n\n") if block[0] == "|"
    )
    titles, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
    return titles, {row[0]: dict(zip(titles, row, strict=True)) for row in rows}


def test_new_csv_columns_follow_the_released_ones(tmp_path):
    rows = as_csv(raced(tmp_path, tfidf=0.8))
    assert list(rows["tfidf"])[: len(RELEASED_COLUMNS)] == RELEASED_COLUMNS
    assert [name for name, row in rows.items() if row["kind"] == "baseline"] == [
        "tfidf",
        "majority",
        "untrained",
    ]
    small, pick = rows["ia3-train200"], rows["lora-train3200"]
    assert [small[key] for key in ("training_rows", "examples_seen", "dropped_after_seeds")] == [
        "200",
        "600",
        "3",
    ]
    assert (pick["unbeaten_baselines"], float(pick["gain"])) == ("tfidf", pytest.approx(0.03 / 7))


def test_a_study_of_outputs_has_its_metrics_and_no_other_column(tmp_path):
    outputs = {"a": ["red car"] * 6, "b": ["red bus"] * 6}
    out = of_outputs(tmp_path, ["red car"] * 6, outputs, metric=["exact", "f1"])
    titles, rows = as_markdown(out)
    assert titles == ["Candidate", "exact", "95% interval", "word overlap"]
    assert (rows["b"]["exact"], rows["b"]["word overlap"]) == ("0.000", "0.500")
    assert as_csv(out)["b"]["scores.f1.mean"] == "0.5"
    assert (out / "report.html").stat().st_size < 100_000  # Without a chart there is no plotly.


def test_models_get_a_column_where_they_differ_beside_the_time_for_an_answer(tmp_path):
    served = {"source": Endpoint(endpoint={"url": "http://127.0.0.1:9/v1", "model": "big"})}
    results = {"a": {"test_seconds": 10.0}, "b": {"test_seconds": 800.0, "spec": served}}
    _, rows = as_markdown(store_study(tmp_path, {"a": [right(300)], "b": [right(9)]}, results=results))
    cells = [(row["Model"], row["Answer time"]) for row in rows.values()]
    assert list(rows)[1] == "b (endpoint)"
    assert cells[:2] == [("some/model", "25 ms"), ("big", "2 s")]


def test_as_many_rows_but_other_ones_are_marked(tmp_path):
    results = {
        name: {"spec": {"seen": Seen(rows=50, examples=150, digest=digest)}}
        for name, digest in (("a", "old"), ("b", "new"), ("c", "new"))
    }
    candidates = {"a": [right(9)], "b": [right(300)], "c": [right(99)]}
    titles, rows = as_markdown(store_study(tmp_path, candidates, results=results))
    assert list(rows)[:3] == ["b (pick)", "c", "a (other training data)"]
    assert "Training rows" not in titles
