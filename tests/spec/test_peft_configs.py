import dataclasses

import pytest
from peft import PEFT_TYPE_TO_CONFIG_MAPPING, AdaLoraConfig, IA3Config, LoraConfig, PromptTuningConfig
from peft.tuners.lora import EvaConfig

from tuneoff import InputError
from tuneoff.model.methods.configure import make_config
from tuneoff.spec import Method, load_study

from studies import plan


def candidates(given, *overrides):
    return load_study({"model": "m", "data": {"train": "a.csv"}, "candidates": given}, overrides).candidates


def test_a_config_is_trained_as_it_is_and_takes_nothing_from_the_preset(study, tmp_path):
    config = LoraConfig(r=2, lora_dropout=0.1, task_type="CAUSAL_LM")
    own, preset = plan(study(candidates=[config, "lora"]), tmp_path).candidates
    assert (own.name, preset.name) == ("lora-2", "lora")
    assert make_config(own.training.method, "m") == config
    assert preset.training.method.options["target_modules"]


def configs():
    yield LoraConfig(
        target_modules=["v_proj", "q_proj"], rank_pattern={"q_proj": 2}, layer_replication=[[0, 1]]
    )
    yield LoraConfig(init_lora_weights="eva", eva_config=EvaConfig(rho=1.5))
    yield AdaLoraConfig(total_step=10, init_r=6)
    yield PromptTuningConfig(num_virtual_tokens=3, prompt_tuning_init="SAMPLE_VOCAB")
    for kind in PEFT_TYPE_TO_CONFIG_MAPPING.values():
        try:
            yield kind()
        except (ValueError, TypeError):  # It has a required option.
            continue


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_config_comes_back_the_same():
    for config in configs():
        (candidate,) = candidates([config])
        method = Method(peft_type=candidate.method.removeprefix("peft:").upper(), options=candidate.options)
        expected = dataclasses.asdict(config) | {"task_type": "CAUSAL_LM", "inference_mode": False}
        assert dataclasses.asdict(make_config(method, "m")) == expected


def test_a_config_may_have_a_name_settings_of_its_own_and_overrides():
    named = {"name": "wide", "method": LoraConfig(r=64), "train": {"lr": 0.01}}
    wide, narrow, ia3 = candidates(
        [named, {"narrow": LoraConfig(r=1)}, IA3Config()], "candidates.ia3.train.lr=1"
    )
    assert (wide.name, wide.method, wide.options["r"], wide.train) == ("wide", "peft:lora", 64, {"lr": 0.01})
    assert (narrow.name, narrow.options["r"], ia3.train) == ("narrow", 1, {"lr": 1})
    assert [each.name for each in candidates({"a": LoraConfig(), "b": IA3Config()})] == ["a", "b"]
    assert candidates(LoraConfig(target_modules=list("cab")))[0].options["target_modules"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (LoraConfig(task_type="SEQ_CLS"), "SEQ_CLS"),
        ({"method": LoraConfig(), "options": {"r": 1}}, "options"),
    ],
)
def test_a_config_that_would_not_be_trained_as_it_says_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        candidates([given])
