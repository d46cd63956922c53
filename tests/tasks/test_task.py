import hashlib
import json
from collections import Counter

import pytest

from tuneoff.errors import InputError
from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task

SORTED = [{"text": f"row {at}", "label": f"label {at // 100}"} for at in range(1000)]


def prompts(task):
    return {name: {example.prompt for example in examples} for name, examples in task.splits.items()}


def test_splits_carved_from_a_sorted_file_have_every_label_in_proportion(write):
    task = load_task(DataSettings(train=write("a.jsonl", SORTED)))
    for name, each in {"train": 80, "validation": 10, "test": 10}.items():
        assert list(Counter(example.reference for example in task.splits[name]).values()) == [each] * 10
        numbers = [int(example.id) for example in task.splits[name]]
        assert numbers == sorted(numbers)


def test_carving_does_not_depend_on_the_order_of_the_file(write):
    forwards = load_task(DataSettings(train=write("a.jsonl", SORTED)))
    assert prompts(forwards) == prompts(load_task(DataSettings(train=write("b.jsonl", SORTED[::-1]))))


def test_duplicates_never_straddle_carved_splits(write):
    rows = [{"text": f"{word} {at}", "label": word} for word in ("row", "ROW", " Row ") for at in range(50)]
    task = load_task(DataSettings(train=write("a.jsonl", rows)))
    for examples in task.splits.values():
        assert set(Counter(example.prompt.split()[1] for example in examples).values()) == {3}


@pytest.mark.parametrize("copies", [(1, 1, 1), (50, 1, 1), (20, 20, 20)])
def test_three_distinct_rows_fill_three_splits(copies, write):
    rows = [{"text": f"row {at}", "label": "a"} for at, count in enumerate(copies) for _ in range(count)]
    task = load_task(DataSettings(train=write("a.jsonl", rows)))
    assert [len(each) for each in prompts(task).values()] == [1, 1, 1]


def test_too_few_rows_to_carve_is_an_error(write):
    with pytest.raises(InputError, match="2 distinct rows are too few"):
        load_task(DataSettings(train=write("a.jsonl", SORTED[:2])))


def test_a_limit_takes_a_representative_sample_that_grows_by_adding(write, load_whole):
    task = load_whole(write("a.jsonl", SORTED), limit={"validation": 20, "test": 50, "train": 5000})
    assert list(Counter(example.reference for example in task.splits["test"]).values()) == [5] * 10
    assert prompts(task)["validation"] < prompts(task)["test"]
    assert len(task.splits["train"]) == 1000


def test_sources_can_differ_in_columns_and_say_what_they_left_out(write):
    train = write("a.jsonl", [{"query": f"q{at}", "response": "a" * at} for at in range(1, 100)])
    test = write("b.csv", "question,answer\nq,a\n")
    validation = write("c.csv", "problem,response,answer\nq,a,wrong\n")
    task = load_task(
        DataSettings(
            train={"path": str(train), "first": 30, "max_characters": len("Question: q20\nAnswer: ") + 20},
            validation={"path": str(validation), "columns": {"question": "problem", "answer": "response"}},
            test=test,
        )
    )
    assert task.digests["validation"] == task.digests["test"] != task.digests["train"]
    source = json.loads(json.dumps(task.sources["train"]))
    assert (source["rows"], source["rows_left_out"]) == (20, 10)
    assert source["sha256"] == hashlib.sha256(train.read_bytes()).hexdigest()
    assert "left out 10 rows" in task.notes[0]


@pytest.mark.parametrize(
    ("answer", "metric"),
    [
        (lambda at: ["yes", "no"][at % 2], "exact"),
        (lambda at: at % 3, "exact"),
        (lambda at: f"{at:05}", "exact"),
        (lambda at: at * 1.5, "number"),
        (lambda at: f"Add them up.\n#### {at}", "number"),
        (lambda at: rf"So it is $\boxed{{\sqrt{{{at}}}}}$.", "math"),
        (lambda at: ["yes", "yes", "yes", "no"][at % 4], "macro-f1"),
        (lambda at: ["yes", "no"][at % 2] if at else "n/a", "exact"),
        (lambda at: f"<think>{at} is small.</think>" + ["yes", "yes", "yes", "no"][at % 4], "macro-f1"),
        (lambda at: ["red, blue", "blue", "blue, green"][at % 3], "set-f1"),
        (lambda at: ["Sport, Golf", "Sport, Judo", "Other"][at % 3], "exact"),
        (lambda at: [["red", "blue"], ["blue"], []][at % 3], "json-f1"),
        (lambda at: ["O", "PER", "O", "LOC"][at % 2 :], "json"),
        (lambda at: [["a", "b"], ["b", "a"]][at % 2], "json"),
        (lambda at: {"n": at}, "json"),
        (lambda at: f'{{"n": {at}}}' if at else "unknown", "json"),
        (lambda at: {"n": at, "unit": "kg" if at % 2 else None}, "json-f1"),
        (lambda at: f"select name from pets where age > {at}", "exact"),
        (lambda at: f"Select item {at} from the menu.", "f1"),
        (lambda at: f"def add(x):\n    return x + {at}", "chrf"),
        (lambda at: f"This is the sentence with number {at} in it.", "f1"),
        (lambda at: f"Essay {at}. " + "On it goes. " * 50, "loss"),
    ],
)
def test_the_default_metric_follows_the_references(answer, metric, write, load_whole):
    rows = [{"question": f"q{at}", "answer": answer(at)} for at in range(30)]
    assert load_whole(write("a.jsonl", rows)).default_metric == metric
