import json
from collections import Counter

import pytest

from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task
from tuneoff.tasks.few_shot import draw_shots, shots_within, stop_after_answer, with_shots


@pytest.fixture
def task(tmp_path):
    def load(train, test=(("Cod?", "fish"), ("Hen?", "bird")), **data):
        for name, rows in {"train": train, "validation": [("Eel?", "fish")], "test": test}.items():
            lines = (json.dumps({"text": text, "label": label}) for text, label in rows)
            (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
            data[name] = str(tmp_path / f"{name}.jsonl")
        return load_task(DataSettings(**{"prompt": "Q: {text}\nA:", "target": " {label}"} | data))

    return load


PETS = [("Pike?", "fish"), ("Wren?", "bird")]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({}, "Q: Pike?\nA: fish\n\nQ: Wren?\nA: bird\n\nQ: Cod?\nA:"),
        ({"system": "Sort."}, "Sort.\n\nQ: Pike?\nA: fish\n\nQ: Wren?\nA: bird\n\nQ: Cod?\nA:"),
        ({"prompt": "Sort.\nQ: {text}\nA:"}, "Sort.\nQ: Pike?\nA: fish\n\nQ: Wren?\nA: bird\n\nQ: Cod?\nA:"),
        ({"prompt": "Q:\n{text}\nA:"}, "Q:\nPike?\nA: fish\n\nQ:\nWren?\nA: bird\n\nQ:\nCod?\nA:"),
    ],
)
def test_shots_stand_between_an_instruction_that_is_said_once_and_the_question(task, data, expected):
    plain = task(PETS, **data)
    first = with_shots(plain, plain.splits["train"]).splits["test"][0]
    assert (first.prompt, first.reference, first.id) == (expected, "fish", "1")


def test_a_shots_values_stay_values_so_that_they_spell_no_special_token(task):
    plain = task([("<eos>?", "fish"), ("Wren?", "<eos>")], system="Sort.")
    pieces = with_shots(plain, plain.splits["train"]).splits["test"][0].prompt_pieces
    assert ("".join(pieces[::2]).count("<eos>"), "".join(pieces[1::2]).count("<eos>")) == (0, 2)


def test_in_a_chat_shots_are_earlier_turns_after_the_one_system_prompt(task):
    plain = task(PETS, prompt="{text}", chat=True, system="Sort.")
    turns = with_shots(plain, plain.splits["train"]).splits["test"][0].turns
    assert [turn.content for turn in turns] == ["Sort.", "Pike?", "fish", "Wren?", "bird", "Cod?", "fish"]
    assert [turn.trained for turn in turns] == [False] * 6 + [True]
    assert stop_after_answer(plain) == ()


def test_what_ends_a_shot_is_in_no_target(task):
    plain = task([("Pike?", "A fish.\n\nIt bites."), ("Wren?", "A bird.")])
    assert stop_after_answer(plain) == ("\n\n\n",)
    assert "It bites.\n\n\nQ: Wren?" in with_shots(plain, plain.splits["train"]).splits["test"][0].prompt


def test_a_rare_label_has_its_turn_among_the_first_shots(task):
    rows = [(f"Fish {number}?", "fish") for number in range(200)] + [("Wren?", "bird"), ("Ant?", "insect")]
    assert Counter(shot.reference for shot in draw_shots(task(rows), 3)) == {
        "fish": 1,
        "bird": 1,
        "insect": 1,
    }
    assert len(draw_shots(task(rows), None)) == 16


def test_one_long_row_does_not_keep_the_others_out(task):
    train = task([("Pike?", "fish"), ("Long " * 100, "fish"), ("Wren?", "bird"), ("Owl?", "bird")]).splits
    fitting = shots_within(train["train"], 8, lambda text: len(text.split()))
    assert [shot.id for shot in fitting] == ["1", "3"]
