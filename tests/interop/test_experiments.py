import inspect
import json
from pathlib import Path

import pytest
import torch

from tuneoff import InputError
from tuneoff.interop import METAMATHQA_STUDY, load_experiments, read_experiments
from tuneoff.interop.params import TORCH_RATES, TrainingParams
from tuneoff.spec import load_study

LORA = {"peft_type": "LORA", "r": 4, "task_type": None, "target_modules": None}


def experiment(root, name="lora/r4", adapter=LORA, file="training_params.json", **params):
    folder = root / "experiments" / name
    folder.mkdir(parents=True)
    if adapter:
        (folder / "adapter_config.json").write_text(json.dumps(adapter))
    if params:
        (folder / file).write_text(json.dumps(params))
    return folder


def settings(study, name="lora/r4"):
    """A candidate's settings over the study's, as planning merges them."""
    [candidate] = [each for each in study.candidates if each.name == name]
    return [
        getattr(study, key).overridden(getattr(candidate, key), key) for key in ("model", "train", "generate")
    ]


def test_a_lone_override_needs_no_list(tmp_path):
    assert load_experiments(experiment(tmp_path), "margin=0.25").margin == 0.25


def test_all_twenty_keys_keep_their_meaning(tmp_path):
    params = {
        "model_id": "some/model",
        "dtype": "int4",
        "max_seq_length": 99,
        "batch_size": 3,
        "batch_size_eval": 7,
        "max_steps": 40,
        "eval_steps": 20,
        "compile": True,
        "use_gc": True,
        "query_template": "Q: {query} in \\boxed{{}}",
        "seed": 5,
        "grad_norm_clip": 0,
        "optimizer_type": "SGD",
        "optimizer_kwargs": {"lr": 0.5, "momentum": 0.9},
        "lr_scheduler": None,
        "use_amp": True,
        "autocast_adapter_dtype": False,
        "generation_kwargs": {"max_length": 120, "max_new_tokens": 30, "num_beams": 2, "top_k": None},
        "attn_implementation": "eager",
        "init_kv_cache_prefix": "Think.",
    }
    study = load_experiments(experiment(tmp_path, **params))
    model, train, generate = settings(study)
    assert len(params) == 20
    assert (model.name, model.adapter_dtype, model.attention) == ("some/model", "base", "eager")
    assert (model.dtype, model.quant_type, model.compute_dtype) == ("int4", "fp4", "float32")
    assert (train.max_length, train.batch_size, train.steps, train.eval_every) == (99, 3, 40, 20)
    assert train.compile is train.activation_checkpointing is train.amp is True
    assert (train.optimizer, train.lr, train.optimizer_options) == ("SGD", 0.5, {"momentum": 0.9})
    assert (train.schedule, train.warmup, train.clip_norm, train.prefix_text) == ("constant", 0, 0, "Think.")
    assert (generate.max_length, generate.max_new_tokens, generate.batch_size) == (120, 30, 7)
    assert generate.options == {"num_beams": 2}
    assert (study.data.prompt, study.seeds) == ("Q: {query} in \\boxed{}", (5,))


def test_a_tree_is_named_as_peft_names_it_and_no_adapter_means_full(tmp_path):
    experiment(tmp_path)
    experiment(tmp_path, "full-finetuning/defaults", adapter=None)
    assert [(each.name, each.method, each.options) for each in load_experiments(tmp_path).candidates] == [
        ("full-finetuning/defaults", "full", {}),
        ("lora/r4", "peft:LORA", {"r": 4, "target_modules": None}),
    ]


@pytest.mark.parametrize("file", ["training_params.json", "training_parameters.json"])
def test_a_folders_keys_replace_the_defaults_whole(tmp_path, file):
    defaults = {"max_steps": 700, "optimizer_kwargs": {"lr": 0.1, "weight_decay": 0.3}}
    (tmp_path / "default_training_params.json").write_text(json.dumps(defaults))
    experiment(tmp_path, file=file, optimizer_kwargs={"lr": 0.2})
    experiment(tmp_path, "lora/a")
    experiment(tmp_path, "lora/b")
    study = load_experiments(tmp_path / "experiments/lora")
    own, inherited = settings(study)[1], settings(study, "lora/a")[1]
    assert (own.steps, own.lr, own.optimizer_options) == (700, 0.2, {})
    assert (inherited.lr, inherited.optimizer_options) == (0.1, {"weight_decay": 0.3})


def test_a_lone_folder_runs_the_example_study_with_pefts_defaults(tmp_path):
    study = load_experiments(experiment(tmp_path).rename(tmp_path / "r4"))
    example = load_study(METAMATHQA_STUDY)
    assert study.candidates[0].name == "lora/r4"
    assert study.train == example.train.overridden({"lr": 1e-4}, "train")
    for key in ("model", "data", "metric", "generate", "forgetting"):
        assert getattr(study, key) == getattr(example, key)


def test_the_example_for_users_is_the_one_in_the_package():
    assert (
        Path(__file__).parents[2] / "examples/metamathqa.yaml"
    ).read_text() == METAMATHQA_STUDY.read_text()


@pytest.mark.parametrize(
    ("optimizer", "given", "meant"),
    [
        ("lora+", {"weight_decay": 0.1, "loraplus_lr_ratio": 4}, {"weight_decay": 0, "loraplus_lr_ratio": 4}),
        ("lora+", {"loraplus_weight_decay": 0.2}, {"weight_decay": 0.2}),
        ("lora-fa", {"r": 4, "lora_alpha": 8}, {"weight_decay": 0}),
    ],
)
def test_pefts_own_optimizers_decay_as_they_do_there(tmp_path, optimizer, given, meant):
    experiment(tmp_path, optimizer_type=optimizer, optimizer_kwargs={"lr": 0.1} | given)
    assert settings(read_experiments(tmp_path)[0])[1].optimizer_options == meant


def test_a_missing_rate_is_torchs_own():
    rates = {
        name: inspect.signature(getattr(torch.optim, name)).parameters["lr"].default for name in TORCH_RATES
    }
    assert rates == TORCH_RATES


def test_stale_adapter_keys_are_dropped_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="lora/r4: .* ignored: long_gone"):
        study = load_experiments(experiment(tmp_path, adapter=LORA | {"long_gone": 1}))
    assert "long_gone" not in study.candidates[0].options


def test_a_variant_that_peft_lacks_is_refused_and_not_trained_as_plain_lora(tmp_path):
    with pytest.raises(InputError, match="has no use_newer_variant"):
        load_experiments(experiment(tmp_path, adapter=LORA | {"use_newer_variant": True}))


def test_overrides_win_over_a_folders_own_keys_and_leave_the_others(tmp_path):
    experiment(tmp_path, model_id="own/model", dtype="int8", max_steps=900, optimizer_kwargs={"lr": 0.3})
    experiment(tmp_path, "lora/llama-3.2", max_steps=800)
    overrides = ["model=other/model", "train.steps=2", "candidates.lora/llama-3.2.options.r=1"]
    study = load_experiments(tmp_path, overrides)
    model, train, _ = settings(study)
    assert (model.name, model.dtype, train.steps, train.lr) == ("other/model", "int8", 2, 0.3)
    assert [candidate.options["r"] for candidate in study.candidates] == [1, 4]


@pytest.mark.parametrize(
    ("params", "cure"), [({"seed": 1}, "seeds=3"), ({"query_template": "{query}"}, "data.prompt=Q: {query}")]
)
def test_what_one_study_cannot_mix_is_refused_with_a_cure_that_works(tmp_path, params, cure):
    experiment(tmp_path, "lora/usual")
    experiment(tmp_path, "lora/odd", **params)
    with pytest.raises(InputError, match=f"odd and .*usual differ.*--set {cure.partition('=')[0]}"):
        load_experiments(tmp_path)
    assert len(load_experiments(tmp_path, [cure]).candidates) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"max_stpes": 1}, "training_params.json: unknown key 'max_stpes'. Did you mean 'max_steps'"),
        ({"batch_size": 0}, "training_params.json: batch_size"),
        ({"query_template": "{query.__class__}"}, "query_template"),
        ({"query_template": "{query"}, "query_template"),
        ({"optimizer_type": "lora+", "optimizer_kwargs": {}}, "give `lr`"),
        ({"optimizer_kwargs": {"lr": -1}}, "lr"),
        ({"adapter": {"r": 4}}, "adapter_config.json: peft_type is required"),
        ({"adapter": {"peft_type": "LORAA"}}, "Did you mean 'LORA'"),
    ],
)
def test_an_invalid_folder_in_a_tree_is_named(tmp_path, fault, message):
    experiment(tmp_path)
    experiment(tmp_path, "lora/odd", **fault)
    with pytest.raises(InputError, match=f"lora/odd.*{message}"):
        load_experiments(tmp_path)


def test_a_misnamed_adapter_file_is_not_taken_for_full_fine_tuning(tmp_path):
    folder = experiment(tmp_path)
    (folder / "adapter_config.json").rename(folder / "adapter_config.json.txt")
    with pytest.raises(InputError, match="Rename it"):
        load_experiments(folder)


def test_a_folder_without_experiments_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no experiments"):
        load_experiments(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    text = '{\r\n\t"query_template": "Réponse à {query}"\r\n}\r\n'
    (experiment(tmp_path) / "training_params.json").write_bytes(text.encode(encoding))
    assert load_experiments(tmp_path).data.prompt == "Réponse à {query}"


UNREADABLE = {
    "line 2": '{\n"seed": 1,}',
    "given twice": '{"seed": 1, "seed": 2}',
    "is empty": "\n",
    "one JSON object": "[]",
    "32 deep": '{"a":' * 40 + "1" + "}" * 40,
    "nests": "[" * 100_000,
    "8 MiB": " " * (9 << 20),
}


@pytest.mark.parametrize("message", UNREADABLE)
def test_unreadable_json_is_explained(tmp_path, message):
    (experiment(tmp_path) / "training_params.json").write_text(UNREADABLE[message])
    with pytest.raises(InputError, match=f"training_params.json.*{message}"):
        load_experiments(tmp_path)


def test_pefts_own_71_folders_load_and_three_have_stale_keys(real_data):
    study, warnings = read_experiments(real_data / "peft-harness/experiments")
    assert (len(study.candidates), len(warnings)) == (71, 3)
    defaults = json.loads((real_data / "peft-harness/default_training_params.json").read_text())
    assert TrainingParams().model_dump() == defaults
