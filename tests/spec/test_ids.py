import pytest

from tuneoff.spec import RunSpec
from tuneoff.spec.section import merge

RUN = {
    "name": "lora",
    "source": {
        "model": {"name": "org/model", "dtype": "float32"},
        "model_digest": "weights",
        "backend": "auto",
        "seed": 0,
        "method": {"peft_type": "LORA", "options": {"r": 8, "lora_alpha": 16}},
        "train": {"steps": 20, "lr": 0.001},
        "data_digest": "rows",
    },
    "tokens": {"folder": "tokens", "digest": "files"},
    "predict": {"data_digest": "prompts", "items_digest": "items", "generate": {"max_new_tokens": 8}},
    "general_text": "passages",
    "metric": {"name": "exact", "fingerprint": "exact", "higher_is_better": True},
}


def run(change):
    return RunSpec.parse(merge(RUN, change), "test")


def changed_stages(change):
    before = run({}).stages
    return [stage for stage, id_ in run(change).stages.items() if id_ != before[stage]]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "renamed"},
        {"source": {"model": {"name": "/moved/model"}}},
        {"source": {"train": {"checkpoint_every": 5}}},
        {"source": {"train": {"batch_size": 8}}},
        {"tokens": {"folder": "elsewhere", "digest": "other files"}},
        {"metric": {"name": "f1", "fingerprint": "f1"}},
        {"sinks": ["console"]},
        {"keep": "none"},
        {"origin": {"data": "/moved/rows.csv"}},
    ],
    ids=str,
)
def test_names_paths_logging_the_metric_and_spelt_out_defaults_need_no_model(change):
    assert changed_stages(change) == []


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"model_digest": "other weights"},
        {"model": {"dtype": "bfloat16"}},
        {"method": {"options": {"r": 4}}},
        {"train": {"lr": 0.002}},
        {"train": {"steps": 21}},
        {"train": {"batch_size": 4}},
        {"train": {"optimizer_options": {"weight_decay": 0.1}}},
        {"data_digest": "other rows"},
    ],
    ids=str,
)
def test_what_changes_the_weights_changes_every_stage(change):
    assert changed_stages({"source": change}) == ["train", "forgetting", "predict"]


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ({"predict": {"generate": {"stop": ["\n"]}}}, "predict"),
        ({"predict": {"data_digest": "other prompts"}}, "predict"),
        ({"predict": {"losses": True}}, "predict"),
        ({"general_text": "other passages"}, "forgetting"),
    ],
    ids=str,
)
def test_what_is_asked_of_the_weights_changes_only_its_own_stage(change, stage):
    assert changed_stages(change) == [stage]


def test_a_loss_does_not_depend_on_decoding():
    by_loss = {"predict": {"losses": True}}
    assert run(merge(by_loss, {"predict": {"generate": {"max_new_tokens": 99}}})).id == run(by_loss).id


def test_the_order_of_options_does_not_matter():
    source = RUN["source"] | {"method": {"peft_type": "LORA", "options": {"lora_alpha": 16, "r": 8}}}
    assert RunSpec.parse(RUN | {"source": source}, "test").id == run({}).id


def test_the_seeds_of_a_candidate_share_its_id():
    another_seed, another_rate = run({"source": {"seed": 1}}), run({"source": {"train": {"lr": 0.5}}})
    assert another_seed.candidate_id == run({}).candidate_id != another_rate.candidate_id


@pytest.mark.parametrize("name", ["../../up", "a/b\\c: d", "é" * 200, "x" * 200])
def test_any_name_gives_a_plain_short_folder(name):
    folder = run({"name": name}).folder_name
    assert set(folder) <= set("abcdefghijklmnopqrstuvwxyz0123456789+.-")
    assert len(folder) < 80
    assert folder[0].isalnum()
