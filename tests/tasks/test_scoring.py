import multiprocessing
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tuneoff.errors import InputError, TuneoffError
from tuneoff.files import read_jsonl
from tuneoff.tasks import BUILT_IN_METRICS, Score, get_metric, get_metrics, get_scorer

INVENTED = "2 + 2 = 4\n#### 4\n\nTom has 3 bags of 3. How many?\n3 * 3 = 9\n#### 9"
NUMBER_CASES = [
    ("The answer is: 1000", "#### 1,000", 1),
    ("$1,000.00", "#### 1,000", 1),
    ("the answer is 18 dollars", "18", 1),
    ("**18**", "18", 1),
    (r"$\boxed{18}$", "18", 1),
    ("####18", "18", 1),
    ("A: 18", "18", 1),
    ("The answer is: .5", "5", 0),
    ("The answer is: .5", "0.5", 1),
    ("The answer is: .5", "1/2", 1),
    ("-$5", "-5", 1),
    ("-$5", "5", 0),
    (r"\frac{1}{2}", "0.5", 1),
    ("50%", "50", 1),
    ("0.5714285714285714", "20/35", 1),
    (INVENTED, "4", 1),
    (INVENTED, "9", 0),
    ("The answer is: 5\nWait. The final answer is 18", "18", 1),
    ("She has 3 bags, so 24 in all.", "24", 1),
    ("The answer is: east", "The answer is: east", 1),
    ("Walk 3 km. The answer is: west", "Walk 3 km. The answer is: east", 0),
    ("9007199254740993", "9007199254740992", 0),
    *[(output, "1", 0) for output in ("sNaN", "1e999999/1e-999999", "1/0", "1" * 10_000, "")],
    # The styles of other models.
    ("The answer is 5.\n\nQuestion: And 4 + 5?\nThe answer is 9.", "5", 1),
    ("#### 1. Add up\n2 + 5 = 7\n#### Step 2\nDouble it to get 14.", "14", 1),
    ("### Final Answer\n\n**72** clips in 2 months", "72", 1),
    ("**Answer:** She earns $1,250 in 5 days.\n", "1250", 1),
    ("The answer is that she has 3 bags, so 24 in all.", "24", 1),
    ("So she has **0** left after 3 days.", "0", 1),
    ("**Step 3** gives 12.", "12", 1),
    ("The answer is 18 (9 eggs at 2 each).", "18", 1),
    ("The answer is 9 * 2 = 18.", "18", 1),
    ("The answer is 18. It took 3 steps.", "18", 1),
    ("To see what the answer is we must add the two, and get 7", "7", 1),
    ("Answer: First take 3.\nThen add 4 to get 7.", "7", 1),
    ("<think>The answer is 3.</think>It is 4.", "4", 1),
    ("<answer>42</answer> in 3 steps", "42", 1),
    ("The final answer is:\n\\[\n\\$1{,}250\n\\]", "1250", 1),
    (r"\boxed{12 \text{ cm}^2}", "12", 1),
    (r"\boxed{-\dfrac{3}{4}}", "-0.75", 1),
    (r"\boxed{2\frac12}", "2.5", 1),
    (r"\boxed{1.5 \times 10^{3}}", "1500", 1),
    (r"\boxed{x = 10,\!000}", "10000", 1),
    (r"Put it in \boxed{}. It is 6.", "6", 1),
    ("It is \u22127 degrees", "-7", 1),
    ("pages 10-12", "12", 1),
    ("They are 1, 2,3", "3", 1),
    ("It costs ₹1,00,000.", "100000", 1),
    ("#### 72!!!", "72", 1),
    ("1000000.5", "1000000", 0),
    ("0.0000001", "0", 0),
    ("0.33", "1/3", 0),
    (r"The answer is: 2\sqrt{3}", "2", 0),
    (r"The answer is: 2\sqrt{3}", r"\boxed{2 \sqrt{3}}", 1),
    ("The answer is: (1, 2)", "The answer is: (3, 2)", 0),
    ("The answer is: 2x+1", "2", 0),
    ("Each side is 3, so the area is 9 cm^2.", "9", 1),
    ("The answer is: 9x^2", "9", 0),
    ("The answer is 12 500 euros.", "12500", 1),
    ('{"answer": 18, "confidence": 0.9}', "18", 1),
    ('{"answer": "18", "check": "18 / 2 = 9"}', "18", 1),
    ('{"steps": 2, "final_answer": "east"}', "The answer is: east", 1),
]
OTHER_CASES = [
    ("exact", " Pin_Change.\n", "pin_change", 1),
    ("exact", "cafe\u0301  au\u00a0lait", "café au lait", 1),
    ("exact", "pin change", "pin_change", 0),
    ("exact", "7", "007", 0),
    ("exact", "C", "C++", 0),
    ("exact", "<think>\n\n</think>\n\nyes", "yes", 1),
    ("f1", "The cat sat, sat.", "a cat sat down", 2 / 3),
    ("f1", "我爱猫", "我爱狗", 2 / 3),
    ("exact", "好。", "好", 1),
    ("exact", "हाँ।", "हाँ", 1),
    ("f1", "A", "a", 1),
    ("f1", "age > 3", "age < 3", 2 / 3),
    ("f1", "it is -3", "it is 3", 6 / 7),
    ("f1", "ฉันชอบกินข้าว", "ฉันชอบกินปลา", 16 / 23),  # They share eight pairs of letters.
    ("f1", "ខ្ញុំចូលចិត្តបាយ", "ខ្ញុំចូលចិត្តត្រី", 24 / 31),
    ("set-f1", "Blue; red.", '["red", "blue"]', 1),
    ("set-f1", "red, pink", "blue, red", 1 / 2),
    ("macro-f1", 'So: ["red", "blue"]', '["blue", "red"]', 1),
    ("json-f1", '{"a": 1, "b": {"c": 2, "d": 3}}', '{"b": {"c": 2.0, "d": 4}, "a": 1}', 2 / 3),
    ("json-f1", '{"a": 1, "b": 2, "c": 3}', '{"a": 1}', 1 / 2),
    ("json-f1", '{"a": true, "b": 2}', '{"a": 1, "c": 2}', 0),
    ("json-f1", '{"a": null, "b": null}', '{"a": 1, "b": null}', 0),
    ("json-f1", '{"a": null}', "{}", 1),
    ("json-f1", "[]", "{}", 0),
    ("json-f1", '["b", "a"]', '["a", "b"]', 1),
    ("json-f1", '[{"a": 1, "b": 4}, {"a": 3, "b": 2}]', '[{"a": 1, "b": 2}, {"a": 3, "b": 4}]', 0),
    ("f1", "dog", "cat", 0),
    ("json", '{"b": [1.0, 2], "a": null}', '{"a":null,"b":[1,2]}', 1),
    ("json", 'See [1]:\n```json\n{"a": 1}\n```', '{"a": 1}', 1),
    ("json", 'It is {so} {"a": 1}, I think', '{"a": 1}', 1),
    ("json", '{"a": true}', '{"a": 1}', 0),
    ("json", '{"a": "1"}', '{"a": 1}', 0),
    ("json", "[2, 1]", "[1, 2]", 0),
    ("json", '{"outer": {"a": 1}', '{"a": 1}', 0),
    ("math", r"So $\boxed{\frac{2}{\sqrt{2}}}$.", r"\sqrt{2}", 1),
    ("math", "The answer is: (x+1)^2", "$x^2+2x+1$", 1),
    ("math", "The answer is 18 dollars.", "9 * 2 = 18\n#### 18", 1),
    ("math", INVENTED, "9", 0),
    ("math", r"2\sqrt{3}", "2", 0),
]


@pytest.mark.parametrize(("output", "reference", "score"), NUMBER_CASES, ids=lambda value: str(value)[:40])
def test_number_compares_final_answers(output, reference, score):
    assert get_scorer("number")(output, reference) == score


@pytest.mark.parametrize(("name", "output", "reference", "score"), OTHER_CASES)
def test_scorers_ignore_form_but_not_meaning(name, output, reference, score):
    assert get_scorer(name)(output, reference) == pytest.approx(score)


@pytest.mark.parametrize(
    ("name", "wrong", "no_answer"),
    [
        ("exact", "2", " "),
        ("f1", "2", ""),
        ("number", "2", "No idea"),
        ("json", "2", "[" * 9999),
        ("json-f1", "2", '{"a":' * 9999),
        ("set-f1", "2", ""),
        ("rouge1", "2", " "),
        ("math", "2", "No idea"),
    ],
    ids=lambda value: value[:9],
)
def test_no_answer_is_told_from_a_wrong_one(name, wrong, no_answer):
    judge = get_metric(name).judge
    assert (judge(wrong, "1"), judge(no_answer, "1")) == (Score(0, True), Score(0, False))


@pytest.mark.parametrize(("folder", "least"), [("graded-gsm8k", 0.999), ("graded-boxed", 0.997)])
def test_number_agrees_with_published_labels(folder, least, real_data):
    score = get_scorer("number")
    rows = list(read_jsonl(real_data / folder / "outputs.jsonl"))
    assert sum(score(row["output"], row["gold"]) == row["label"] for row in rows) >= least * len(rows)


def test_number_accepts_every_gsm8k_reference(real_data):
    score = get_scorer("number")
    answers = [
        row["answer"] for part in ("train", "test") for row in read_jsonl(real_data / f"gsm8k/{part}.jsonl")
    ]
    finals = [answer.rpartition("#### ")[2].replace(",", "") for answer in answers]
    assert sum(map(score, answers, answers)) == sum(map(score, answers, finals)) == 8792


def test_math_says_that_it_needs_the_main_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(TuneoffError, match="main thread"):
        pool.submit(get_scorer("math"), "1", "1").result()


def test_math_scores_on_windows_which_has_neither_alarms_nor_fork(monkeypatch):
    monkeypatch.setattr("math_verify.utils.os", SimpleNamespace(name="nt"))
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    monkeypatch.delattr(signal, "SIGALRM")
    assert get_scorer("math")("(x+1)^2", "$x^2+2x+1$") == 1


def test_only_loss_is_better_when_lower_and_has_no_scorer():
    metrics = [get_metric(name) for name in BUILT_IN_METRICS]
    assert [each.name for each in metrics if not each.higher_is_better or not each.generates] == ["loss"]
    with pytest.raises(InputError, match="comes from the model"):
        get_scorer("loss")


def test_a_users_scorer_loads_from_a_file_or_a_module(write, tmp_path, monkeypatch):
    path = write("own_ratio.py", "def ratio(output, reference):\n    return len(output) / len(reference)\n")
    monkeypatch.chdir(tmp_path)
    assert get_scorer(f"{path}:ratio")(" a", "abcd") == get_scorer("own_ratio:ratio")("a", "abcd") == 0.25
    assert get_scorer("operator:eq")("a", "a") == 1.0


def test_a_fingerprint_follows_the_source_and_not_the_path(write):
    def fingerprint(name, value, function="f"):
        return get_metric(f"{write(name, f'f = g = lambda a, b: {value}')}:{function}").fingerprint

    assert fingerprint("a.py", 1) == fingerprint("b.py", 1)
    assert len({fingerprint("a.py", 1), fingerprint("a.py", 2), fingerprint("a.py", 1, "g")}) == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def score(a, b): return 1 / 0", "raised ZeroDivisionError"),
        ("def score(a, b): return float('nan')", "returned nan"),
        ("def score(a, b): return '1'", "returned '1'"),
        ("def scores(a, b): pass", "Did you mean 'scores'"),
        ("def score(a, b)", "cannot import"),
    ],
)
def test_a_faulty_scorer_is_an_input_error(source, message, write):
    with pytest.raises(InputError, match=message):
        get_scorer(f"{write('a.py', source)}:score")("a", "b")


def test_a_scorer_may_take_the_row_and_call_an_output_unparsed(write):
    path = write("a.py", "def f(output, reference, fields): return fields.pop('n') if output else None")
    metric, row = get_metric(f"{path}:f"), {"n": 3}
    assert [metric.judge(output, "b", row) for output in ("a", "a", "")] == [
        Score(3),
        Score(3),
        Score(0, False),
    ]
    with pytest.raises(InputError, match="takes the row"):
        metric.judge("a", "b")


@pytest.mark.parametrize(("third", "score"), [("row=None", 1), ("weight=None", 0), ("*more", 0)])
def test_an_optional_third_argument_gets_the_row_only_under_that_name(third, score, write):
    path = write("a.py", f"def f(a, b, {third}): return bool({third.strip('*').partition('=')[0]})")
    assert get_scorer(f"{path}:f")("a", "b", {"n": 3}) == score


def test_the_loss_cannot_be_one_of_several_metrics():
    assert [each.name for each in get_metrics(["f1", "exact", "f1"])] == ["f1", "exact"]
    with pytest.raises(InputError, match="loss cannot be one of several"):
        get_metrics(["exact", "loss"])


def test_no_two_metrics_give_a_training_the_same_id():
    assert len({get_metric(name).fingerprint.partition("-")[0] for name in BUILT_IN_METRICS}) == len(
        BUILT_IN_METRICS
    )


def test_an_unknown_metric_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'exact'"):
        get_metric("exakt")
