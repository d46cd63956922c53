"""A card's code must give the model the very tokens that the study gave it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from tokenizers.processors import TemplateProcessing

from tuneoff.exports import export
from tuneoff.store import JobFolder, StudyFolder
from tuneoff.tasks import Tokenized

import tiny

NO_SYSTEM_TURN = (
    "{{ bos_token }}{% for turn in messages if turn.role != 'system' %}"
    "[{{ turn.role }}]{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
ALPACA = [
    {"instruction": "Name a colour.", "input": "", "output": "blue", "system": ""},
    {"instruction": "Name its colour.", "input": "rose", "output": "red", "system": "Use one word."},
]
ASKED = [{"role": "user", "content": "sky"}]
CHATS = [ASKED, [{"role": "system", "content": "Use one word."}, *ASKED]]
NESTED = [
    {"ask": {"text": "Sky?"}, "notes": ["It is day.", "No clouds."], "from": ["red", "blue"], "n": 1},
    {"ask": {"text": "Rose?"}, "notes": None, "from": "['red', 'tan']", "n": 0},
]
FIELDS = {"prompt": "{notes} {ask.text} {ask} {n}\n{from|choices}\n", "target": "{n|letter}"}
SYSTEM = {"system": 'Say "```", {twice}.\nThen stop.'}


@pytest.mark.parametrize(
    ("questions", "settings", "template"),
    [
        pytest.param(ALPACA, SYSTEM, None, id="alpaca"),
        pytest.param(ALPACA, SYSTEM | {"chat": True}, None, id="alpaca as a chat"),
        pytest.param(NESTED, FIELDS, None, id="nested fields and lists"),
        pytest.param(CHATS, SYSTEM, NO_SYSTEM_TURN, id="no system turn"),
    ],
)
def test_the_cards_code_writes_the_prompts_of_training(questions, settings, template, run, tied, tmp_path):
    model, tokenizer = shutil.copytree(tied, tmp_path / "model"), tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(model)
    reply = {"role": "assistant", "content": "blue"}
    rows = [row if isinstance(row, dict) else {"messages": [*row, reply]} for row in questions]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    data = dict.fromkeys(("train", "validation", "test"), str(tmp_path / "rows.json"))
    data |= {"prompt": None, "target": None, "overlap": "keep"} | settings
    study = run(tmp_path / "study", model={"name": str(model)}, data=data, train={"steps": 1, "lr": 1e-2})
    exported = export(study, tmp_path / "out")

    code = re.search(r"(`{3,})python\n(.*?)\n\1", (tmp_path / "out/README.md").read_text(), re.DOTALL)[2]
    card, given = {}, []
    exec(code.replace("folder = '.'", f"folder = {exported.path!r}"), card)
    card["model"].generate = lambda input_ids, **_: given.append(input_ids[0].tolist()) or input_ids
    for question in questions:
        card["answer"](question)
    tokens = StudyFolder(study).data(JobFolder(Path(exported.run)).read_spec().tokens.folder)
    assert given == [Tokenized.load(tokens).splits["test"].prompt(at).tolist() for at in range(2)]
    assert [ids.count(1) for ids in given] == [1, 1]
