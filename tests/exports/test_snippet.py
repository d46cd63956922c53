"""A card's code must give the model the very tokens that the study gave it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from exports.formats import ALPACA, CHATS, NO_SYSTEM_TURN, SYSTEM, with_bos

from tuneoff.exports import export
from tuneoff.store import JobFolder, StudyFolder
from tuneoff.tasks import Tokenized


@pytest.mark.parametrize(
    ("rows", "template"), [(ALPACA, None), (CHATS, NO_SYSTEM_TURN)], ids=["alpaca", "chats with tools"]
)
def test_the_cards_code_writes_the_prompts_of_training(rows, template, run, tied, tmp_path):
    model, tokenizer = shutil.copytree(tied, tmp_path / "model"), with_bos()
    tokenizer.chat_template = template
    tokenizer.save_pretrained(model)
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    data = dict.fromkeys(("train", "validation", "test"), str(tmp_path / "rows.json"))
    data |= {"prompt": None, "target": None, "overlap": "keep"} | SYSTEM
    study = run(tmp_path / "study", model={"name": str(model)}, data=data, train={"steps": 1, "lr": 1e-2})
    exported = export(study, tmp_path / "out")

    code = re.search(r"(`{3,})python\n(.*?)\n\1", (tmp_path / "out/README.md").read_text(), re.DOTALL)[2]
    card, given = {}, []
    exec(code.replace("folder = '.'", f"folder = {exported.path!r}"), card)
    card["model"].generate = lambda input_ids, **_: given.append(input_ids[0].tolist()) or input_ids
    for row in rows:
        card["answer"](*((row["messages"][:-1], row.get("tools")) if "messages" in row else (row,)))
    tokens = StudyFolder(study).data(JobFolder(Path(exported.run)).read_spec().tokens.folder)
    assert given == [Tokenized.load(tokens).splits["test"].prompt(at).tolist() for at in range(len(rows))]
    assert {ids.count(1) for ids in given} == {1}
