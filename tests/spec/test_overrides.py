import copy

import pytest

from tuneoff import InputError
from tuneoff.spec import load_study

STUDY = {
    "model": {"name": "org/model", "revision": "abc", "dtype": "bf16"},
    "data": {"train": {"path": "rows.csv", "encoding": "latin-1", "max_characters": 99}},
    "train": {"steps": 9, "optimizer_options": {"weight_decay": 0.1}},
    "candidates": ["ia3", {"name": "lora-0.5", "method": "lora", "options": {"r": 4, "lora_dropout": 0.5}}],
}


def changed(*overrides, **keys):
    return load_study(STUDY | keys, overrides)


def test_a_value_is_yaml_and_its_neighbours_stay():
    before = copy.deepcopy(STUDY)
    study = changed("train.lr=1e-4", "seeds=[3, 4]", "train.compile=true")
    assert (study.train.lr, study.seeds, study.train.compile) == (0.0001, (3, 4), True)
    assert (study.train.steps, study.train.optimizer_options) == (9, {"weight_decay": 0.1})
    assert before == STUDY


def test_the_last_override_wins_and_a_mapping_replaces_its_section():
    assert changed("train.steps=1", "train.steps=2").train.steps == 2
    assert changed("train={batch_size: 2}").train.steps is None


@pytest.mark.parametrize(
    ("override", "length"), [("train.epochs=2", (None, 2)), ("train.epochs=null", (9, None))]
)
def test_epochs_take_the_place_of_steps_only_when_given(override, length):
    train = changed(override).train
    assert (train.steps, train.epochs) == length


def test_another_model_keeps_the_dtype_but_not_the_revision():
    model = changed("model=org/other").model
    assert (model.name, model.revision, model.dtype) == ("org/other", None, "bfloat16")


def test_another_file_keeps_its_limit_but_not_its_encoding():
    source = changed("data.train=other.csv").data.train
    assert (source.encoding, source.max_characters) == (None, 99)


def test_a_shorthand_can_be_given_more_keys():
    model = changed("model.dtype=int4", model="org/short").model
    assert (model.name, model.dtype) == ("org/short", "int4")


@pytest.mark.parametrize("address", ["1", "lora-0.5"])
def test_a_candidate_is_found_by_position_or_name(address):
    assert changed(f"candidates.{address}.options.r=8").candidates[1].options == {"r": 8, "lora_dropout": 0.5}


@pytest.mark.parametrize("listed", [{}, {"candidates": "lora"}, {"candidates": ["lora"]}])
def test_default_and_shorthand_candidates_can_be_changed(listed):
    study = load_study({"model": "m", "data": {"train": "a"}} | listed, ["candidates.lora.options.r=2"])
    assert (study.candidates[0].name, study.candidates[0].options) == ("lora", {"r": 2})


@pytest.mark.parametrize(
    ("text", "prompt"),
    [("{text}\\nA: ", "{text}\nA: "), ("a=b", "a=b"), ("'\\nu {x}'", "\\nu {x}"), ("null", None)],
)
def test_a_template_is_taken_as_typed_unless_quoted(text, prompt):
    assert changed(f"data.prompt={text}").data.prompt == prompt


def test_a_revision_of_digits_stays_text():
    assert changed("model.revision=0123456").model.revision == "0123456"


def test_a_path_is_looked_for_beside_the_study_and_then_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "there").mkdir()
    for name in ("both.csv", "here.csv", "there/both.csv"):
        (tmp_path / name).touch()
    (tmp_path / "there/study.yaml").write_text("model: m\ndata: {train: a}")
    monkeypatch.chdir(tmp_path)
    data = load_study("there/study.yaml", ["data.train=both.csv", "data.test=here.csv"]).data
    assert (data.train.path, data.test.path) == (str(tmp_path / "there/both.csv"), str(tmp_path / "here.csv"))


def test_adapters_outputs_and_scorers_are_looked_for_in_the_working_folder_too(tmp_path, monkeypatch):
    for name in ("there", "mine"):
        (tmp_path / name).mkdir()
    for name in ("answers.csv", "judge.py"):
        (tmp_path / name).touch()
    (tmp_path / "there/study.yaml").write_text("model: m\ndata: {train: a}")
    monkeypatch.chdir(tmp_path)
    overrides = ["candidates=[{adapter: mine}, {outputs: answers.csv}]", "metric=[judge.py:score, exact]"]
    study = load_study("there/study.yaml", overrides)
    assert study.candidates[0].adapter == str(tmp_path / "mine")
    assert [each.path for each in study.candidates[1].outputs] == [str(tmp_path / "answers.csv")]
    assert study.metric == (f"{tmp_path / 'judge.py'}:score", "exact")


def test_a_columns_name_is_not_taken_for_a_folder_of_that_name(tmp_path, monkeypatch):
    for name in ("there", "content"):
        (tmp_path / name).mkdir()
    (tmp_path / "there/study.yaml").write_text("model: m\ndata: {train: a}")
    monkeypatch.chdir(tmp_path)
    study = load_study("there/study.yaml", ["data.train.columns.text=content"])
    assert study.data.train.columns == {"text": "content"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.steps", "should look like"),
        ("train..steps=1", "should look like"),
        ("a." * 2000 + "b=1", "should look like"),
        ("train.stpes=1", "Did you mean 'steps'"),
        ("candidates.ia4.options.r=1", "no item 'ia4'. Did you mean 'ia3'"),
        ("candidates.2.options.r=1", "no item '2'"),
        ("seeds=[1", "--set seeds"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_override_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        changed(override)
