import json
from dataclasses import asdict

import pytest

from tuneoff.spec import DataSettings
from tuneoff.tasks import audit, audit_examples, get_metric, load_task, tokenize

import tiny


def labelled(name, count, label=lambda at: "XY"[at % 2]):
    return [{"text": f"{name}{at}", "label": label(at)} for at in range(count)]


@pytest.fixture
def check(write, tmp_path):
    def check(metric="exact", tokenizer=None, templates=None, **rows):
        rows = {name: labelled(name[:2].upper(), 9) for name in ("train", "validation", "test")} | rows
        files = {name: write(f"{name}.jsonl", each) for name, each in rows.items()}
        task, tokenizer = load_task(DataSettings(**files | (templates or {}))), tokenizer or tiny.tokenizer()
        return audit(task, tokenize(task, tokenizer, tmp_path / "tokens"), tokenizer, [get_metric(metric)])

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
        ({"test": labelled("tr", 4)}, "Overlap with test: left out 4 train rows (number 1, 2, 3, ...)"),
        ({"test": labelled("tr", 4), "templates": {"overlap": "keep"}}, "kept 4 train rows"),
        ({"train": labelled("a", 64, lambda at: "XY"[at % 2] if at > 3 else "Z")}, "learn from: 'Z' (4)."),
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
    assert "rejects the reference itself in 1 test row (number 2)." in only_warning(report)


@pytest.mark.parametrize(
    "target", [lambda at: {"n": at}, lambda at: "XY"[at % 2], str], ids=["json", "labels", "numbers"]
)
@pytest.mark.parametrize("metric", ["json", "number"])
def test_no_warning_quotes_a_training_row_or_names_a_folder(target, metric, check, tmp_path):
    rows = labelled("a", 30, lambda at: target(at) if at > 1 else ["Jo Bloggs", "JO BLOGGS"][at])
    title = "Title\n" + "".join(f"{text},X\n" for text in ("text,label\nb", "c"))
    (tmp_path / "titled.csv").write_text(title)
    report = check(metric, train=rows, templates={"test": tmp_path / "titled.csv"})
    warnings = " ".join(problem.message for problem in report.problems)
    assert "(number 1, 2" in warnings
    assert "titled.csv, line 2" in warnings
    assert "bloggs" not in warnings.casefold()
    assert str(tmp_path) not in warnings


def test_an_odd_target_is_not_quoted_in_whichever_split_it_lands(write, tmp_path):
    rows = labelled("a", 60, lambda at: f"Jo Bloggs {at}" if at < 15 else "XY"[at % 2])
    task = load_task(DataSettings(train=write("a.jsonl", rows), holdout={"test": 0.4}))
    report = audit(
        task, tokenize(task, tiny.tokenizer(), tmp_path / "t"), tiny.tokenizer(), [get_metric("exact")]
    )
    warnings = " ".join(problem.message for problem in report.problems)
    assert "Unseen labels" in warnings
    assert "Bloggs" not in warnings


def test_held_out_rows_are_measured_against_the_context_and_not_the_training_length(write, tmp_path):
    test = write("test.jsonl", [{"text": "0" * length, "label": "X"} for length in (1, 20, 60)])
    task, tokenizer = (
        load_task(DataSettings(train=write("a.jsonl", labelled("a", 9)), test=test)),
        tiny.tokenizer(),
    )
    tokenized = tokenize(task, tokenizer, tmp_path / "tokens", max_length=20)
    report = audit(task, tokenized, tokenizer, [get_metric("exact")], context=50)
    assert "model's 50 tokens: 1 test row (number 3). They lose the start" in only_warning(report)
    assert report.splits["test"].too_long == 1


COLOURS = ["red", "green", "blue"]
FACTS = [
    {"text": f"Flag {at} is plain", "label": COLOURS[at % 3], "other": COLOURS[(at + 1) % 3]}
    for at in range(30)
]
FACTS = [row | dict(zip("ab", sorted([row["label"], row["other"]]), strict=True)) for row in FACTS]


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("in_the_file", [False, True])
@pytest.mark.parametrize(
    ("prompt", "leaks"),
    [
        ("{text}\nColour: {label}\nAnswer:", True),
        ("[{label}] {text}\nAnswer:", True),
        ('{{"colour": "{label}", "text": "{text}"}}', True),
        ("{text}\nAnswer:", False),
        ("Choose one of: red, green, blue.\n{text}\nAnswer:", False),
        ("Labels:\nred\ngreen\nblue\n{text}\nAnswer:", False),
        ("{text}\nA: {a}\nB: {b}\nAnswer:", False),
    ],
)
def test_a_target_in_its_own_prompt_is_told_from_listed_labels_and_choices(
    prompt, leaks, in_the_file, chat, check
):
    rows = [row | {"filled": prompt.format(**row)} for row in FACTS]
    template = "{filled}" if in_the_file else prompt.replace("{{", "{").replace("}}", "}")
    splits = {"train": rows[:24], "validation": rows[24:27], "test": rows[27:]}
    report = check(templates={"prompt": template, "target": " {label}", "chat": chat}, **splits)
    assert any("in its own prompt" in problem.message for problem in report.problems) == leaks


@pytest.mark.parametrize(("prompt", "leaks"), [("{text} Which?", False), ("{text} It is {label} so:", True)])
def test_an_extractive_answer_is_no_leak_unless_the_template_repeats_it(prompt, leaks, check):
    rows = [row | {"text": f"{row['text']} {row['label']}."} for row in FACTS]
    report = check(templates={"prompt": prompt, "target": " {label}"}, train=rows)
    assert any("in its own prompt" in problem.message for problem in report.problems) == leaks


def test_a_scorer_that_raises_is_an_error(check, write):
    (problem,) = check(f"{write('a.py', 'def f(a, b): return int(a)')}:f").problems
    assert problem.level == "error"
    assert "ValueError" in problem.message


@pytest.mark.parametrize(
    ("metric", "label", "message"),
    [
        ("f1", lambda at: "XY"[at % 2], "`macro-f1`"),
        ("bleu", lambda at: "XY"[at % 2], "BLEU is 0"),
        ("macro-f1", lambda at: f"Reply {at}", "no two are the same"),
    ],
)
def test_a_metric_that_does_not_suit_a_lone_test_file_is_named(metric, label, message, write):
    task = load_task(DataSettings(test=write("a.jsonl", labelled("a", 9, label))))
    (problem,) = audit_examples(task, [get_metric("exact"), get_metric(metric)])
    assert message in problem.message


def test_a_scorer_whose_best_is_zero_rejects_no_reference(write):
    task = load_task(DataSettings(test=write("a.jsonl", labelled("a", 9))))
    scorer = write("own.py", "def f(output, reference): return -abs(len(output) - len(reference))")
    assert not list(audit_examples(task, [get_metric(f"{scorer}:f")]))


def test_a_scorer_that_raises_at_an_empty_output_is_no_error(write):
    task = load_task(DataSettings(test=write("a.jsonl", labelled("a", 9, str))))
    scorer = write("own.py", "def f(output, reference): return -abs(float(output) - float(reference))")
    assert [each.level for each in audit_examples(task, [get_metric(f"{scorer}:f")])] == ["warning"]


def test_the_audit_gives_a_scorer_its_rows(write):
    task = load_task(DataSettings(test=write("a.jsonl", labelled("a", 9))))
    scorer = write("own.py", "def f(output, reference, row): return row['text'] != 'a4'")
    (problem,) = audit_examples(task, [get_metric(f"{scorer}:f")])
    assert "rejects the reference itself in 1 test row (number 5)" in problem.message
