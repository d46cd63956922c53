"""Several copies of the weights at once, against forward passes of one copy and one example at a time."""

import pytest
import torch
from backends import models
from backends.models import assert_same_step, moved, step_alone

from tuneoff.backends import x86
from tuneoff.backends.joint import JointLoss
from tuneoff.model.examples import Tokens
from tuneoff.model.masters import Copies

STEP = [*models.examples(shared=5), *map(Tokens.all_trained, models.nested())]


def joint_backend(loaded, **settings):
    chooser = models.chooser(loaded, **settings)
    return chooser.for_joint_loss(chooser.for_loss(loaded).path)


@torch.no_grad()
def scaled_copies(loaded, factors):
    every = [Copies(loaded.trainable.values(), in_float32=True) for _ in factors]
    for copies, factor in zip(every, factors, strict=True):
        for weight in loaded.trainable.values():
            copies.of(weight).mul_(factor)
    return every


def steps_together(backend, every):
    named = [
        {name: copies.of(weight) for name, weight in backend.loaded.trainable.items()} for copies in every
    ]
    losses, _ = backend.backward_each(named, STEP)
    gradients = [{name: weight.grad for name, weight in each.items()} for each in named]
    return list(zip(losses, gradients, strict=True))


def assert_as_alone(loaded, **settings):
    backend, every = joint_backend(loaded, **settings), scaled_copies(loaded, (1, 0.5, 1.3))
    assert isinstance(backend, JointLoss), backend
    before, together = models.snapshot(loaded.model), steps_together(backend, every)
    assert len({float(loss) for loss, _ in together}) == 3
    for copies, found in zip(every, together, strict=True):
        with copies.in_the_model():
            assert_same_step(found, step_alone(loaded, STEP))
    models.assert_unchanged(loaded.model, before)


@pytest.mark.parametrize("method", ["lora", "ia3", "ln-tuning"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "qwen2_moe"])
def test_each_copy_gets_the_loss_and_gradients_that_it_would_alone(architecture, method):
    assert_as_alone(moved(architecture, method))


@pytest.mark.parametrize("method", ["dora", "vera", "lokr", "miss"])
def test_other_methods_need_no_code_of_their_own(method):
    assert_as_alone(moved("llama", method))


@pytest.mark.filterwarnings("ignore:.*(tie|tied)")
@pytest.mark.parametrize(
    "options", [{"target_modules": ["lm_head", "q_proj"]}, {"modules_to_save": ["lm_head"]}]
)
def test_a_trained_head_counts_in_small_packs_and_chunks_and_through_onednn(monkeypatch, options):
    monkeypatch.setattr(x86, "amd_capability", lambda: "AVX512")
    assert_as_alone(moved("llama", options=options), micro_batch_tokens=150)


def test_a_copy_that_has_diverged_leaves_no_trace_in_the_others():
    loaded = moved("llama")
    backend = joint_backend(loaded)
    _, beside_a_sound_one = steps_together(backend, scaled_copies(loaded, (2, 1)))
    (loss, _), found = steps_together(backend, scaled_copies(loaded, (torch.nan, 1)))
    assert loss.isnan()
    torch.testing.assert_close(found, beside_a_sound_one, rtol=0, atol=0)


def test_dropout_drops_what_it_would_for_one_copy():
    loaded = moved("llama", options={"lora_dropout": 0.5})
    backend = joint_backend(loaded)
    loaded.model.train()
    torch.manual_seed(0)
    expected = models.step_by(models.choices(loaded)[0].path, STEP)
    torch.manual_seed(0)
    assert_same_step(steps_together(backend, scaled_copies(loaded, (2, 1)))[1], expected)


@pytest.mark.parametrize(
    ("architecture", "method", "train", "reason"),
    [
        ("llama", "full", {}, "share no weights"),
        ("llama", "adalora", {}, "of its own"),
        ("llama", "prompt-tuning", {}, "reference backend"),
        ("llama", "lora", {"activation_checkpointing": True}, "checkpointed"),
    ],
)
def test_what_cannot_train_together_says_why(architecture, method, train, reason):
    assert reason in joint_backend(moved(architecture, method, **train))


def test_a_layer_that_branches_on_its_values_cannot_train_together():
    loaded = moved("llama")
    loaded.layers[1].register_forward_pre_hook(lambda _, inputs: None if inputs[0].any() else inputs)
    assert "its check raised" in joint_backend(loaded)


def test_the_check_finds_a_weight_that_the_copies_do_not_replace():
    loaded = moved("llama")
    layer = loaded.causal_lm.model.layers[0].mlp.up_proj.lora_B.default
    layer.forward = lambda inputs, weight=layer.weight: inputs @ weight.T
    assert "gradients" in joint_backend(loaded)
