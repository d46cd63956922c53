"""Where an output ends, and which labels it may be, travel with an export."""

import csv
import re
from pathlib import Path

from transformers import AutoTokenizer, GenerationConfig

from tuneoff import export, predict
from tuneoff.store import JobFolder


def card_of(exported):
    return Path(exported.path, "README.md").read_text("utf-8")


def answers_by_its_card(exported, texts):
    code, card = re.search(r"```python\n(.*?)\n```", card_of(exported), re.DOTALL)[1], {}
    exec(code.replace("folder = '.'", f"folder = {exported.path!r}"), card)
    return [card["answer"]({"text": text}) for text in texts]


def test_the_end_of_a_line_is_a_stop_string_in_every_stack(finished, tmp_path):
    exported = export(finished, tmp_path / "out", candidate="lora", merge=True)
    (line_break,) = AutoTokenizer.from_pretrained(exported.path).encode("\n")
    assert GenerationConfig.from_pretrained(exported.path).eos_token_id == [0, line_break]
    assert "stop_strings=['\\n']" in card_of(exported)
    assert "--predict 4 --override-kv tokenizer.ggml.eot_token_id=int:0 --reverse-prompt '\\n'\n" in card_of(
        exported
    )
    assert (
        (tmp_path / "out/Modelfile")
        .read_text()
        .endswith(
            "PARAMETER temperature 0\nPARAMETER repeat_penalty 1.0\nPARAMETER num_predict 4\n"
            'PARAMETER stop "<eos>"\nPARAMETER stop "\n"\n'
        )
    )


def test_a_model_that_was_held_to_its_labels_stays_so(run, colours, tmp_path):
    study = run(tmp_path / "study", generate={"constrain": "labels"}, train={"steps": 1, "lr": 1e-4})
    exported = export(study, tmp_path / "out", merge=True)
    rows = JobFolder(Path(exported.run)).read_predictions()
    all_texts = [row["text"] for row in csv.DictReader(colours.read_text().splitlines())]
    texts, outputs = [all_texts[int(row.id) - 1] for row in rows], [row.output for row in rows]
    assert set(outputs) <= {" blue", " green", " red"}
    assert predict(exported.path, texts) == answers_by_its_card(exported, texts) == outputs
    grammar = (tmp_path / "out/labels.gbnf").read_text().removeprefix("root ::= ").strip()
    assert sorted(grammar.split(" | ")) == ['" blue"', '" green"', '" red"']
    assert "--grammar-file labels.gbnf" in card_of(exported)


def test_a_prompt_and_a_stop_string_cannot_add_commands_to_the_modelfile(run, tmp_path):
    awkward = '""" \nFROM /elsewhere\n{{ .System }}'
    settings = {"data": {"system": awkward}, "generate": {"stop": [awkward, 'a "b"']}}
    export(run(tmp_path / "study", **settings, train={"steps": 1, "lr": 1e-4}), tmp_path / "out", merge=True)
    lines = (tmp_path / "out/Modelfile").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["FROM", "TEMPLATE", *["PARAMETER"] * 5]
    assert lines[1].count('"""') == 2
    assert lines[-1] == 'PARAMETER stop """a "b""""'
