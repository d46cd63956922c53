"""A comparison in a notebook, on a study of outputs that are held in Python."""

import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest
from IPython.lib.pretty import pretty

from tuneoff import InputError, compare_runs, rescore, run_study

TEST = pd.DataFrame({"id": list("wxyz"), "text": list("pqrs"), "label": list("abab")}, index=[9, 3, 3, 1])
MARKUP = "<script>alert(1)</script> $x$"


def outputs(letters):
    return [{"output": letter} for letter in letters]


@pytest.fixture
def comparison(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    study = {
        "data": {"test": TEST, "target": "{label}"},
        "metric": ["exact", lambda output, reference: output == "a"],
        "candidates": [
            {"name": MARKUP, "outputs": pd.DataFrame({"id": list("zyxw"), "output": list("aaab")})},
            {"name": "two", "outputs": [outputs("abab"), pd.DataFrame(outputs("abaa"))]},
            {"name": "itself", "outputs": {"path": TEST, "columns": {"output": "text"}}},
        ],
    }
    return run_study(study, tmp_path / "out", quiet=True)


def test_the_table_is_a_frame_of_numbers_with_the_best_first(comparison):
    table = comparison.to_pandas()
    assert table[["name", "score", "lambda", "seeds", "pick"]].to_numpy().tolist() == [
        ["two", 7 / 8, 5 / 8, 2, True],
        [MARKUP, 1 / 4, 3 / 4, 1, False],
        ["itself", 0, 0, 1, False],
    ]
    assert table["lr"].dtype == float


def test_predictions_stand_beside_their_rows_and_follow_the_comparisons_metric(comparison, tmp_path):
    assert comparison.predictions()["seed"].tolist() == [0] * 4 + [1] * 4
    last = comparison.predictions("two", seed=1).iloc[-1]
    assert last[["id", "row.id", "text", "output", "reference", "score"]].tolist() == [*"4zsab", 0]
    rescored = rescore(tmp_path / "out", lambda output, reference, row: ord(row["text"]))
    assert rescored.predictions(MARKUP)["score"].tolist() == list(b"pqrs")
    assert comparison.predictions(MARKUP)["score"].tolist() == [0, 0, 1, 0]
    shutil.rmtree(tmp_path / "out/data")
    assert compare_runs(tmp_path / "out").predictions(MARKUP)["output"].tolist() == list("baaa")
    with pytest.raises(InputError, match="two"):
        comparison.predictions("too")
    with pytest.raises(InputError, match=r"has \[0, 1\]"):
        comparison.predictions("two", seed=2)


def test_it_shows_itself_with_names_as_text_and_no_colours_of_its_own(comparison):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(html := comparison._repr_html_())
    assert tags <= {"div", "p", "strong", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    assert {comparison.verdict.text, MARKUP, "two (pick)", "0.875", "lambda"} <= set(texts)
    assert "color" not in html
    assert pretty(comparison).splitlines()[3].split()[:3] == ["two", "(pick)", "0.875"]
