import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from tuneoff.errors import InputError
from tuneoff.model.loading import load_model, load_skeleton, load_tokenizer
from tuneoff.model.locating import locate_model
from tuneoff.spec import ModelSettings

import tiny

CPU = torch.device("cpu")


def settings(folder, dtype="float32", **more):
    return ModelSettings(name=str(folder), dtype=dtype, **more)


@pytest.fixture
def copy(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "copy")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_named_type_wins_over_the_checkpoints_and_rotary_buffers_stay_float32(tmp_path, dtype):
    model = load_model(settings(tiny.save(tmp_path, dtype=torch.bfloat16), dtype), CPU)
    assert {weight.dtype for weight in model.parameters()} == {getattr(torch, dtype)}
    assert model.model.rotary_emb.inv_freq.dtype == torch.float32


def test_the_attention_implementation_is_the_one_named(llama):
    assert load_model(settings(llama, attention="eager"), CPU).config._attn_implementation == "eager"
    with pytest.raises(InputError, match="sdpaa"):
        load_skeleton(settings(llama, attention="sdpaa"))


def test_a_skeleton_needs_no_weights(copy):
    (copy / "model.safetensors").unlink()
    assert all(weight.is_meta for weight in load_skeleton(settings(copy)).parameters())
    with pytest.raises(InputError, match=r"does not hold a config\.json and weights"):
        locate_model(settings(copy))


@pytest.mark.parametrize("architecture", ["bert", "t5", "bart", "vit"])
def test_a_model_that_is_no_causal_decoder_is_refused(tmp_path, architecture):
    AutoConfig.for_model(architecture).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a causal language model"):
        load_skeleton(settings(tmp_path))


def test_a_models_own_code_does_not_run_unless_trusted(tmp_path):
    config = {"model_type": "homemade", "auto_map": {"AutoConfig": "homemade.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "homemade.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="trust_remote_code: true"):
        load_skeleton(settings(tmp_path))


def test_missing_weights_are_not_left_random(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 of its weights, such as model\.layers\.1\.mlp\.up_proj"):
        load_model(settings(copy), CPU)


def test_a_cut_off_file_is_bad_input(copy):
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot load the weights"):
        load_model(settings(copy), CPU)


def test_weights_of_other_shapes_than_the_configuration_says_are_bad_input(copy):
    tiny.model(intermediate_size=96).config.save_pretrained(copy)
    with pytest.raises(InputError, match=r"do not have the shapes.*config\.json"):
        load_model(settings(copy), CPU)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_folder_without_a_tokenizer_is_refused(tmp_path, architecture):
    tiny.model(architecture).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        load_tokenizer(settings(tmp_path))


def test_no_layer_is_swapped_for_a_kernel_from_the_hub(llama):
    assert not load_model(ModelSettings(name=str(llama), dtype="float32"), torch.device("cpu")).use_kernels
