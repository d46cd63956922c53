import json
from dataclasses import asdict

import pytest

from tuneoff.spec import DataSettings
from tuneoff.tasks import audit, get_metric, load_task, tokenize

import tiny


def labelled(name, count, label=lambda at: "XY"[at % 2]):
    return [{"text": f"{name}{at}", "label": label(at)} for at in range(count)]


@pytest.fixture
def check(write, tmp_path):
    def check(metric="exact", tokenizer=None, templates=None, **rows):
        rows = {name: labelled(name[:2].upper(), 9) for name in ("train", "validation", "test")} | rows
        files = {name: write(f"{name}.jsonl", each) for name, each in rows.items()}
        task, tokenizer = load_task(DataSettings(**files, **templates or {})), tokenizer or tiny.tokenizer()
        return audit(task, tokenize(task, tokenizer, tmp_path / "tokens"), tokenizer, get_metric(metric))

    return check


def only_warning(report):
    (problem,) = report.problems
    assert problem.level == "warning"
    return problem.message


def test_clean_data_is_described_and_has_no_problems(check):
    report = json.loads(json.dumps(asdict(check(templates={"prompt": "{text}:", "target": "{label}"}))))
    assert report["problems"] == []
    assert [(each["prompt"], each["target"]) for each in report["examples"]] == [
        (f"TR{at}:", f"{label}<eos>") for at, label in enumerate("XYXYX")
    ]
    train = report["splits"]["train"]
    assert (train["rows"], train["tokens"], train["trained_share"]) == (9, 9 * 6, 2 / 6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"train": labelled("a", 9) + labelled("A", 2)},
            "Duplicates of an earlier row: 2 train rows (number 10, 11)",
        ),
        ({"train": [*labelled("a", 9), {"text": "a0", "label": "Y"}]}, "different target: 1 train row"),
        ({"train": labelled("a", 9, lambda at: "XYx"[at % 3])}, "several ways: ' X' and ' x'"),
        ({"train": labelled("a\u00a0", 9)}, "No-break spaces"),
        ({"train": labelled("e\u0301", 9)}, "decomposed accents"),
        ({"test": labelled("tr", 4)}, "Overlap with train: 4 test rows"),
        ({"test": labelled("b", 3, lambda at: "xyZ"[at])}, "train lacks: 'Z', in 1 test row (number 3)"),
        ({"templates": {"prompt": "{text}: ", "target": "{label}"}}, "Prompts end in a space"),
        ({"templates": {"prompt": "{text}", "target": "{label}"}}, "no space between"),
    ],
)
def test_each_fault_gets_one_warning_that_names_its_rows(changes, message, check):
    assert message in only_warning(check(**changes))


def test_references_that_the_scorer_rejects_are_named(check):
    numbers = {name: labelled(name, 9, str) for name in ("train", "validation")}
    report = check("number", test=labelled("t", 2, lambda at: ["4", "unknown"][at]), **numbers)
    assert "rejects the reference itself in 1 test row (number 2), such as 'unknown'" in only_warning(report)


def test_rows_longer_than_the_models_context_are_named(check):
    tokenizer = tiny.tokenizer()
    tokenizer.model_max_length = 50
    assert "model's 50 tokens: 1 test row" in only_warning(
        check("exact", tokenizer, test=labelled("0" * 60, 1))
    )


def test_a_scorer_that_raises_is_an_error(check, write):
    (problem,) = check(f"{write('a.py', 'def f(a, b): return int(a)')}:f").problems
    assert problem.level == "error"
    assert "ValueError" in problem.message
