import pytest

from tuneoff.errors import InputError
from tuneoff.sources import read_outputs
from tuneoff.spec import DataSettings, Outputs, Source
from tuneoff.tasks import load_task

ROWS = [{"text": f"message {n} of {n * n}", "label": "ab"[n % 2]} for n in range(1, 13)]
ALL = [f"to {n}" for n in range(1, 13)]


def numbered(numbers, **columns):
    return [{"id": n, "output": f"to {n}"} | {key: of(n) for key, of in columns.items()} for n in numbers]


def with_ids(ids, column="id"):
    return [row | {column: id_} for row, id_ in zip(ROWS, ids, strict=True)]


def expected(data):
    return [f"to {example.id}" for example in load_task(data).splits["test"]]


@pytest.fixture
def read(table):
    def read(data, rows, name="outputs.jsonl", **source):
        return read_outputs(Source(path=table(name, rows), **source), load_task(data), data)

    return read


@pytest.mark.parametrize("spelled", [int, str, float, " {:03} ".format])
def test_rows_match_by_id_in_any_order_and_spelling(data_of, read, spelled):
    assert read(data_of(ROWS), numbered(range(12, 0, -1), id=spelled)) == ALL


@pytest.mark.parametrize("settings", [{}, {"limit": {"test": 4}}])
@pytest.mark.parametrize("has_ids", [True, False])
def test_a_file_for_the_whole_test_file_answers_any_sample(data_of, read, settings, has_ids):
    data = data_of(ROWS, **settings)
    rows = numbered(range(1, 13)) if has_ids else [{"output": text} for text in ALL]
    assert read(data, rows) == expected(data)


def test_a_file_as_long_as_the_sample_must_show_that_it_is_not_the_head_of_the_test_file(data_of, read):
    data = data_of(ROWS, limit={"test": 4})
    numbers = [int(example.id) for example in load_task(data).splits["test"]]
    assert read(data, numbered(numbers)) == expected(data)
    assert read(data, [ROWS[n - 1] | {"output": f"to {n}"} for n in numbers]) == expected(data)
    for head in ([{"output": text} for text in ALL[:4]], [row | {"output": "a"} for row in ROWS[:4]]):
        with pytest.raises(InputError, match="rows 5 to 12 are missing"):
            read(data, head)


def test_rows_that_reading_left_out_keep_their_place(table, read):
    rows = [ROWS[0], {"text": "long " * 50, "label": "a"}, *ROWS[2:]]
    test = Source(path=table("test.jsonl", rows), max_characters=99)
    data = DataSettings(test=test, prompt="{text}", target="{label}")
    assert read(data, [{"output": text} for text in ALL]) == [ALL[0], *ALL[2:]]


def test_a_held_out_split_is_answered_by_ids_or_in_its_order(data_of, read):
    data = data_of(train=ROWS, holdout={"test": 4})
    assert read(data, numbered(int(example.id) for example in load_task(data).splits["test"])) == expected(
        data
    )
    assert read(data, [{"output": text} for text in expected(data)]) == expected(data)


def test_the_validation_rows_of_a_runs_predictions_are_passed_over(data_of, read):
    validation = numbered([1, 2], split=lambda _: "validation", output=lambda _: "no")
    assert read(data_of(ROWS), validation + numbered(range(1, 13), split=lambda _: "test")) == ALL


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (numbered([1, 2, *range(5, 13)]), "no row for ids 3 and 4"),
        (numbered([*range(1, 13), 7.0]), "repeated id 7"),
        (numbered([*range(1, 13), 40, "x\x1b"]), r"surplus ids 40 and 'x\\x1b'"),
        (numbered(range(12)), "no row for id 12; surplus id 0"),
        (numbered([*range(1, 12), None]), "line 12: the `id` is empty"),
        ([{"output": "a"}] * 11, "row 12 is missing"),
        ([{"output": "a"}] * 15, "rows 13 to 15 are surplus"),
        ([{"answer": "a"}] * 12, "no column `output` among 'answer'"),
        ([{"output": None}] * 12, "every `output` is null"),
        ([*numbered(range(1, 12)), {"id": 12, "output": None, "error": "429"}], "line 12: .* an `error`"),
        ([], "there are no rows"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_rows_at_fault(data_of, read, rows, message):
    with pytest.raises(InputError, match=message):
        read(data_of(ROWS), rows)


@pytest.mark.parametrize("settings", [{}, {"limit": {"test": 5}}])
@pytest.mark.parametrize("ids", [range(9001, 9013), range(12), [f"q-{n}" for n in range(12)]])
def test_the_test_files_own_ids_and_its_row_numbers_both_match(data_of, read, ids, settings):
    data = data_of(with_ids(ids), **settings)
    assert read(data, numbered(range(12, 0, -1), id=lambda n: ids[n - 1])) == expected(data)
    references = numbered(range(1, 13), reference=lambda n: ROWS[n - 1]["label"])
    assert read(data, references) == expected(data)


def test_missing_rows_are_named_by_the_ids_that_the_file_uses(data_of, read):
    with pytest.raises(InputError, match=r"no row for id 9012\."):
        read(data_of(with_ids(range(9001, 9013))), numbered(range(1, 12), id=lambda n: 9000 + n))


def test_ids_that_may_be_either_are_settled_by_another_column_or_refused(data_of, read):
    data = data_of(with_ids(range(12, 0, -1)))
    with pytest.raises(InputError, match="pair differently"):
        read(data, numbered(range(1, 13)))
    assert read(data, numbered(range(1, 13), reference=lambda n: ROWS[n - 1]["label"])) == ALL
    assert read(data, numbered(range(1, 13), id=lambda n: 13 - n, text=lambda n: ROWS[n - 1]["text"])) == ALL


@pytest.mark.parametrize("column", ["text", "label", "key"])
def test_a_reordered_file_without_ids_is_refused(data_of, read, column):
    rows = with_ids(range(500, 512), "key")
    with pytest.raises(
        InputError, match=f"line 1: this would answer test row 1, which has another '{column}'"
    ):
        read(data_of(rows), [{column: row[column], "output": "a"} for row in rows[::-1]])


def test_a_label_that_was_corrected_since_is_no_sign_of_another_order(data_of, read):
    assert read(data_of(ROWS), numbered(range(1, 13), reference=lambda n: "ab"[n % 2 or n == 4])) == ALL


def test_any_column_of_the_test_file_can_be_named_as_the_id(data_of, read):
    rows = [{"key": 499 + n, "output": f"to {n}"} for n in range(12, 0, -1)]
    assert read(data_of(with_ids(range(500, 512), "key")), rows, columns={"id": "key"}) == ALL


def test_the_test_file_may_hold_the_outputs_whatever_its_ids(data_of, read):
    rows = [row | {"id": 1, "answer": text} for row, text in zip(ROWS, ALL, strict=True)]
    data = data_of(rows, limit={"test": 5})
    assert read(data, rows, "test.jsonl", columns={"output": "answer"}) == expected(data)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("o.csv", "id,output\n1,\n2,b\n\n3,\n"),
        ("o.csv", 'output\n""\nb\n""\n'),
        ("o.csv", "output\n\nb\n\n\n\n"),
        ("o.jsonl", [{"output": ""}, {"output": "b"}, {"output": None}]),
    ],
)
def test_an_empty_output_is_an_answer(data_of, read, name, rows):
    assert read(data_of(ROWS[:3]), rows, name) == ["", "b", ""]


def test_ids_that_are_no_row_numbers_may_be_those_of_any_column(data_of, read):
    data = data_of(with_ids(range(500, 512), "key"), limit={"test": 5})
    assert read(data, numbered(range(12, 0, -1), id=lambda n: 499 + n)) == expected(data)


def test_a_count_from_another_number_is_not_taken_for_the_own_ids_of_a_sample(data_of, read):
    data = data_of(with_ids(range(1, 13)), limit={"test": 3})
    assert "to 12" not in expected(data)
    with pytest.raises(InputError, match="surplus id 0"):
        read(data, numbered(range(1, 13), id=lambda n: n - 1))

    data = data_of(with_ids(range(12)), limit={"test": 3})
    assert read(data, numbered(range(1, 13))) == expected(data)
    last = int(load_task(data).splits["test"][-1].id)
    with pytest.raises(InputError):
        read(data, numbered(n for n in range(1, 13) if n != last))


def test_the_targets_in_a_copy_of_the_test_file_are_not_taken_for_its_answers(data_of, read):
    rows = [{"text": row["text"], "output": row["label"]} for row in ROWS]
    data = data_of(rows, target="{output}")
    answered = [row | {"response": text} for row, text in zip(rows, ALL, strict=True)]
    with pytest.raises(InputError, match="If the answers are in 'response'"):
        read(data, answered)
    assert read(data, answered, columns={"output": "response"}) == ALL
    assert read(data, rows) == [row["label"] for row in ROWS]


def test_given_outputs_end_like_any_other_and_have_no_costs(task_of, predict):
    task = task_of([row | {"also": [row["label"], "c"]} for row in ROWS[:2]], references="also")
    source = Outputs(file="f", outputs_digest="d")
    result, rows = predict(source, task, ["b\nmore", "a; b"], one_line=True, stop=[";"])
    assert [(row.id, row.output, row.reference, row.alternatives) for row in rows] == [
        ("1", "b", "b", ("c",)),
        ("2", "a", "a", ("c",)),
    ]
    assert (result.test_items, result.test_seconds, result.train_seconds) == (2, None, None)
