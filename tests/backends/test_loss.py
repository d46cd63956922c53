"""Both paths against forward passes of one example at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import models
from backends.models import assert_same_step, examples, moved, step_alone, step_by
from transformers import AutoModelForCausalLM, Gemma3Config

from tuneoff.backends import fast_loss, onednn, x86
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.reference import PaddedLoss
from tuneoff.model import PRESETS
from tuneoff.model.examples import Tokens

import tiny

ARCHITECTURES = ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "gpt2", "mistral", "granite", "cohere"]
VIRTUAL = ["prompt-tuning", "prefix-tuning", "p-tuning", "cartridge"]
TESTED_APART = ["adalora", "qlora", "trainable-tokens"]
PACKABLE = sorted(PRESETS.keys() - {*VIRTUAL, *TESTED_APART})
both_paths = pytest.mark.parametrize("path", [PackedLoss, PaddedLoss])


@pytest.mark.parametrize("shared", [0, 8])
@pytest.mark.parametrize("method", ["lora", "ia3", "full"])
@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "qwen2_moe"])
def test_both_paths_give_the_plain_loss_and_every_gradient(architecture, method, shared):
    loaded, step = moved(architecture, method), examples(shared=shared)
    expected = step_alone(loaded, step)
    assert expected[1].keys() == loaded.trainable.keys()
    assert_same_step(step_by(PackedLoss(loaded, 1024), step), expected)
    assert_same_step(step_by(PaddedLoss(loaded, 1024), step), expected)


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2", "cohere"])
def test_onednn_gives_the_same_in_the_head_and_in_every_wide_layer(
    monkeypatch, architecture, method, everywhere
):
    monkeypatch.setattr(x86, "amd_capability", lambda: "AVX512" if everywhere else None)
    loaded, step = moved(architecture, method), examples()
    if not (layers := onednn.slow_layers(loaded)):
        pytest.skip("needs an x86 CPU")
    assert (len(layers) > 1) == everywhere
    path = models.chooser(loaded).for_loss(loaded).path
    assert path.onednn
    assert_same_step(step_by(path, step), step_alone(loaded, step))


@pytest.mark.parametrize("method", PACKABLE)
def test_every_preset_that_packs_keeps_its_gradients(method):
    loaded, step = moved("llama", method), examples(shared=5)
    expected = step_alone(loaded, step)
    assert_same_step(step_by(PackedLoss(loaded, 1024), step), expected)
    assert_same_step(step_by(PackedLoss(loaded, 4, recompute=True), step), expected)


@pytest.mark.parametrize("method", VIRTUAL)
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_padding_does_not_disturb_virtual_tokens(architecture, method):
    loaded, step = moved(architecture, method), examples()
    path = PaddedLoss(loaded, 1024)
    assert_same_step(step_by(path, step), step_alone(loaded, step))
    assert path.losses(step).tolist() == pytest.approx(losses_alone(loaded, step), rel=1e-5)


@torch.no_grad()
def losses_alone(loaded, step):
    return [float(models.loss_alone(loaded.model, example)) for example in step]


@both_paths
@pytest.mark.parametrize("micro_batch_tokens", [1, 1024])
def test_rows_with_one_and_nine_targets_weigh_by_token_however_they_are_batched(path, micro_batch_tokens):
    first, second = models.sequences([12, 12])
    loaded, step = moved("llama"), [Tokens(first, np.arange(12) >= 11), Tokens(second, np.arange(12) >= 3)]
    assert_same_step(step_by(path(loaded, micro_batch_tokens), step), step_alone(loaded, step))


@both_paths
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 46, 69])
def test_an_examples_loss_does_not_depend_on_the_batch_size(path, architecture, micro_batch_tokens):
    loaded, step = moved(architecture), examples(shared=4)
    found = path(loaded, micro_batch_tokens).losses(step).tolist()
    assert found == pytest.approx(losses_alone(loaded, step), rel=1e-5)


def all_trained(rows):
    return [Tokens.all_trained(row) for row in rows]


(ROW,) = models.sequences([30])
AWKWARD_STEPS = {
    "one example": all_trained([ROW]),
    "two tokens": all_trained([ROW[:2], ROW[5:7]]),
    "the same example twice": all_trained([ROW, ROW]),
    "one example starts another": all_trained([ROW[:10], ROW, ROW[:20]]),
    "targets inside the shared prefix": all_trained(models.sequences([14, 25, 19], shared=12)),
    "the same tokens with other targets": [Tokens(ROW, np.arange(30) >= start) for start in (4, 25)],
    "turns that are not trained": [Tokens(row, np.arange(len(row)) % 7 > 3) for row in (ROW, ROW[3:])],
    "several attention blocks": examples([150, 9, 40, 70, 30, 97]),
    "several blocks behind a prefix": examples([150, 29, 40, 70, 130], shared=20),
}


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("case", AWKWARD_STEPS)
def test_awkward_steps_pack_rightly(architecture, case):
    loaded, step = moved(architecture), AWKWARD_STEPS[case]
    path = PackedLoss(loaded, 300)
    assert_same_step(step_by(path, step), step_alone(loaded, step))
    assert path.losses(step).tolist() == pytest.approx(losses_alone(loaded, step), rel=1e-5)


@pytest.mark.parametrize("method", ["lora", "ia3", "full"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "mistral"])
def test_nested_prefixes_are_each_computed_once_for_the_same_losses_and_gradients(architecture, method):
    loaded, step = moved(architecture, method), all_trained(models.nested())
    expected, losses = step_alone(loaded, step), losses_alone(loaded, step)
    for path in (PackedLoss(loaded, 45), PackedLoss(loaded, 1024)):
        assert_same_step(step_by(path, step), expected)
        assert path.losses(step).tolist() == pytest.approx(losses, rel=1e-5)
    _, computed = path.backward(step, lambda loss: loss)
    assert computed == models.distinct_tokens([example.ids[:-1] for example in step])


def test_a_shared_prefix_goes_through_the_model_once_and_padding_never():
    loaded, step, seen = moved("llama"), examples([30, 40, 50], shared=20), []
    layer = loaded.causal_lm.model.layers[0].input_layernorm
    layer.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[:2].numel()))
    counts = [path(loaded, 1024).backward(step, lambda loss: loss)[1] for path in (PackedLoss, PaddedLoss)]
    # The last token of an example predicts nothing.
    assert counts == seen == [20 + 9 + 19 + 29, 3 * 50]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("lora", {"target_modules": ["lm_head", "q_proj"]}),
        ("lora", {"target_modules": ["lm_head"]}),
        ("lora", {"target_modules": ["embed_tokens"]}),
        ("lora", {"modules_to_save": ["lm_head"]}),
        ("lora", {"trainable_token_indices": [0, 3]}),
        ("trainable-tokens", {"token_indices": [0, 3]}),
        ("full", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(tie|tied)")
def test_adapters_on_the_head_and_embeddings_count_in_chunked_logits(monkeypatch, method, options, tied):
    monkeypatch.setattr(fast_loss, "_CHUNK_LOGITS_ON_CPU", 5 * tiny.VOCABULARY_SIZE)
    loaded, step = moved(models.lively_model(tie_word_embeddings=tied), method, options), examples()
    assert_same_step(step_by(PackedLoss(loaded, 1024), step), step_alone(loaded, step))


@both_paths
@pytest.mark.parametrize("method", ["lora", "full"])
def test_activation_checkpointing_runs_layers_again_for_the_same_gradients(path, method):
    loaded, step, calls = moved("mistral", method, activation_checkpointing=True), examples(shared=5), []
    loaded.model.train()
    loaded.causal_lm.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    assert_same_step(step_by(path(loaded, 1024), step), step_alone(moved("mistral", method), step))
    assert len(calls) == 2


@pytest.mark.parametrize(("budget", "passes"), [(22, [1, 1]), (11, [2, 1]), (5, [2, 2])])
@pytest.mark.parametrize(("architecture", "method"), [("mistral", "lora"), ("gpt2", "full")])
def test_a_long_example_recomputes_only_as_many_layers_as_the_budget_asks(
    architecture, method, budget, passes
):
    loaded, step, calls = moved(architecture, method), examples([23]), []
    loaded.model.train()  # GPT-2 has dropout, which the second pass must repeat.
    path = models.chooser(loaded, micro_batch_tokens=budget).for_loss(loaded).path
    torch.manual_seed(0)
    expected = step_by(replace(path, recompute=False), step)
    for layer in loaded.layers:
        layer.mlp.register_forward_pre_hook(lambda module, _: calls.append(module))
    torch.manual_seed(0)
    assert_same_step(step_by(path, step), expected)
    assert [calls.count(layer.mlp) for layer in loaded.layers] == passes


def test_a_vision_tower_takes_no_share_of_the_layers_that_are_recomputed():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = Gemma3Config(
        text_config=tiny.model("gemma3_text").config.to_dict(),
        vision_config=sizes | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    loaded, calls = moved(AutoModelForCausalLM.from_config(config), "full"), []
    layers = loaded.causal_lm.get_decoder().layers
    for layer in layers:
        layer.mlp.register_forward_pre_hook(lambda module, _: calls.append(module))
    PackedLoss(loaded, 11, recompute=True).backward(examples([23]), lambda loss: loss)
    assert [calls.count(layer.mlp) for layer in layers] == [2, 1]


@both_paths
def test_scaling_multiplies_the_gradients_and_not_the_reported_loss(path):
    loaded, step = moved("llama"), examples()
    loss, _ = path(loaded, 30).backward(step, lambda loss: loss * 64)
    unscaled = {name: gradient / 64 for name, gradient in models.take_gradients(loaded).items()}
    assert_same_step((loss, unscaled), step_alone(loaded, step))


def test_the_fast_backend_leaves_padded_batches_working_even_after_it_raised():
    loaded, step = moved("llama"), examples()
    expected = losses_alone(loaded, step)
    with pytest.raises(IndexError):
        PackedLoss(loaded, 1024).losses([Tokens.all_trained([5, tiny.VOCABULARY_SIZE, 5])])
    assert PaddedLoss(loaded, 1024).losses(step).tolist() == pytest.approx(expected, rel=1e-5)
