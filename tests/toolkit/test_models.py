import sys

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM

from tuneoff import toolkit
from tuneoff.errors import InputError

import tiny


def lora(model, targets="all-linear", **options):
    return get_peft_model(model, LoraConfig(r=4, target_modules=targets, task_type="CAUSAL_LM", **options))


def trainable(model):
    return {name for name, parameter in model.named_parameters() if parameter.requires_grad}


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
def test_a_4_bit_layer_counts_all_its_weights_and_is_not_cast(monkeypatch, storage):
    # On some CPUs the import would otherwise fetch a kernel from the Hub.
    monkeypatch.setitem(sys.modules, "kernels", None)
    from bitsandbytes.nn import Linear4bit

    layer = Linear4bit(64, 64, bias=False, quant_type="nf4", quant_storage=storage).to("cpu")
    assert layer.weight.nbytes == 2048
    assert toolkit.count_parameters(layer) == toolkit.ParameterCount(total=4096, trainable=0, embedding=0)
    assert toolkit.flops_per_token(layer) == 4 * 4096
    assert "nf4    cpu     4,096  2.0 KiB" in toolkit.model_summary(layer)
    assert toolkit.cast_model(layer, "fp16").weight.dtype == storage


def test_tied_embeddings_count_once():
    tied, untied = (toolkit.count_parameters(tiny.model(tie_word_embeddings=tie)) for tie in (True, False))
    assert untied.total - tied.total == tied.embedding == untied.embedding == tiny.VOCABULARY_SIZE * 64


def test_a_bare_embedding_and_an_empty_module_are_counted():
    assert toolkit.count_parameters(nn.Embedding(10, 4)) == toolkit.ParameterCount(40, 40, 40)
    assert toolkit.count_parameters(nn.ReLU()).trainable_share == 0
    assert "0%" in toolkit.parameter_report(nn.ReLU())


def test_counts_agree_with_peft():
    model = lora(tiny.model())
    count, (trained, total) = toolkit.count_parameters(model), model.get_nb_trainable_parameters()
    assert (count.trainable, count.total, count.trainable_share) == (trained, total, trained / total)


def test_reports_are_aligned_and_go_to_a_file(tmp_path):
    model = nn.Sequential(nn.Embedding(100, 10).requires_grad_(False), nn.Linear(10, 200))
    assert toolkit.parameter_report(model, tmp_path / "a.txt").splitlines() == [
        "parameters  3,200",
        "trainable   2,200  68.75%",
        "embedding   1,000",
        "",
        "trainable tensor  shape      count",
        "1.weight          [200, 10]  2,000",
        "1.bias            [200]        200",
    ]
    summary = toolkit.model_summary(model, tmp_path / "b.txt")
    assert "float32  cpu     3,200  12.5 KiB" in summary
    assert "Embedding(100, 10)" in summary
    assert (tmp_path / "a.txt").read_text() == toolkit.parameter_report(model) + "\n"
    assert (tmp_path / "b.txt").read_text() == summary + "\n"


def test_a_layer_of_a_peft_model_is_frozen_by_its_bare_path():
    model = lora(tiny.model(num_hidden_layers=11), ["q_proj"])
    before = trainable(model)
    assert toolkit.freeze_layers(model, ["model.layers.1"]) == 2
    assert before - trainable(model) == {name for name in before if ".layers.1." in name}
    assert toolkit.freeze_layers(model, ["model.layers.0", "base_model.model.model.layers.0.self_attn"]) == 2
    assert toolkit.freeze_layers(model, "model.layers.0") == 0


@pytest.mark.parametrize("tied", [False, True])
def test_one_parameter_is_frozen_by_a_bare_string(tied):
    model = tiny.model(tie_word_embeddings=tied)
    assert toolkit.freeze_layers(model, "lm_head.weight") == 1
    assert not model.lm_head.weight.requires_grad


def test_the_trained_copy_of_a_saved_module_is_frozen_by_its_bare_path():
    model = lora(tiny.model(), ["q_proj"], modules_to_save=["lm_head"])
    assert toolkit.freeze_layers(model, "lm_head.weight") == 1
    assert not any("lm_head" in name for name in trainable(model))


def test_a_typo_freezes_nothing_and_gets_a_suggestion():
    model = tiny.model()
    with pytest.raises(InputError, match=r"Did you mean 'model\.layers\.0'"):
        toolkit.freeze_layers(model, ["lm_head", "model.layer.0"])
    assert toolkit.count_parameters(model).trainable_share == 1


def test_casting_a_llama_keeps_rotary_buffers_exact_and_weights_tied():
    model = tiny.model(tie_word_embeddings=True)
    frequencies = model.model.rotary_emb.inv_freq.clone()
    assert toolkit.cast_model(model, "bf16") is model
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16} == {model.config.dtype}
    torch.testing.assert_close(model.model.rotary_emb.inv_freq, frequencies, rtol=0, atol=0)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model(torch.tensor([[1, 2]])).logits.dtype == torch.bfloat16


def test_casting_takes_running_statistics_along_and_refuses_integers():
    norm = toolkit.cast_model(nn.BatchNorm1d(2), torch.float64)
    assert (norm.running_mean.dtype, norm.num_batches_tracked.dtype) == (torch.float64, torch.int64)
    with pytest.raises(InputError, match="quantize"):
        toolkit.cast_model(norm, "int8")


def eager(architecture="llama", **overrides):
    """torch's counter does not see inside the fused attention of a CPU."""
    model = tiny.model(architecture, **overrides)
    model.set_attn_implementation("eager")
    return model


def top_half_only():
    model = eager(num_hidden_layers=4)
    toolkit.freeze_layers(model, ["model.embed_tokens", "model.layers.0", "model.layers.1"])
    return model


def mixture_of_experts():
    sizes = tiny.ARCHITECTURES["llama"] | {
        "vocab_size": 320,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    }
    config = AutoConfig.for_model("mixtral", **sizes)
    return AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )


@pytest.mark.parametrize(
    ("build", "tolerance"),
    [
        pytest.param(eager, 0.001, id="full"),
        pytest.param(lambda: eager(tie_word_embeddings=True), 0.001, id="tied"),
        pytest.param(lambda: eager("gpt2"), 0.001, id="gpt2"),
        pytest.param(lambda: eager("qwen3", head_dim=32), 0.001, id="wide heads"),
        pytest.param(mixture_of_experts, 0.001, id="experts"),
        pytest.param(lambda: eager("gemma4"), 0.001, id="towers, and heads that differ by layer"),
        pytest.param(lambda: eager("deepseek_v3", first_k_dense_replace=2), 0.001, id="latent attention"),
        # The inputs of the lowest trainable block need no gradient, which the estimate does not know.
        pytest.param(lambda: lora(eager(num_hidden_layers=4)), 0.03, id="lora"),
        pytest.param(top_half_only, 0.001, id="top half"),
    ],
)
def test_flops_agree_with_torchs_counter(build, tolerance):
    model, ids = build(), torch.arange(96).reshape(2, 48)
    with FlopCounterMode(display=False) as counter:
        model(input_ids=ids, labels=ids).loss.backward()
    counted = counter.get_total_flops() / ids.numel()
    assert toolkit.flops_per_token(model, sequence_length=48) == pytest.approx(counted, rel=tolerance)


@pytest.mark.parametrize("architecture", ["lfm2", "nemotron_h"])
def test_a_layer_that_does_not_attend_costs_the_same_at_any_length(architecture):
    model = tiny.model(architecture)
    one_layer = 12 * 64 * 100  # Two products of width 64 over 100 tokens, each of 2 operations in 3 passes.
    assert toolkit.flops_per_token(model, 100) - toolkit.flops_per_token(model) == one_layer


def test_frozen_weights_cost_four_operations_and_trained_ones_six():
    model = tiny.model()
    count = toolkit.count_parameters(model)
    weights = count.total - count.embedding
    assert toolkit.flops_per_token(model) == pytest.approx(6 * weights, rel=0.01)
    prompted = get_peft_model(model, PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"))
    assert toolkit.flops_per_token(prompted) == pytest.approx(4 * weights, rel=0.01)
