import codecs
import csv
import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pandas
import pyarrow
import pytest
from pyarrow import parquet

from tuneoff.errors import InputError
from tuneoff.spec import Source
from tuneoff.tasks import load_texts
from tuneoff.tasks.reading import Request, json_rows, read_rows
from tuneoff.tasks.reading import row as limits

ROWS = [
    ("Where is my café card?", "007"),
    ("Hello, I lost it; help", "NA"),
    ('He said "no" twice', "None"),
    ("two\nlines", "1.50"),
    ("€5 is naïve", "null"),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
EXPECTED = [(f"{text}\nLabel:", label) for text, label in ROWS]


def table(header=("text", "label"), rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **({"lineterminator": "\n"} | dialect)).writerows([header, *rows])
    return out.getvalue()


def workbook(*rows, formats=None):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(out)
    return out.getvalue()


def parquet_bytes(columns, **options):
    out = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), out, **options)
    return out.getvalue()


def pairs(task):
    return [(example.prompt, example.reference) for example in task.splits["train"]]


CSV = table()
FRAME = pandas.DataFrame(RECORDS)
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED_AS = {
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16be-without-mark.csv": CSV.encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "cp1252.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "hint.csv": "sep=;\n" + table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "title.csv": "Tickets\n\n" + CSV,
    "title-as-wide-as-the-table.csv": "Tickets, March\n" + CSV,
    "padded-title.csv": "Tickets;\n;\n" + table(delimiter=";"),
    "empty-rows.csv": "\n" + table(rows=[ROWS[0], (), ("", " "), *ROWS[1:], ()]),
    "names.CSV": table(header=(" Text ", "LABEL")),
    "index.csv": table(("", "text", "label"), [(at, *row) for at, row in enumerate(ROWS)]),
    "empty-last-column.csv": table(("text", "label", ""), [(*row, "") for row in ROWS]),
    "joined.csv": table(rows=ROWS[:2]) + "\ufeff" + table(rows=ROWS[2:]),
    "packed.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "lines.jsonl": LINES,
    "lines-named-as-an-array.json": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(RECORDS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "by-split.json": json.dumps(dict.fromkeys(["test", "validation", "train"], RECORDS)),
    "one-row-indented.jsonl": LINES.replace('"label": "NA"', '\n  "label": "NA"'),
    "arrays-joined.json": json.dumps(RECORDS[:2]) + "\n\ufeff" + json.dumps(RECORDS[2:], ensure_ascii=False),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "rows-by-name.json": FRAME.set_axis(list("abcde")).to_json(orient="index"),
    "columns-of-named-rows.json": FRAME.set_axis(list("abcde")).to_json(),
    **{
        f"pandas-{orient}.json": FRAME.to_json(orient=orient, force_ascii=False)
        for orient in ("columns", "index", "split", "records", "table")
    },
    "bare-number.jsonl": LINES.replace('"1.50"', "1.50"),
    "columns.parquet": parquet_bytes({"text": [r[0] for r in ROWS], "label": [r[1] for r in ROWS]}),
    "book.xlsx": workbook(["Tickets"], [], ["Text", "Label"], *ROWS),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_equals_its_clean_twin(name, write, load_whole):
    task = load_whole(write(name, SAVED_AS[name]))
    assert pairs(task) == EXPECTED
    assert task.digests == load_whole(write("clean.csv", CSV)).digests


def cells(path):
    rows = read_rows(Request(Source(path=str(path)), expected=frozenset({"text", "label", "content"})))
    return [dict(zip(row.names, row.values, strict=True)) for row in rows]


@pytest.mark.parametrize("orient", ["columns", "index"])
@pytest.mark.parametrize("rows", [2, 9])
def test_a_pandas_table_with_unknown_names_keeps_its_rows_and_columns_apart(orient, rows, write):
    records = [{"de": f"Hund {at}", "en": f"dog {at}", "fr": f"chien {at}"} for at in range(rows)]
    assert cells(write("a.json", pandas.DataFrame(records).to_json(orient=orient))) == records


def test_a_table_without_names_has_numbered_columns(write):
    assert cells(write("a.json", FRAME.to_json(orient="values"))) == [{"0": a, "1": b} for a, b in ROWS]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(("speaker", "speech"), [("role", "content"), ("from", "value")])
def test_an_array_of_turns_is_one_chat(speaker, speech, indent, write):
    chats = [[{speech: text, speaker: "user"}, {speech: label, speaker: "assistant"}] for text, label in ROWS]
    path = write("a.jsonl", "\n".join(json.dumps(chat, indent=indent) for chat in chats))
    assert cells(path) == cells(write("a.json", json.dumps(chats))) == [{"messages": chat} for chat in chats]


@pytest.mark.parametrize(
    "record", [{"role": "nurse", "content": "Night shifts"}, {"role": "user", "content": "Hi", "label": "ok"}]
)
def test_an_array_of_rows_with_a_role_is_no_chat(record, write):
    assert cells(write("a.json", json.dumps([record] * 3))) == [record] * 3


def test_an_article_gives_a_row_for_each_question(write):
    found = [{"text": "Ada", "answer_start": 0}, {"text": "Ada did", "answer_start": 0}]
    questions = [{"id": "q1", "question": "Who?", "answers": found}, {"question": "Why?", "answers": []}]
    article = {"title": "Rowing", "paragraphs": [{"context": "Ada did row.", "qas": questions}]}
    shared = {"title": "Rowing", "context": "Ada did row."}
    expected = [
        shared
        | {"id": "q1", "question": "Who?", "answers": {"text": ["Ada", "Ada did"], "answer_start": [0, 0]}},
        shared | {"id": None, "question": "Why?", "answers": {"text": [], "answer_start": []}},
    ]
    assert cells(write("a.json", json.dumps({"version": "2", "data": [article]}))) == expected
    assert cells(write("a.jsonl", [article, article])) == expected * 2
    assert cells(write("b.jsonl", [shared | {"qas": questions}])) == expected


def test_only_json_lines_may_be_of_any_size(write, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_BYTES", 100)
    assert cells(write("a.jsonl", RECORDS)) == RECORDS
    with pytest.raises(InputError, match=r"line 1: .* only JSON Lines may be over"):
        cells(write("a.json", json.dumps(RECORDS, indent=1)))


def test_guesses_and_skipped_lines_are_reported(write, load_whole):
    notes = load_whole(write("a.csv", ("Tickets\n" + CSV).encode("cp1252"))).notes
    assert "read as cp1252" in notes[0]
    assert "line 2 is the header" in notes[1]


def test_another_encoding_is_asked_for_and_can_be_named(write, load_whole):
    text = "Здравствуйте, я потерял свою банковскую карту вчера вечером и хочу получить новую"
    path = write("a.csv", table(rows=[("plain", "x")] * 999 + [(text, "lost")]).encode("cp1251"))
    with pytest.raises(InputError, match=r"line 1001: .* `encoding`"):
        load_whole(path)
    assert pairs(load_whole({"path": str(path), "encoding": "cp1251"}))[-1][0].startswith(text)
    path = write("b.csv", table(rows=[("żółć", "x")]).encode("cp1250"))
    assert pairs(load_whole({"path": str(path), "encoding": "cp1250"})) == [("żółć\nLabel:", "x")]


def test_a_tsv_that_never_quotes_keeps_its_quotes(write, load_whole):
    path = write("a.tsv", 'text\tlabel\n"Stop\ta\nnow"\tb\n"Go" he said\tc\n')
    assert [prompt for prompt, _ in pairs(load_whole(path, prompt="{text}"))] == [
        '"Stop',
        'now"',
        '"Go" he said',
    ]


@pytest.mark.parametrize("name", ["long.csv", "long.jsonl"])
def test_a_very_long_cell_is_read_whole(name, write, load_whole):
    text = "word " * 200_000
    content = table(rows=[(text, "a")]) if name.endswith("csv") else [{"text": text, "label": "a"}]
    assert pairs(load_whole(write(name, content))) == [(f"{text}\nLabel:", "a")]


def test_lines_are_counted_across_a_large_array(write, load_whole):
    rows = [json.dumps({"text": f"row é {at} " * 20, "label": True}) for at in range(4000)]
    with pytest.raises(InputError, match="line 4002: the row is not valid JSON"):
        load_whole(write("a.json", "[\n" + ",\n".join(rows) + ',\n{"text": oops}]'))


def test_a_workbook_gives_cells_as_they_were_typed(write, load_whole):
    values = [7, 1.5, 0.25, 3.14, 0.1 + 0.2, True, datetime.datetime(2024, 2, 1)]
    formats = {"B2": "000", "B3": "0.00", "B4": "0%", "B5": "0"}
    path = write("a.xlsx", workbook(["text", "label"], *(["x", value] for value in values), formats=formats))
    shown = [reference for _, reference in pairs(load_whole(path))]
    assert shown == ["007", "1.50", "25%", "3.14", "0.3", "TRUE", "2024-02-01"]


def test_the_sheet_with_the_data_is_found_or_can_be_named(tmp_path, load_whole):
    book = openpyxl.Workbook()
    book.active.append(["About", "this file"])
    for title in ("first", "second"):
        sheet = book.create_sheet(title)
        sheet.append(["text", "label"])
        sheet.append(["x", title])
    book.save(path := tmp_path / "a.xlsx")
    task = load_whole(path)
    assert pairs(task) == [("x\nLabel:", "first")]
    assert "'second'" in task.notes[0]
    assert pairs(load_whole({"path": str(path), "sheet": "second"})) == [("x\nLabel:", "second")]


def test_a_saved_data_set_gives_each_split_its_own_rows_with_labels_by_name(tmp_path, load_whole):
    from datasets import ClassLabel, Dataset, DatasetDict, Features, Value

    features = Features({"text": Value("string"), "label": ClassLabel(names=["bad", "good"])})
    names = ["train", "validation", "test"]
    parts = {name: Dataset.from_dict({"text": [name], "label": [1]}, features) for name in names}
    DatasetDict(parts).save_to_disk(tmp_path / "saved")
    task = load_whole(tmp_path / "saved")
    assert [task.splits[name][0].prompt for name in names] == [f"{name}\nLabel:" for name in names]
    parts["test"].to_parquet(tmp_path / "a.parquet")
    for path in (tmp_path / "saved/test", tmp_path / "a.parquet"):
        assert pairs(load_whole(path)) == [("test\nLabel:", "good")]


def test_a_list_of_class_labels_gets_their_names(tmp_path, load_whole):
    from datasets import ClassLabel, Dataset, Features, Sequence, Value

    features = Features({"text": Value("string"), "labels": Sequence(ClassLabel(names=["joy", "fear"]))})
    Dataset.from_dict({"text": ["a", "b"], "labels": [[1, 0], []]}, features).to_parquet(
        tmp_path / "a.parquet"
    )
    task = load_whole(tmp_path / "a.parquet", prompt="{text}", target="{labels|json}")
    assert pairs(task) == [("a", '["fear", "joy"]'), ("b", "[]")]


@pytest.mark.parametrize(
    ("content", "passages"),
    [
        ("\nOne  \r\nline.\r\n\r\n \r\nTwo.", ["One\nline.", "Two."]),
        ("One.\nTwo.\n\n", ["One.", "Two."]),
        ("Nine word. " * 200, [("Nine word. " * 181).strip(), ("Nine word. " * 19).strip()]),
    ],
)
def test_running_text_is_cut_into_paragraphs_lines_or_sentences(content, passages, write, load_whole):
    assert [example.target for example in load_whole(write("a.txt", content)).splits["train"]] == passages


def test_general_text_comes_from_a_source_or_the_package(write):
    path = write("a.jsonl", [{"body": text} for text in ("one", "", "two", "three")])
    assert load_texts(Source(path=str(path), columns={"text": "body"}, first=3)) == ["one", "two"]
    bundled = load_texts(None)
    assert len(bundled) == 12
    assert all(len(text.split()) > 80 for text in bundled)


GOOD = '{"text": "a", "label": "b"}\n'
BROKEN = {
    "short.csv": ('text,label\n"a\nb",c\nd\n', "line 4: the row has 1 of"),
    "wide.csv": ("text,label\na,b\nc,d,e\n", "line 3: the row has 3 cells"),
    "open-quote.csv": ('text,label\na,b\n"c,d\ne,f\n', "line 3: a quoted cell does not end"),
    "no-label.csv": ("text,label\na,b\nc, \n", "line 3: 'label' is empty"),
    "twice.csv": ("text,label,Label\na,b,c\n", "2 columns are named 'label'"),
    "header-only.csv": ("text,label\n", "no rows"),
    "empty.xlsx": ("", "no rows"),
    "mixed.csv": ("text,label\né,a\n".encode() + "é,b\n".encode("cp1252"), "line 3: .* mix encodings"),
    "cut.csv": (codecs.BOM_UTF16_LE + b"t\0e", "line 1: this is not utf-8"),
    "binary.csv": (b"text,label\na,\0\n" + b"a,b\n" * 50, "line 2: a zero byte"),
    "cut.jsonl": (GOOD + '{"text": "c", "label": "d"\n' + GOOD, "line 2: the row is not valid JSON"),
    "first-lacks-a-key.jsonl": ('{"text": "a"}\n' + GOOD, "line 1: there is no column 'label'"),
    "null.jsonl": (GOOD + '{"text": "a", "label": NaN}', "line 2: 'label' is empty"),
    "key-twice.jsonl": ('{"text": "a", "label": 1, "label": 2}', "'label' is given twice"),
    "scalar.jsonl": (GOOD + "3", "line 2: a row must be a JSON object"),
    "half-emoji.jsonl": ('{"text": "\\ud83d", "label": "b"}', "line 1: .* half of a character"),
    "unclosed.json": ("[" + GOOD, "no closing"),
    "deep.jsonl": ('{"text": ' + "[" * 65 + "]" * 65 + "}", "line 1: .* 64 levels"),
    "deeper.json": ("[" * 100_000, "64 levels"),
    "long.jsonl": ('{"text": "' + "a" * 9_000_000 + '"}', "line 1: .* 5,000,000 characters"),
    "long.csv": ("text,label\n" + "a" * 5_000_001, "line 2: .* 5,000,000 characters"),
    "error-cell.xlsx": (workbook(["text", "label"], ["a", "b"], ["c", "#N/A"]), "row 3: 'label' is empty"),
    "no-question.json": (
        '{"data": [{"paragraphs": [{"context": "a", "qas": [{}]}]}]}',
        "item 1, paragraph 1",
    ),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "cannot be read"),
    "cut.parquet": (b"PAR1 and no more", "not a readable Parquet"),
    "cut.xlsx": (workbook(["text"])[:300], "not a readable .xlsx"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx"),
    "pointer.csv": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "pasted.csv": (f"```csv\n{CSV}```\n", "line 1: a Markdown code fence"),
    "report.pdf": ("%PDF-1.4", "what kind of file"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_line_and_cause(name, write, load_whole):
    content, message = BROKEN[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_whole(write(name, content))


def test_a_missing_file_gets_the_nearest_name(write, load_whole):
    with pytest.raises(InputError, match=r"Did you mean 'tickets\.csv'"):
        load_whole(write("tickets.csv", CSV).with_name("tikets.csv"))


def test_files_that_unpack_to_far_more_than_their_size_are_refused(write, load_whole, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**20)
    archive = io.BytesIO(workbook(["text"], ["a"]))
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings2.xml", b" " * 2**23)
    bombs = {
        "a.jsonl.gz": gzip.compress(b"\n" * 2**23),
        "a.xlsx": archive.getvalue(),
        "a.parquet": parquet_bytes({"text": ["a" * 10_000] * 1000}),
    }
    for name, content in bombs.items():
        with pytest.raises(InputError, match="unpacks to over"):
            load_whole(write(name, content))
