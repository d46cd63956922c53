import pytest

from tuneoff.spec import RunSpec
from tuneoff.spec.section import merge

RUN = {
    "name": "lora",
    "role": "final",
    "seed": 0,
    "model": {"name": "org/model", "dtype": "float32"},
    "model_digest": "weights",
    "method": {"peft_type": "LORA", "options": {"r": 8, "lora_alpha": 16}},
    "train": {"steps": 20, "lr": 0.001},
    "generate": {"max_new_tokens": 8},
    "data": {"folder": "tokens", "digest": "rows", "test_digest": "items"},
    "metric": {"name": "exact", "fingerprint": "exact", "higher_is_better": True},
    "backend": "auto",
}


def run(change):
    return RunSpec.parse(merge(RUN, change), "test")


@pytest.mark.parametrize(
    "change",
    [
        {"name": "renamed"},
        {"model": {"name": "/moved/model"}},
        {"data": {"folder": "elsewhere"}},
        {"metric": {"name": "/moved/scorer.py:score"}},
        {"train": {"checkpoint_every": 5}},
        {"train": {"batch_size": 8}},
        {"sinks": ["console"]},
        {"origin": {"data": "/moved/rows.csv"}},
    ],
    ids=str,
)
def test_names_paths_logging_and_spelt_out_defaults_keep_the_id(change):
    assert run(change).id == run({}).id


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"role": "baseline"},
        {"model_digest": "other weights"},
        {"model": {"dtype": "bfloat16"}},
        {"method": {"options": {"r": 4}}},
        {"train": {"lr": 0.002}},
        {"train": {"steps": 21}},
        {"train": {"batch_size": 4}},
        {"train": {"optimizer_options": {"weight_decay": 0.1}}},
        {"generate": {"stop": ["\n"]}},
        {"data": {"digest": "other rows"}},
        {"metric": {"fingerprint": "edited"}},
    ],
    ids=str,
)
def test_what_changes_a_result_changes_the_id(change):
    assert run(change).id != run({}).id


def test_the_order_of_options_does_not_matter():
    turned = RUN | {"method": {"peft_type": "LORA", "options": {"lora_alpha": 16, "r": 8}}}
    assert RunSpec.parse(turned, "test").id == run({}).id


def test_the_seeds_of_a_candidate_share_its_id():
    assert run({"seed": 1}).candidate_id == run({}).candidate_id != run({"train": {"lr": 0.5}}).candidate_id


@pytest.mark.parametrize("name", ["../../up", "a/b\\c: d", "é" * 200, "x" * 200])
def test_any_name_gives_a_plain_short_folder(name):
    folder = run({"name": name}).folder_name
    assert set(folder) <= set("abcdefghijklmnopqrstuvwxyz0123456789+.-")
    assert len(folder) < 80
    assert folder[0].isalnum()
