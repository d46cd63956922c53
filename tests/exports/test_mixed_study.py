"""A study whose pick has no weights, and whose trained candidate has a prompt of its own."""

import csv
import json
from pathlib import Path

import pytest
from exports.formats import said
from transformers import AutoTokenizer

from tuneoff import InputError, compare_runs, export, predict
from tuneoff.store import JobFolder, StudyFolder

import studies


@pytest.fixture
def mixed(run, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "mixed"
    if folder.exists():
        return folder / "study"
    folder.mkdir()
    test = folder / "test.csv"
    rows = [(f"a new {at} {thing}", colour) for at in range(8) for thing, colour in studies.COLOURS.items()]
    with test.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    (folder / "right.jsonl").write_text("".join(json.dumps({"output": label}) + "\n" for _, label in rows))
    candidates = [
        {"name": "vendor", "outputs": str(folder / "right.jsonl")},
        {"name": "terse", "method": "lora", "data": {"prompt": "{text} is"}},
    ]
    return run(
        folder / "study",
        data={"test": str(test)},
        candidates=candidates,
        baselines=["majority", "tfidf"],
        metric=["exact", "macro-f1"],
        train={"steps": 1, "lr": 1e-4},
    )


@pytest.mark.parametrize(
    ("name", "words"), [(None, "The pick, vendor, is a file of outputs"), ("tfidf", "tfidf is a baseline")]
)
def test_what_has_no_weights_is_refused_with_the_names_of_what_has(name, words, mixed, tmp_path):
    with pytest.raises(InputError, match=f"{words}.*--candidate: terse"):
        export(mixed, tmp_path / "out", candidate=name)
    with pytest.raises(InputError, match=f"{words}.*--candidate: terse"):
        predict(mixed, "sky", candidate=name)


def test_the_export_of_another_than_the_pick_has_its_own_prompt_and_its_own_standing(mixed, tmp_path):
    folder = StudyFolder(mixed)
    warning = "http://10.1.2.3:8080/v1 answered slowly."
    folder.write_manifest(folder.read_manifest().model_copy(update={"warnings": (warning,)}))
    exported = export(mixed, tmp_path / "out", candidate="terse")
    tokenizer = AutoTokenizer.from_pretrained(exported.path)
    asked = tokenizer.apply_chat_template([said("user", "sky")], add_generation_prompt=True, tokenize=False)
    assert asked == "sky is"
    assert predict(exported.path, "a new 0 sky") == [
        JobFolder(Path(exported.run)).read_predictions()[0].output
    ]

    card = (tmp_path / "out/README.md").read_text()
    (tfidf,) = (row for row in compare_runs(mixed).baselines if row.name == "tfidf")
    assert tfidf.score.mean == 1
    assert "This is terse, not the pick. It is not shown to beat tfidf and majority." in card
    assert "Its gain over the best baseline, tfidf, is -1.000" in card
    assert "| Candidate | Test exact | Test macro-f1 | Seeds |" in card
    assert "| majority (baseline) | 0.333 (" in card
    assert "- a server answered slowly." in card
    assert str(mixed.parent) not in card
