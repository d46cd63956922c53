"""Checkpoints whose weights are stored quantized."""

import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tuneoff import run_study
from tuneoff.errors import InputError
from tuneoff.exports import export
from tuneoff.model.loading import load_model
from tuneoff.spec import ModelSettings

import studies
import tiny

CPU = torch.device("cpu")
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def declare(folder, **quantization):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    return folder


def save_mxfp4(folder):
    """A gpt-oss whose experts are random 4-bit codes. Returns one weight's name and what it stands for."""
    weights = load_file(tiny.save(folder, "gpt_oss") / "model.safetensors")
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), dtype=torch.uint8)
        weights[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        weights[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 - 7, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors")
    declare(folder, quant_method="mxfp4")
    return name, FP4_VALUES[codes.long()].flatten(2).transpose(1, 2) * 2**-7


def save_fp8(folder, architecture="llama"):
    """The MLPs are in float8, with one scale for all blocks. Returns a weight as `save_mxfp4` does."""
    weights = load_file(tiny.save(folder, architecture) / "model.safetensors")
    for name in [name for name in weights if ".mlp." in name and "vis" not in name]:
        weights[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.full([size // 32 for size in weights[name].shape], 1 / 64)
    save_file(weights, folder / "model.safetensors")
    declare(folder, quant_method="fp8", activation_scheme="dynamic", weight_block_size=[32, 32])
    return name, weights[name].float() / 64


@pytest.fixture(scope="module")
def nf4(llama, tmp_path_factory):
    folder = shutil.copytree(llama, tmp_path_factory.mktemp("nf4") / "model")
    settings = ModelSettings(name=str(llama), dtype="int4", compute_dtype="float32")
    model = load_model(settings, CPU)
    model.save_pretrained(folder)
    # As on the Hub. The study's own type must win over it.
    stored = model.config.quantization_config.to_dict() | {"bnb_4bit_compute_dtype": "bfloat16"}
    return declare(folder, **stored)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("save", [save_mxfp4, save_fp8])
def test_formats_made_for_inference_load_as_the_plain_weights_that_they_stand_for(tmp_path, save, dtype):
    name, expected = save(tmp_path)
    model = load_model(ModelSettings(name=str(tmp_path), dtype=dtype), CPU)
    torch.testing.assert_close(model.get_parameter(name), expected.to(getattr(torch, dtype)), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["mistral3", "qwen3_5"])
def test_the_language_model_of_a_multimodal_checkpoint_is_dequantized_too(tmp_path, architecture):
    _, expected = save_fp8(tmp_path, architecture)
    model = load_model(ModelSettings(name=str(tmp_path), dtype="float32"), CPU)
    assert any(weight.equal(expected) for weight in model.parameters())


@pytest.mark.parametrize("method", ["lora", "full"])
def test_an_mxfp4_checkpoint_trains_and_its_cards_code_loads_plain_weights(
    tmp_path, colours, workers_here, monkeypatch, method
):
    save_mxfp4(tmp_path / "model")
    run_study(studies.study(tmp_path / "model", colours, candidates=[method]), tmp_path / "study", quiet=True)
    monkeypatch.chdir(export(tmp_path / "study", tmp_path / "out", candidate=method).path)
    code = re.search(r"```python\n(.*?)\n```", (tmp_path / "out/README.md").read_text("utf-8"), re.DOTALL)[1]
    # Where transformers finds no kernel it dequantizes unasked, so running the code would not show this.
    assert ("Mxfp4Config(dequantize=True)" in code) == (method == "lora")
    card = {}
    exec(code, card)
    assert {weight.dtype for weight in card["model"].parameters()} == {torch.float32}


def test_a_bitsandbytes_checkpoint_trains_as_the_plain_one_does_in_int4(nf4, llama, colours, tmp_path):
    int4 = {"dtype": "int4", "compute_dtype": "float32"}
    ours, _ = studies.run_here(studies.study(nf4, colours, model=int4), tmp_path / "stored")
    plain, _ = studies.run_here(studies.study(llama, colours, model=int4), tmp_path / "plain")
    assert studies.same_weights(ours, plain)


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ({"method": "lora", "model": {"dtype": "float32"}}, "holds int4 weights. Set model.dtype: int4"),
        ({"method": "lora", "model": {"quant_type": "fp4"}}, "Set model.quant_type: nf4"),
        ({"method": "full", "model": {"dtype": "auto"}}, "which full fine-tuning cannot train"),
    ],
)
def test_a_bitsandbytes_checkpoint_is_never_taken_for_another_type(
    nf4, colours, tmp_path, candidate, message
):
    settings = studies.study(nf4, colours, model={"dtype": "int4"}, candidates=[candidate])
    assert message in studies.refusal(settings, tmp_path)


def test_qlora_does_not_quantize_a_second_time(tmp_path, colours):
    save_fp8(tmp_path / "model")
    refusal = studies.refusal(
        studies.study(tmp_path / "model", colours, candidates=["qlora"]), tmp_path / "study"
    )
    assert "holds fp8 weights, which cannot be quantized again to int4" in refusal


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"quant_method": "fbgemm_fp8"}, "holds fbgemm_fp8 weights, which have no backward pass"),
        ({"quant_method": "gptq", "bits": 4}, "holds gptq weights, which do not load here: .*optimum"),
        ({"quant_method": "homemade"}, "holds homemade weights, which do not load here: Unknown"),
    ],
)
def test_other_formats_are_refused_before_any_weights_load(llama, colours, tmp_path, quantization, message):
    model = declare(shutil.copytree(llama, tmp_path / "model"), **quantization)
    with pytest.raises(InputError, match=message):
        studies.plan(studies.study(model, colours), tmp_path / "study")
