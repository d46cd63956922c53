import pytest

from tuneoff import InputError
from tuneoff.spec import load_study


def expand(candidates, *overrides, **keys):
    study = load_study({"model": "m", "data": {"train": "a"}, "candidates": candidates} | keys, overrides)
    return {candidate.name: candidate for candidate in study.candidates}


def lora(grid, **keys):
    return [{"method": "lora", "grid": grid} | keys]


def test_every_combination_becomes_a_named_candidate_that_keeps_the_other_settings():
    found = expand(
        lora({"r": [4, 8], "batch_size": [2, 16]}, options={"r": 1, "lora_alpha": 9}, train={"lr": 0.1})
    )
    assert list(found) == [f"lora-r{r}-batch_size{size}" for r in (4, 8) for size in (2, 16)]
    last = found["lora-r8-batch_size16"]
    assert (last.method, last.grid) == ("lora", {})
    assert (last.options, last.train) == ({"r": 8, "lora_alpha": 9}, {"lr": 0.1, "batch_size": 16})


@pytest.mark.parametrize(
    "grid",
    [
        {"r": [4], "lr": [0.1], "dtype": ["int4"]},
        {"options.r": [4], "train.lr": [0.1], "model.dtype": ["int4"]},
        {"options": {"r": [4]}, "train": {"lr": [0.1]}, "model": {"dtype": ["int4"]}},
    ],
)
def test_keys_may_be_bare_dotted_or_nested(grid):
    only = expand(lora(grid))["lora-r4-lr0.1-int4"]
    assert (only.options, only.train, only.model) == ({"r": 4}, {"lr": 0.1}, {"dtype": "int4"})


@pytest.mark.parametrize(
    ("grid", "labels"),
    [
        ({"target_modules": ["all-linear", ["q_proj", "v_proj"]]}, ["all-linear", "q_proj+v_proj"]),
        ({"use_dora": [True, False]}, ["use_dora", "no-use_dora"]),
        ({"optimizer_options.weight_decay": [0, 0.1]}, ["weight_decay0", "weight_decay0.1"]),
        ({"options": [{"r": 4, "lora_alpha": 8}, {"r": 8}]}, ["r4-lora_alpha8", "r8"]),
        ({"model": ["org/small", "org/large"]}, ["small", "large"]),
        ({"model": ["one/base", "two/base"]}, ["model.1", "model.2"]),
        ({"target_modules": ["x" * 99, ".*(q|v)"]}, ["target_modules.1", "target_modules.2"]),
    ],
)
def test_names_are_readable_and_differ(grid, labels):
    assert list(expand(lora(grid))) == [f"lora-{label}" for label in labels]


def test_the_studys_grid_holds_for_all_but_options_skip_full_fine_tuning():
    found = expand(["lora", "FULL"], grid={"r": [4, 8], "batch_size": [2]})
    assert list(found) == ["lora-r4-batch_size2", "lora-r8-batch_size2", "FULL-batch_size2"]
    assert found["FULL-batch_size2"].options == {}


def test_a_candidate_replaces_or_drops_a_key_of_the_studys_grid():
    candidates = [*lora({"options.r": [2]}), {"method": "ia3", "grid": {"r": None}}]
    assert list(expand(candidates, grid={"r": [4, 8]})) == ["lora-r2", "ia3"]


def test_epochs_in_a_grid_take_the_place_of_steps():
    assert expand(lora({"epochs": [2]}, train={"steps": 5}))["lora-epochs2"].train == {"epochs": 2}


def test_a_model_folder_in_a_grid_starts_at_the_study_file(tmp_path):
    (tmp_path / "local").mkdir()
    (tmp_path / "study.yaml").write_text("model: m\ndata: {train: a}\ngrid: {model: [local], lr: [1e-4]}")
    first = load_study(tmp_path / "study.yaml").candidates[0]
    assert (first.model, first.train) == ({"name": str((tmp_path / "local").resolve())}, {"lr": 0.0001})


@pytest.mark.parametrize(
    ("override", "names"),
    [
        ("candidates.lora.grid.r=[1, 2]", ["lora-r1", "lora-r2"]),
        ("candidates.0.grid.options.r=[1]", ["lora-r1"]),
        ("candidates.lora.grid.r=null", ["lora"]),
        ("candidates.lora.grid=null", ["lora"]),
        ("grid.dtype=[int4]", ["lora-int4-r4", "lora-int4-r8"]),
    ],
)
def test_set_changes_a_grid_in_any_spelling(override, names):
    assert list(expand(lora({"options.r": [4, 8]}), override)) == names


def test_set_reaches_all_of_a_grids_candidates_or_one():
    found = expand(lora({"r": [4, 8]}), "candidates.lora.train.steps=5", "candidates.lora-r8.train.steps=7")
    assert [candidate.train for candidate in found.values()] == [{"steps": 5}, {"steps": 7}]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"r": 8}, r"candidates.lora.grid.r: 8 will not do. List the values"),
        ({"r": []}, "List the values"),
        ({"r": [8, 8]}, "8 is listed twice"),
        ({"r": [4], "options.r": [8]}, "options.r is listed twice"),
        ({"batch_size": [8, 0]}, "grid.batch_size: .*0 will not do"),
        ({"train.batchsize": [8]}, "Did you mean 'batch_size'"),
        ({"trian.lr": [0.1]}, "Did you mean 'train'"),
        ({"train": [1]}, "name the key to vary"),
        ({"metric": ["a"]}, "all candidates share `metric`"),
        ({"data.test": ["a"]}, "unknown key .test."),
        ({"method": ["lora", "ia3"]}, "under `candidates`"),
        ({"options.": [1]}, "should look like"),
        ({key: list(range(10)) for key in "abc"}, "1,000 candidates, and a study holds at most 500"),
        ({f"key{n}": [1, 2] for n in range(99)}, "at most 500"),
    ],
)
def test_a_wrong_grid_is_explained(grid, message):
    with pytest.raises(InputError, match=message):
        expand(lora(grid))


def test_a_grid_may_not_make_a_name_that_is_taken():
    with pytest.raises(InputError, match="2 candidates are called 'lora-r8'"):
        expand([*lora({"r": [8]}), {"name": "lora-r8", "method": "lora"}])


def test_a_grid_may_name_the_models_of_a_study_that_has_none():
    assert list(expand(["lora"], model=None, grid={"model": ["a/one", "b/two"]})) == ["lora-one", "lora-two"]
    with pytest.raises(InputError, match="model: this key is required"):
        expand(["lora"], model=None, grid={"r": [4, 8]})


@pytest.mark.parametrize("axis", [{"constrain": ["labels", None]}, {"max_new_tokens": [4, 8]}])
def test_a_grid_of_decoding_passes_over_a_file_of_outputs(axis):
    found = expand(["lora", {"outputs": "theirs.csv"}], grid={"generate": axis})
    assert [each.kind for each in found.values()] == ["trained", "trained", "outputs"]
