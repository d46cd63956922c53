"""The code in each model card, run in a process that cannot import tuneoff."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from tuneoff import compare_runs
from tuneoff.exports import export
from tuneoff.store import JobFolder

STRANGER = r"""
import contextlib, json, os, pathlib, re, sys

sys.modules["tuneoff"] = None
answers = {}
for folder, questions in json.load(sys.stdin).items():
    os.chdir(folder)
    code = re.search(r"```python\n(.*?)\n```", pathlib.Path("README.md").read_text("utf-8"), re.DOTALL)[1]
    card = {}
    with contextlib.redirect_stdout(sys.stderr):
        exec(code, card)
    answers[folder] = [card["answer"](question) for question in questions]
print(json.dumps(answers))
"""


def stored(run):
    return JobFolder(Path(run)).read_predictions()


def write_chats(path, rows):
    chats = [
        [{"role": "user", "content": row["text"]}, {"role": "assistant", "content": row["label"]}]
        for row in rows
    ]
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return [chat[:1] for chat in chats]


def test_every_kind_of_export_gives_the_stored_answers_by_its_cards_code(finished, run, colours, tmp_path):
    rows = list(csv.DictReader(colours.read_text().splitlines()))
    chats = write_chats(tmp_path / "chats.jsonl", rows)
    chat_data = {
        "train": str(tmp_path / "chats.jsonl"),
        "prompt": None,
        "target": None,
        "system": "Be 'brief'.",
    }
    chat_study = run(tmp_path / "chat-study", data=chat_data, generate={"stop": ["e"]})
    cases = [
        *((finished, name, False, rows) for name in ("lora", "qlora", "ia3", "prompt-tuning", "full")),
        *((finished, name, True, rows) for name in ("lora", "qlora", "ia3")),
        (chat_study, "lora", False, chats),
    ]
    questions, expected = {}, {}
    for study, name, merge, asked in cases:
        exported = export(study, tmp_path / f"{study.name}-{name}-{merge}", candidate=name, merge=merge)
        questions[exported.path] = [asked[int(row.id) - 1] for row in stored(exported.run)]
        expected[exported.path] = [row.output for row in stored(exported.run)]
        untrained = [row.output for row in stored(compare_runs(study).baseline.runs[0])]
        assert expected[exported.path] != untrained, f"{name} would pass without its weights"

    stranger = subprocess.run(
        [sys.executable, "-c", STRANGER],
        input=json.dumps(questions),
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert stranger.returncode == 0, stranger.stderr
    assert json.loads(stranger.stdout) == expected
