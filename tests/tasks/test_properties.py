"""Whatever comes in, the answer is a result or our own input error."""

import csv
import gzip
import io
import json
from contextlib import suppress

import openpyxl
import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tuneoff.errors import InputError
from tuneoff.tasks import get_metric, propose
from tuneoff.tasks.reading import Row
from tuneoff.tasks.templates import parse_template

import tiny

# Each example overwrites the same file, so sharing the fixtures between them is safe.
many = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


def made_of(*fragments):
    return st.lists(st.sampled_from(fragments) | st.text(max_size=3), max_size=14).map("".join)


def sound_files():
    book, xlsx, columns = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["text", "label"])
    book.active.append(["a", "b"])
    book.save(xlsx)
    parquet.write_table(pyarrow.table({"text": ["a"], "label": ["b"]}), columns)
    table, row = 'text,label\n"é, a",b\nc,d\n', '{"text": "é", "label": [1.5]}'
    return {
        "a.csv": table.encode(),
        "a.tsv": table.replace(",", "\t").encode("utf-16"),
        "a.csv.gz": gzip.compress(table.encode(), mtime=0),
        "a.jsonl": f"{row}\n{row}".encode(),
        "a.json": f"[{row}, {row}]".encode(),
        "a.txt": b"One.\n\nTwo.",
        "a.xlsx": xlsx.getvalue(),
        "a.parquet": columns.getvalue(),
    }


FILES = sound_files()


@pytest.mark.parametrize("name", FILES)
@settings(many, max_examples=60)
@given(place=st.floats(0, 1), removed=st.integers(0, 5), added=st.binary(max_size=5))
def test_a_damaged_file_is_read_or_refused(name, write, load_whole, place, removed, added):
    at = int(place * len(FILES[name]))
    with suppress(InputError):
        task = load_whole(write(name, FILES[name][:at] + added + FILES[name][at + removed :]))
        assert all(example.reference for example in task.splits["train"])


@many
@given(
    name=st.sampled_from(["a.csv", "a.tsv", "a.json", "a.txt"]),
    content=made_of("text", "label", "sep=", '"text":', "\ufeff", *',;\t\n\r"{}[] 1'),
)
def test_any_text_gets_a_proposal_or_is_refused(write, name, content):
    with suppress(InputError):
        assert propose(write(name, content)).rows > 0


CELLS = made_of(*',;\t\n"| ').map(lambda text: f"x{text}x".translate(dict.fromkeys([0, 13, 0xFEFF])))


@many
@given(rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), delimiter=st.sampled_from(",;\t"))
def test_any_cells_survive_a_table(write, load_whole, rows, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("prompt", "completion"), *rows])
    task = load_whole(write("a.csv", out.getvalue()))
    assert [(example.prompt, example.target) for example in task.splits["train"]] == rows


KEYS = st.sampled_from(
    ["role", "content", "tool_calls", "function", "name", "arguments", "weight", "type", "text", "id"]
)
VALUES = st.recursive(
    st.sampled_from([None, 0, 1.5, True, "", "a", "{}", "[1]", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
TURNS = st.builds(
    lambda role, rest: {"role": role, "content": "a"} | rest,
    st.sampled_from(["system", "user", "assistant", "tool", "function_call"]),
    st.dictionaries(KEYS, VALUES, max_size=1),
)


@many
@given(turns=st.lists(TURNS, max_size=4), tools=st.none() | VALUES)
def test_any_chat_is_tokenised_or_refused(prepare, turns, tools):
    with suppress(InputError):
        tokenized, _ = prepare(
            [{"messages": [*turns, {"role": "assistant", "content": "z"}], "tools": tools}]
        )
        assert tokenized.splits["train"].trained(0)[-1]


TEXTS = made_of("<eos>", "<bos>", " ", "\n", "the", "\ufdd0", "0\ufdd1").map(lambda text: f"{text}.")


@settings(many, max_examples=50)
@given(prompt=TEXTS, target=TEXTS)
def test_no_text_is_lost_or_turned_into_a_special_token(prepare, prompt, target):
    tokenized, report = prepare([{"prompt": prompt, "completion": target}], tiny.tokenizer())
    assert report.examples[0].segments == [(prompt, False), (f"{target}<eos>", True)]
    assert min(tokenized.splits["train"].tokens(0)[:-1]) > 1


@settings(max_examples=300)
@given(made_of("{", "}", "{text}", "text", "txet", ".", "!r", ":", "\\boxed", "[0]"))
def test_any_template_is_filled_or_refused(text):
    row = Row("a.csv, line 2", ("text",), ["{text}"])
    with suppress(InputError):
        filled = parse_template(text, "data.prompt", [row], []).fill(row)
        assert set(filled[1::2]) <= {"{text}"}
        assert all(piece in text for piece in filled[::2])


ANSWERS = made_of(
    "####", "The answer is", "A:", "\\boxed{", "\\frac", "**", "e", "999",
    "\u0663", "²", "```", *'01,./-${}[]" \n='
)  # fmt: skip


@pytest.mark.parametrize("name", ["number", "exact", "f1", "json", "json-f1", "macro-f1", "set-f1", "chrf"])
@settings(max_examples=200)
@given(output=ANSWERS, reference=ANSWERS)
def test_any_output_gets_a_score_and_a_parsed_one_matches_itself(name, output, reference):
    judge = get_metric(name).judge
    assert 0 <= judge(output, reference).score <= 1
    own = judge(output, output)
    assert own.score == own.parsed


@given(
    st.integers(-(10**30), 10**30),
    st.sampled_from(["{:,}", "#### {}", "The answer is {:,}.", "So {}.00 left"]),
)
def test_any_integer_is_told_from_its_neighbour(value, style):
    judge = get_metric("number").judge
    assert [judge(style.format(value), json.dumps(value + step)).score for step in (0, 1)] == [1, 0]
