from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tuneoff.errors import InputError
from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task
from tuneoff.tasks.examples import Completion
from tuneoff.tasks.related import clusters, repeats
from tuneoff.tasks.splits import hold_out

BOTH = {"test": None, "validation": None}


def rows(count, start=0):
    return [{"text": f"parcel {at} is late", "label": "ab"[at % 2]} for at in range(start, start + count)]


def example(prompt, target="a", group=None):
    return Completion("1", (prompt,), (target,), group=group)


def ids(task):
    return {name: [int(each.id) for each in examples] for name, examples in task.splits.items()}


def sizes(task):
    return [len(examples) for examples in task.splits.values()]


def straddlers(task, family):
    """The families, by the row's number from 0, that are in several splits."""
    homes = Counter(each for numbers in ids(task).values() for each in {family(n - 1) for n in numbers})
    return [each for each, count in homes.items() if count > 1]


@pytest.mark.parametrize("prompt", [None, 'Text: "{text}" Label:'])
@pytest.mark.parametrize("chat", [False, True])
def test_near_duplicates_stay_on_one_side(prompt, chat, write):
    twins = [row | {"text": row["text"] + end} for row in rows(50) for end in ("", " ", "?", " \u2026!")]
    task = load_task(DataSettings(train=write("a.jsonl", twins), prompt=prompt, chat=chat))
    assert straddlers(task, lambda at: at // 4) == []
    assert sizes(task) == [160, 20, 20]


def test_operators_numbers_and_vowel_marks_tell_prompts_apart():
    prompts = [
        "2+3",
        "2-3",
        "2*3",
        "23",
        "2.3",
        "-23",
        "x>3",
        "x<3",
        "1, 23",
        "12, 3",
        "कल",
        "काल",
        "👍",
        "👎",
    ]
    assert len(set(clusters([example(prompt) for prompt in prompts]))) == len(prompts)


def turns(chat, length):
    return [(role, f"{role} {chat} {at}") for at in range(length) for role in ("user", "assistant")]


def as_messages(said):
    return {"messages": [{"role": role, "content": text} for role, text in said]}


def as_completion(said):
    return {
        "prompt": "".join(f"{role}: {text}\n" for role, text in said[:-1]) + "assistant:",
        "completion": f" {said[-1][1]}",
    }


@pytest.mark.parametrize("form", [as_messages, as_completion])
def test_a_conversation_stays_on_one_side(form, write):
    path = write("a.jsonl", [form(turns(chat, length)) for chat in range(40) for length in (1, 2, 3)])
    task = load_task(DataSettings(train=path))
    assert straddlers(task, lambda at: at // 3) == []
    assert sizes(task) == [96, 12, 12]


def test_chats_that_only_open_alike_are_not_one_conversation(write):
    greeting = [("user", "Hi"), ("assistant", "Hello")]
    path = write("a.jsonl", [as_messages(greeting + turns(chat, 1)) for chat in range(50)])
    assert sizes(load_task(DataSettings(train=path))) == [40, 5, 5]


def test_a_test_chat_is_not_trained_inside_a_longer_one(write):
    train = write("a.jsonl", [as_messages(turns(chat, 3)) for chat in range(12)])
    test = write("b.jsonl", [as_messages(turns(chat, 2)) for chat in (0, 1)])
    numbers = ids(load_task(DataSettings(train=train, test=test)))
    assert sorted(numbers["train"] + numbers["validation"]) == list(range(3, 13))


def test_a_group_stays_on_one_side(write):
    path = write("a.jsonl", [row | {"customer": at // 5} for at, row in enumerate(rows(200))])
    task = load_task(DataSettings(train=path, group="customer"))
    assert straddlers(task, lambda at: at // 5) == []
    assert sizes(task) == [160, 20, 20]
    assert all(each.group == str((int(each.id) - 1) // 5) for each in task.splits["test"])


def test_training_rows_of_a_held_out_group_are_repeats():
    examples = [example("one", group="x"), example("two", group="y"), example("three")]
    assert repeats(examples, [example("four", group="x"), example("five")]) == [True, False, False]


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, 25), st.sampled_from("abc"), st.none() | st.sampled_from("uvwxyz")),
        min_size=3,
    )
)
def test_any_rows_fill_every_split_and_no_group_or_twin_is_in_two(drawn):
    examples = [example(f"row {number}{'?' * (at % 2)}", *rest) for at, (number, *rest) in enumerate(drawn)]
    assume(len({number for number, _, _ in drawn}) > 1 and len(set(clusters(examples))) >= 3)
    splits = hold_out([replace(each, id=str(at)) for at, each in enumerate(examples)], BOTH, "a").values()
    assert all(splits)
    assert sorted(int(each.id) for split in splits for each in split) == list(range(len(drawn)))
    for column in (0, 2):
        values = [{drawn[int(each.id)][column] for each in split} - {None} for split in splits]
        assert sum(map(len, values)) == len(set().union(*values))


def test_twins_that_are_all_trained_anyway_move_no_row(write):
    # Stored studies train again if their rows move, so these numbers must never change.
    task = load_task(
        DataSettings(train=write("a.jsonl", [*rows(39), {"text": "parcel 0 is late!", "label": "a"}]))
    )
    assert (ids(task)["validation"], ids(task)["test"]) == ([5, 21, 30, 32], [4, 24, 31, 33])


def test_training_rows_that_repeat_a_held_out_row_are_left_out_and_counted(write):
    test = [row | {"text": row["text"].upper() + "!"} for row in rows(20, start=25)]
    files = {"train": rows(30), "validation": [*rows(2), *rows(2, start=44)], "test": test}
    data = DataSettings(**{name: write(f"{name}.jsonl", each) for name, each in files.items()})
    task = load_task(data)
    assert ids(task) == {"train": list(range(3, 26)), "validation": [1, 2, 4], "test": list(range(1, 21))}
    assert task.sources["train"]["rows_left_out"] == 7
    assert task.overlaps[0] == "Overlap with test: left out 5 train rows (number 26, 27, 28, ...)."
    assert sizes(load_task(data.overridden({"overlap": "keep"}, "data"))) == [30, 4, 20]


def test_a_test_file_that_leaves_nothing_to_train_on_is_an_error(write):
    with pytest.raises(InputError, match=r"a\.jsonl: every training row repeats a test row.*data\.overlap"):
        load_task(DataSettings(train=write("a.jsonl", rows(30)), test=write("b.jsonl", rows(40))))


@pytest.mark.parametrize("test_is_given", [False, True])
def test_the_test_limit_changes_no_training_or_validation_row(test_is_given, write):
    files = {
        "train": write("a.jsonl", rows(200)),
        "test": write("b.jsonl", rows(40, 180)) if test_is_given else None,
    }
    tasks = [load_task(DataSettings(**files, limit={"test": limit})) for limit in (None, 3, 30, 500)]
    assert len({(task.digests["train"], task.digests["validation"]) for task in tasks}) == 1
    advised = ["data.holdout" in " ".join(task.notes) for task in tasks]
    assert advised == [False, False, not test_is_given, not test_is_given]


@pytest.mark.parametrize("limit", [{}, {"validation": 8, "test": 8}])
def test_every_class_of_three_rows_is_in_every_split(limit, write):
    counts = {"a": 3, "b": 3, "c": 4, "d": 6, "e": 100, "f": 184}
    labelled = [{"text": f"{label} {at}", "label": label} for label in counts for at in range(counts[label])]
    task = load_task(DataSettings(train=write("a.jsonl", labelled), limit=limit))
    assert sizes(task) == [240, *[limit.get("test", 30)] * 2]
    assert all({each.reference for each in examples} == set(counts) for examples in task.splits.values())


def test_a_class_is_in_every_split_whatever_reasoning_comes_before_it(write):
    labels = [*"aaabbbccc", *"d" * 200]
    reasoned = [
        {"prompt": f"row {at}", "completion": f"<think>step {at}</think>{label}"}
        for at, label in enumerate(labels)
    ]
    task = load_task(DataSettings(train=write("a.jsonl", reasoned)))
    assert all({each.reference[-1] for each in examples} == set("abcd") for examples in task.splits.values())


@pytest.mark.parametrize(
    ("holdout", "expected"),
    [
        ({"test": 0.25}, [130, 20, 50]),
        ({"test": 70, "validation": 1}, [129, 1, 70]),
        ({"validation": 0.05}, [170, 10, 20]),
    ],
)
def test_holdout_is_a_share_or_a_count(holdout, expected, write):
    unique = [row | {"label": f"answer {at}"} for at, row in enumerate(rows(200))]
    assert sizes(load_task(DataSettings(train=write("a.jsonl", unique), holdout=holdout))) == expected


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ({"test": 180}, "200 of its 200 rows leaves none"),
        *(({"test": odd}, "holdout.test") for odd in (0, 1.5, True)),
    ],
)
def test_an_impossible_holdout_is_refused(holdout, message, write):
    with pytest.raises(InputError, match=message):
        load_task(DataSettings.parse({"train": write("a.jsonl", rows(200)), "holdout": holdout}, "data"))
