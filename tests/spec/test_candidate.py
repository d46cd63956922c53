import pytest

from tuneoff import InputError
from tuneoff.spec import Race, load_study

LEAST = {"model": "org/model", "data": {"train": "rows.csv"}}
SERVED = {"url": "http://localhost:8080/v1/", "model": "served"}


@pytest.mark.parametrize(
    ("written", "name", "kind"),
    [
        ("lora", "lora", "trained"),
        ("Few_Shot", "Few_Shot", "few-shot"),
        ({"name": "tfidf"}, "tfidf", "tfidf"),
        ({"name": "ours", "adapter": "org/adapter"}, "ours", "adapter"),
        ({"outputs": "answers.jsonl"}, "outputs", "outputs"),
        ({"name": "lora", "endpoint": SERVED}, "lora", "endpoint"),
    ],
)
def test_a_candidate_is_what_its_keys_say_whatever_its_name(written, name, kind):
    (candidate,) = load_study(LEAST | {"candidates": [written]}).candidates
    assert (candidate.name, candidate.kind) == (name, kind)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"method": "lora", "adapter": "a"}, "give one of method, adapter, outputs and endpoint"),
        ({"outputs": "a.csv", "train": {"steps": 3}}, "`train` does not apply to outputs"),
        ({"outputs": "a.csv", "data": {"chat": True}}, "`data` does not apply to outputs"),
        ({"method": "lora", "data": {"test": "other.csv"}}, "unknown key 'test'"),
        ({"endpoint": SERVED | {"url": "localhost:8080"}}, "give an address such as"),
        ({"endpoint": SERVED | {"url": "http://me:hunter2@localhost/v1"}}, "no password or query"),
        ({"endpoint": SERVED | {"url": "http://localhost/v1?key=hunter2"}}, "no password or query"),
        ({"endpoint": SERVED | {"key_env": "sk-hunter2"}}, "and not the key"),
        ({"endpoint": SERVED | {"key": "hunter2"}}, "unknown key 'key'"),
    ],
)
def test_a_wrong_candidate_is_explained_without_its_secret(written, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_study(LEAST | {"candidates": [written]})
    assert "hunter2" not in str(refusal.value)


def test_only_what_the_candidates_need_is_required():
    files = {"data": {"test": "rows.csv"}, "candidates": [{"outputs": "a.csv"}]}
    assert load_study(files).model is None
    with pytest.raises(InputError, match="model: this key is required"):
        load_study(files | {"candidates": ["lora"]})
    with pytest.raises(InputError, match=r"data\.train: this key is required"):
        load_study(files | {"candidates": ["few-shot"], "model": "org/model"})


def test_files_and_adapters_are_found_from_the_study_file(tmp_path):
    (tmp_path / "mine").mkdir()
    candidates = "[{outputs: [a.csv, {path: b.csv}]}, {adapter: mine}, {name: hub, adapter: org/adapter}]"
    (tmp_path / "study.yaml").write_text(f"data: {{test: rows.csv}}\ncandidates: {candidates}")
    files, mine, hub = load_study(tmp_path / "study.yaml").candidates
    assert [file.path for file in files.outputs] == [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]
    assert (mine.adapter, hub.adapter) == (str(tmp_path / "mine"), "org/adapter")


def test_a_grid_of_the_study_varies_only_those_that_its_key_applies_to():
    candidates = ["lora", "tfidf", "few-shot", {"name": "vendor", "outputs": "a.csv"}]
    study = load_study(LEAST | {"candidates": candidates, "grid": {"data.limit.train": [20, 80], "r": [4]}})
    assert {each.name: each.data.limit.train for each in study.candidates} == {
        "lora-train20-r4": 20,
        "lora-train80-r4": 80,
        "tfidf-train20": 20,
        "tfidf-train80": 80,
        "few-shot": None,
        "vendor": None,
    }


@pytest.mark.parametrize(
    ("written", "override", "seeds"),
    [
        ("auto", None, Race(max=10)),
        ({"max": 20}, None, Race(max=20)),
        ("auto", "seeds.max=20", Race(max=20)),
        (3, "seeds.max=20", Race(max=20)),
        ([4, 5], "seeds.max=20", Race(max=20)),
        ({"max": 20}, "seeds=2", (0, 1)),
        (2, "seeds=auto", Race()),
    ],
)
def test_seeds_are_a_race_or_fixed_and_an_override_switches(written, override, seeds):
    assert load_study(LEAST | {"seeds": written}, filter(None, [override])).seeds == seeds


@pytest.mark.parametrize(("written", "baselines"), [(False, ()), ("off", ()), ("tfidf", ("tfidf",))])
def test_baselines_are_switched_off_or_listed(written, baselines):
    assert load_study(LEAST | {"baselines": written}).baselines == baselines
