import json

import datasets
import numpy as np
import pandas as pd
import pyarrow
import pytest

from tuneoff import InputError
from tuneoff.spec import load_study
from tuneoff.tasks import load_task

ROWS = [
    {
        "text": f"naïve {n}",
        "count": None if n == 3 else n,
        "tags": ["a", str(n)],
        "label": ["no", "yes"][n % 2],
    }
    for n in range(30)
]
TEMPLATES = {"prompt": "{text} {count} {tags}:", "target": " {label}"}


def task_of(overrides=(), **data):
    return load_task(
        load_study({"model": "m", "data": TEMPLATES | data, "candidates": "untrained"}, overrides).data
    )


def with_class_labels():
    return datasets.Dataset.from_list(ROWS).class_encode_column("label")


TABLES = {
    "list": lambda: ROWS,
    "generator": lambda: iter(ROWS),
    "frame": lambda: pd.DataFrame(ROWS),
    "index": lambda: pd.DataFrame(ROWS, index=[7] * 15 + list(range(15, 0, -1))),
    "named index": lambda: pd.DataFrame(ROWS).set_index("text"),
    "nullable": lambda: pd.DataFrame(ROWS).astype({"count": "Int64", "text": "string", "label": "category"}),
    "arrays": lambda: pyarrow.Table.from_pylist(ROWS).to_pandas(),
    "arrow types": lambda: pyarrow.Table.from_pylist(ROWS).to_pandas(types_mapper=pd.ArrowDtype),
    "records": lambda: pd.DataFrame(ROWS).convert_dtypes().to_dict("records"),
    "arrow": lambda: pyarrow.Table.from_pylist(ROWS),
    "class labels": lambda: with_class_labels().with_format("numpy"),
    "stream": lambda: with_class_labels().to_iterable_dataset(),
    "splits": lambda: datasets.DatasetDict(train=with_class_labels()),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_what_its_rows_give_in_a_file(kind, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    ours, theirs = task_of(train=TABLES[kind]()), task_of(train=file)
    assert (ours.digests, ours.rows_digest, ours.labels) == (
        theirs.digests,
        theirs.rows_digest,
        ("no", "yes"),
    )


def test_cells_are_written_as_they_were_typed():
    frame = pd.DataFrame(
        {
            0: np.array([0.1, np.nan], dtype="float32"),
            1: [2**60 + 1, 5],
            2: pd.array([True, None]),
            3: pd.to_datetime([None, "2024-05-06 07:08"]),
            4: [{"k": np.int64(1), 2: (np.nan,)}, {"b", "a"}],
        }
    ).rename(columns=lambda number: ("c", number))
    data = {"test": frame, "prompt": "{c_0}|{c_1}|{c_2}|{c_3}|{c_4}", "target": "{c_1}"}
    assert [example.prompt for example in task_of(**data).splits["test"]] == [
        '0.1|1152921504606846977|true||{"k": 1, "2": [null]}',
        '|5||2024-05-06 07:08:00|["a", "b"]',
    ]


def test_a_number_is_written_alike_in_every_split():
    frame = pd.DataFrame(
        {0: range(6), "stars": [1, 2, np.nan, 1, 2, 1], "half": [1.5, 1, 1, 2, 1, 2]}
    ).dropna()
    splits = {"train": frame[:2], "validation": frame[2:3], "test": frame[3:]}
    task = task_of(**splits, prompt="{half} {0}", target="{stars}")
    assert [(each.prompt, each.target) for each in task.splits["test"]] == [("1.0 4", "2"), ("2.0 5", "1")]


def test_a_table_takes_a_sources_keys_and_overrides_and_survives_loading_twice(tmp_path):
    source = {"path": pd.DataFrame(ROWS).rename(columns={"text": "body"}), "columns": {"text": "body"}}
    study = load_study({"model": "m", "data": TEMPLATES | {"train": source}}, ["data.train.first=20"])
    assert load_task(load_study(study).data).digests == task_of(train=ROWS[:20]).digests
    with pytest.raises(InputError, match="no such file"):
        task_of(["data.train=data.train"], train=ROWS)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([], "data.test: there are no rows"),
        (pd.DataFrame(), "data.test: there are no rows"),
        (["some text"], "data.test, row 1: 'some text' is no row"),
        ([ROWS[0], {"text": "t"}], "data.test, row 2: there is no column"),
        ([{"text": json.loads("[" * 80 + "]" * 80)}], "data.test, row 1: the row is nested deeper"),
        (datasets.DatasetDict(), "data.test: it has no test split"),
    ],
)
def test_a_message_names_the_split_and_the_row(table, message):
    with pytest.raises(InputError, match=f"^{message}"):
        task_of(train=ROWS[1:], test=table)
