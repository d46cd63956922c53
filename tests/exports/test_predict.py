import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from exports.formats import said
from typer.testing import CliRunner

from tuneoff import InputError, compare_runs, export, predict
from tuneoff.cli.commands import app
from tuneoff.exports.predicting.output_file import output_file
from tuneoff.exports.predicting.progress import Progress
from tuneoff.store import JobFolder
from tuneoff.tasks import PromptFormat
from tuneoff.tasks.questions import questions_of_rows
from tuneoff.tasks.reading import Row


def run_of(study, name):
    (row,) = (row for row in compare_runs(study).candidates if row.name == name)
    return Path(row.runs[0])


def stored(run, colours):
    """The texts of a run's test rows, and its outputs."""
    texts = [row["text"] for row in csv.DictReader(colours.read_text().splitlines())]
    rows = JobFolder(run).read_predictions()
    return [texts[int(row.id) - 1] for row in rows], [row.output for row in rows]


def tuneoff(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("name", ["lora", "qlora", "prompt-tuning", "full"])
def test_a_candidate_its_run_and_its_export_give_the_stored_outputs(name, finished, colours, tmp_path):
    texts, outputs = stored(run_of(finished, name), colours)
    assert predict(finished, texts, candidate=name) == outputs
    assert predict(run_of(finished, name), [{"TEXT": text} for text in texts]) == outputs
    exported = export(finished, tmp_path / "out", candidate=name)
    assert predict(exported.path, pd.DataFrame({"text": texts})) == outputs


@pytest.mark.parametrize("merge", [False, True])
def test_an_export_whose_record_names_no_base_or_decoding_is_read_from_its_other_files(
    merge, finished, colours, tied, tmp_path
):
    texts, outputs = stored(run_of(finished, "lora"), colours)
    folder = Path(export(finished, tmp_path / "out", candidate="lora", merge=merge).path)
    record = json.loads((folder / "tuneoff.json").read_text())
    for key in ("base", "amp", "base_path", "generate", "labels", "base_template"):
        del (record if key in record else record["usage"])[key]
    (folder / "tuneoff.json").write_text(json.dumps(record))
    for config in folder.glob("adapter_config.json"):
        config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": str(tied)}))
    assert predict(folder, texts) == outputs


def test_the_command_answers_texts_or_a_file_from_the_pick_on_the_fast_backend(finished, colours, tmp_path):
    texts, outputs = stored(run_of(finished, compare_runs(finished).verdict.pick), colours)
    done = tuneoff("predict", finished, *texts, "--json")
    assert json.loads(done.stdout) == {"outputs": outputs}
    assert "on the fast backend" in done.stderr
    assert "Answered 6/6" in done.stderr

    pd.DataFrame({"ticket": range(6), "text": texts}).to_parquet(tmp_path / "new.parquet")
    assert (
        tuneoff("predict", finished, "--input", tmp_path / "new.parquet", "-o", tmp_path / "o.csv").stdout
        == ""
    )
    written = list(csv.DictReader((tmp_path / "o.csv").open(newline="")))
    assert [list(row.values()) for row in written] == [[str(at), texts[at], outputs[at]] for at in range(6)]


def test_the_input_is_never_replaced_and_another_file_only_by_force(finished, colours, tmp_path):
    rows, other = shutil.copy(colours, tmp_path / "rows.csv"), tmp_path / "other.csv"
    other.hardlink_to(rows)
    for out in (rows, other):
        with pytest.raises(InputError, match="is the input"):
            predict(finished, file=rows, out=out, force=True)
    with pytest.raises(InputError, match="--force"):
        predict(finished, "sky", out=rows)
    with pytest.raises(InputError, match="is empty"):
        predict(finished, " ", out=rows, force=True)
    assert (rows.read_bytes(), sorted(tmp_path.iterdir())) == (colours.read_bytes(), [other, rows])


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (None, "--input"),
        ([{"txet": "sky", "n": 1}], "Input 1: there is no column 'text'"),
        ([3], "of type int"),
    ],
)
def test_bad_inputs_get_a_short_error(inputs, words, finished):
    with pytest.raises(InputError, match=words):
        predict(finished, inputs)


def test_text_stays_text_in_a_spreadsheet_and_on_the_terminal(tmp_path, monkeypatch):
    row = Row("line 2", ("=name", "output", "n"), ["@SUM(A1)", "two\nlines", -1.5])
    for name in ("o.csv", "o.jsonl"):
        with output_file(tmp_path / name, None, force=False) as write:
            write([row], [" =1+1"])
    assert list(csv.reader((tmp_path / "o.csv").open(newline=""))) == [
        ["'=name", "input_output", "n", "output"],
        ["'@SUM(A1)", "two\nlines", "-1.5", "' =1+1"],
    ]
    assert json.loads((tmp_path / "o.jsonl").read_text())["output"] == " =1+1"
    monkeypatch.setattr("tuneoff.exports.predict", lambda *_, **__: [" \x1b[2J[red]"])
    assert tuneoff("predict", tmp_path, "sky").stdout == "\\x1b[2J[red]\n"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [said("user", "sky")]},
        {"messages": [said("user", "sky"), said("assistant", "blue")]},
        {"conversations": [{"from": "human", "value": "sky"}]},
        {"prompt": [said("user", "sky")], "completion": [said("assistant", "blue")]},
        {"question": "sky"},
        {"text": "<|im_start|>user\nsky<|im_end|>\n<|im_start|>assistant\n"},
    ],
    ids=str,
)
def test_a_chat_is_asked_with_or_without_its_reply(row):
    (chat,) = questions_of_rows(
        [Row("line 1", tuple(row), list(row.values()))], PromptFormat(True, "Be brief")
    )
    assert [(turn.role, turn.content) for turn in chat.turns[:-1]] == [
        ("system", "Be brief"),
        ("user", "sky"),
    ]


@pytest.mark.filterwarnings("error")
def test_progress_in_a_notebook_is_plain_lines_that_need_no_widgets(monkeypatch, capsys):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")  # As a kernel does.
    with Progress(quiet=False).bar(2) as advance:
        advance(2, 2)
    assert capsys.readouterr().err == "Answered 2/2\n"
