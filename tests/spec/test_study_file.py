import math
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuneoff import InputError
from tuneoff.spec import Candidate, DataSettings, ModelSettings, Study, TrainSettings, load_study

LEAST = "model: org/model\ndata: {train: rows.csv}\n"
WHOLE = """\
model: {name: org/model, dtype: BF16}
data:
  train: rows.csv
  validation: null
  test: hf:org/set:test
  prompt: "{text}\\nIntent:"
  target: " {label} é"
  limit: {test: 2000}
metric: exact
train: {steps: 200, batch_size: 8, lr: auto}
generate: {max_new_tokens: 16, stop: ["\\n"]}
candidates:
  - ia3
  - name: qlora-r32
    method: lora
    options: {r: 32}
    model: {dtype: int4}
    train: {lr: 2e-3}
seeds: 3
"""


@pytest.fixture
def load(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
        return load_study(tmp_path / "study.yaml")

    return written


def test_a_model_and_training_rows_are_enough(load):
    study = load(LEAST)
    assert [candidate.method for candidate in study.candidates] == ["lora", "ia3", "full"]
    assert (study.seeds.max, study.margin, study.train.lr) == (10, 0.03, "auto")


def test_a_whole_study_reads_as_written(load):
    study = load(WHOLE)
    assert (study.model.dtype, study.data.prompt, study.generate.stop) == (
        "bfloat16",
        "{text}\nIntent:",
        ("\n",),
    )
    assert study.candidates == (
        Candidate(name="ia3", method="ia3"),
        Candidate(
            name="qlora-r32", method="lora", options={"r": 32}, model={"dtype": "int4"}, train={"lr": 0.002}
        ),
    )


@pytest.mark.parametrize("text", [LEAST, WHOLE, LEAST + "forgetting: false\ngrid: {batch_size: [2, 4]}"])
def test_loading_a_loaded_study_changes_nothing(load, text):
    study = load(text)
    assert load_study(study) == study
    assert load_study(study.model_dump(mode="json", exclude_unset=True)) == study


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n"), ("utf-8", "\r")]
)
def test_files_saved_on_other_systems_read_alike(load, encoding, newline):
    assert load(WHOLE.replace("\n", newline), encoding) == load(WHOLE)


def test_a_study_pasted_with_its_code_fence_reads_alike_and_keeps_its_line_numbers(load):
    assert load(f"```yaml\n{WHOLE}```\n") == load(WHOLE)
    with pytest.raises(InputError, match="line 4: the key 'model' is given twice"):
        load(f"```\n{LEAST}model: again\n```")


def test_numbers_in_quotes_are_numbers(load):
    study = load(LEAST + "seeds: '2'\nmargin: '0.5'\ntrain: {steps: '7', lr: '1e-3'}")
    assert (study.seeds, study.margin, study.train.steps, study.train.lr) == ((0, 1), 0.5, 7, 0.001)


@pytest.mark.parametrize(
    "text",
    [
        "train:\n  steps:\xa05\n  batch_size: 2",
        "margin: 0\nkeep:\xa0best",
        "train:\n\xa0\xa0steps: 5",
        "candidates:\n  -\xa0lora",
        "candidates:\n  - lora\xa0",
    ],
)
def test_a_no_break_space_from_a_web_page_is_named_with_its_line(load, text):
    with pytest.raises(InputError, match=r"line 4: .* no-break"):
        load(LEAST + text)


@pytest.mark.parametrize("written", ['"\xa0A:\xa0"', "|-\n    \xa0A:\xa0"])
def test_a_template_keeps_its_no_break_spaces(load, written):
    assert load(f"model: m\ndata:\n  train: a\n  prompt: {written}").data.prompt == "\xa0A:\xa0"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 0.0001),
        ("1E3", 1000.0),
        (".5", 0.5),
        ("1_000", 1000),
        ("no", False),
        ("'False'", False),
        ("On", True),
        ("none", "none"),
        ("1:30", "1:30"),
        ("2024-05-01", "2024-05-01"),
        ("0012345", "0012345"),
        ("'1e-4'", "1e-4"),
    ],
)
def test_values_inside_options_are_read_as_people_mean_them(load, text, value):
    [candidate] = load(f"{LEAST}candidates:\n- method: lora\n  options:\n    x: {text}").candidates
    assert (candidate.options["x"], type(candidate.options["x"])) == (value, type(value))


def test_no_turns_a_switch_off_and_stays_text_in_a_template(load):
    switches = "forgetting: no\ntrain: {amp: no, optimizer_options: {amsgrad: no}}"
    study = load("model: m\ndata: {train: a, target: no}\n" + switches)
    assert study.forgetting is study.train.amp is study.train.optimizer_options["amsgrad"] is False
    assert study.data.target == "no"


def test_rates_in_scientific_notation_are_numbers(load):
    assert load(LEAST + "train: {lr: [1e-4, 3e-4]}").train.lr == (0.0001, 0.0003)


def test_a_section_whose_lines_are_commented_out_takes_its_defaults(load):
    assert load(LEAST + "train:\n  # steps: 5\ngrid:\nsinks:\n").train == TrainSettings()


def test_anchors_and_merges_share_settings(load):
    text = "candidates:\n- &first {name: a, method: lora, options: {r: 4}}\n- {<<: *first, name: b}"
    assert [(each.name, each.options) for each in load(LEAST + text).candidates] == [
        ("a", {"r": 4}),
        ("b", {"r": 4}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 3", "unknown key 'seed'. Did you mean 'seeds'"),
        ("train: {batchsize: 2}", "train: unknown key 'batchsize'. Did you mean 'batch_size'"),
        (
            "candidates: [{method: lora, option: {}}]",
            "candidates.0: unknown key 'option'. Did you mean 'options'",
        ),
        ("train: {steps: 0}", "train.steps: 0 will not do. It should be greater than 0"),
        ("train: {steps: 2.5}", "train.steps: .* whole number"),
        ("train: {steps: true}", "train.steps: give a number"),
        ("train: {steps: 5, epochs: 1}", "steps or epochs, not both"),
        ("train: {lr: -1e-4}", "train.lr: .* greater than 0"),
        ("train: {lr: 1e999}", "train.lr: .* finite"),
        ("train: {lr: []}", "train.lr: .* not be empty"),
        ("train: {lr: [1e-4, fast]}", "train.lr.1: 'fast'"),
        ("train: {warmup: 1.5}", "warmup is a share below 1"),
        ("train: {optimizer_options: {lr: 1}}", "belongs in train.lr"),
        ("generate: {stop: ['']}", "generate.stop.0: .* not be empty"),
        ("margin: -0.1", "margin: "),
        ("keep: some", "keep: .* 'all', 'best' or 'none'"),
        ("seeds: 0", "seeds: give auto, a count from 1 to 100"),
        ("seeds: 101", "seeds: give auto, a count from 1 to 100"),
        ("seeds: 1, 2", "seeds: give auto, a count"),
        ("seeds: [1, 1]", "repeated seed"),
        ("seeds: [-1]", "seeds.0: "),
        ("seeds: [true]", "seeds.0: give a number"),
        ("train: {processes: 5000}", "train.processes: .* 4096"),
        ("candidates: []", "candidates: .* not be empty"),
        ("candidates: [lora, lora]", "2 candidates are called 'lora'"),
        ('candidates: [{name: "a\\e", method: lora}]', "control characters"),
        ("model: again", "line 3: the key 'model' is given twice"),
        ("train: {<<: {steps: 1}, lr: 1, lr: 2}", "line 3: the key .lr. is given twice"),
        ("train:\n\tsteps: 5", "line 4: .* spaces, not tabs"),
        ("metric: {{text}}", "put quotes around"),
        ('metric: "\\boxed\\d"', "single quotes"),
        ("margin: !!bool maybe", "tag"),
        ("margin: !!python/name:os.getcwd", "line 3"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_place(load, text, message):
    with pytest.raises(InputError, match=f"study.yaml.*{message}"):
        load(LEAST + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a study"),
        ("text,label\nhello,hi", "is not a study"),
        ("model: m", "data: this key is required"),
        ("model: m\ndata: {train: a, prompt: {text}}", "data.prompt: .* quotes"),
        ("model: m\ndata: {train: a, limit: {test: true}}", "data.limit.test: give a number"),
        ("#" * 2**20 + "\n" + LEAST, "too large"),
        ("a: " + "[" * 500 + "]" * 500, "nested more than"),
        ("a: &a [*a]", "expands to more than"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "expands to"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_study_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize("name", ["missing.yaml", ".", "a\0b"])
def test_a_file_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(InputError, match=tmp_path.name):
        load_study(tmp_path / name)


def test_paths_start_at_the_study_file_and_hub_names_stay(load, tmp_path):
    (tmp_path / "local").mkdir()
    (tmp_path / "mine.py").touch()
    more = "metric: mine:score\nforgetting: text.txt\ncandidates: [{method: lora, model: local}]"
    study = load("model: org/model\ndata: {train: sub/rows.csv, test: 'hf:org/set:test'}\n" + more)
    assert (study.model.name, study.data.test.path) == ("org/model", "hf:org/set:test")
    assert study.data.train.path == str(tmp_path / "sub/rows.csv")
    assert study.forgetting.text.path == str(tmp_path / "text.txt")
    assert study.metric == (f"{tmp_path / 'mine.py'}:score",)
    assert study.candidates[0].model == {"name": str((tmp_path / "local").resolve())}


def test_a_tilde_is_the_home_folder_only_where_it_names_one(load, tmp_path):
    data = load("model: m\ndata: {train: ~/rows.csv, test: ~$rows.xlsx}").data
    assert (data.train.path, data.test.path) == (str(Path.home() / "rows.csv"), str(tmp_path / "~$rows.xlsx"))


def test_a_mapping_may_hold_python_values_and_its_paths_start_at_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = load_study(
        {"model": ModelSettings(name="m"), "data": {"train": Path("a.csv")}, "seeds": range(4, 6)},
        "model.dtype=fp16",
    )
    assert (study.data.train.path, study.seeds) == (str(Path.cwd() / "a.csv"), (4, 5))
    assert study.model.dtype == "float16"


def test_overriding_only_the_rate_keeps_weight_decay_and_its_neighbours():
    train = TrainSettings(steps=9, optimizer_options={"weight_decay": 0.1, "eps": 1e-6})
    assert train.overridden({"lr": 1e-3}, "train").optimizer_options["weight_decay"] == 0.1
    changed = train.overridden({"optimizer_options": {"eps": 1e-8}, "epochs": 2}, "train")
    assert (changed.optimizer_options, changed.steps) == ({"weight_decay": 0.1, "eps": 1e-8}, None)


KEYS = st.sampled_from(
    sorted(
        {key for kind in (Study, Candidate, TrainSettings, DataSettings) for key in kind.model_fields}
        | {"0", "r", "lora", "path"}
    )
)
ODD = st.sampled_from(
    ["~x", "~\0", "x" * 5000 + ":f", "a.py:f", "\ud800", "", os.sep, "auto", "full", math.nan, 10**400]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.floats() | st.text(max_size=4) | ODD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.integers(0, 1), inner, max_size=2),
    max_leaves=5,
)
PIECES = st.sampled_from(
    [*"[]{},:-'\"\n\t#~&*!|>%\\ a1", "null", "!!int ", "!!timestamp ", "!!set ", "<<: ", "\\U", "[1, 2]"]
)
YAML = st.lists(PIECES | KEYS, max_size=8).map("".join)


def loads_or_explains(*arguments):
    try:
        study = load_study(*arguments)
    except InputError as error:
        return bool(str(error))
    return load_study(study.model_dump(mode="json", exclude_unset=True)) == study


@settings(max_examples=300)
@given(st.sampled_from(["", "model", "data", "train", "candidates", "grid"]), KEYS, VALUES)
def test_any_mapping_loads_or_raises_an_input_error(section, key, value):
    written = {
        "model": {"name": "m"},
        "data": {"train": "a"},
        "train": {},
        "grid": {},
        "candidates": [{"method": "lora"}],
    }
    (written | {"": written, "candidates": written["candidates"][0]})[section][key] = value
    assert loads_or_explains(written)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=3).map(".".join), YAML).map("=".join), max_size=2)
)
def test_any_overrides_load_or_raise_an_input_error(overrides):
    assert loads_or_explains({"model": "m", "data": {"train": "a"}}, overrides)


@settings(max_examples=150)
@given(st.integers(0, len(WHOLE)), st.integers(0, 9), YAML)
def test_any_edit_of_a_file_loads_or_raises_an_input_error(tmp_path_factory, start, length, text):
    path = tmp_path_factory.getbasetemp() / "edited.yaml"
    path.write_text(WHOLE[:start] + text + WHOLE[start + length :], encoding="utf-8")
    assert loads_or_explains(path)
