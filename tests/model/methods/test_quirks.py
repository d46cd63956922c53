"""Penalties, hooks and habits that single methods have."""

import pytest
import torch
from backends import models
from backends.models import assert_same_step, examples, moved, step_alone, step_by
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tuneoff import InputError
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.reference import PaddedLoss

import studies
import tiny


def run(study, out, method, options=None, **train):
    candidates = [{"method": method, "options": options or {}}]
    folder, result = studies.run_here(study(candidates=candidates, train={"lr": 0.01} | train), out)
    assert result.status == "done", result.cause
    return folder, result


def orthogonality_penalty(loaded):
    """AdaLoRA's, as its paper defines it, at PEFT's weight of 0.5."""
    factors = [w if "lora_A" in name else w.T for name, w in loaded.trainable.items() if "lora_E" not in name]
    return 0.5 * torch.stack([(w @ w.T - torch.eye(len(w))).norm() for w in factors]).mean()


@pytest.mark.parametrize("path", [PackedLoss, PaddedLoss])
@pytest.mark.parametrize("micro_batch_tokens", [1, 1024])
def test_adaloras_penalty_counts_once_a_step_and_never_in_validation(path, micro_batch_tokens):
    loaded, step = moved("llama", "adalora"), examples()
    penalty = orthogonality_penalty(loaded)
    penalty.backward()
    loss, gradients = step_alone(loaded, step)
    path = path(loaded, micro_batch_tokens)
    assert_same_step(step_by(path, step), (loss + penalty.detach(), gradients))
    torch.testing.assert_close(path.losses(step).sum() / sum(one.trained.sum() for one in step), loss)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("steps", [1, 2, 10])
def test_adalora_prunes_to_its_target_rank_in_a_run_of_any_length(study, tmp_path, steps):
    folder, _ = run(study, tmp_path, "adalora", {"init_r": 6, "target_r": 2}, steps=steps, warmup=0)
    ranks = [len(weight) for name, weight in studies.saved_weights(folder).items() if "lora_E" in name]
    assert sum(ranks) == 2 * 14


def differ(first, second):
    first, second = map(studies.saved_weights, (first[0], second[0]))
    return any(not torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("method", "without", "with_it"),
    [
        ("lora", {"kasa_config": {"beta": 0, "gamma": 0}}, {"kasa_config": {"beta": 1, "gamma": 1}}),
        ("lora", {"monteclora_config": {"kl_loss_weight": 0}}, {"monteclora_config": {"kl_loss_weight": 1}}),
        ("shadow", {"auxiliary_loss_weight": 0}, {"auxiliary_loss_weight": 1}),
        ("adamss", {"r": 8, "use_asa": False}, {"r": 8, "use_asa": True, "asa_target_subspaces": 2}),
    ],
)
def test_a_methods_own_loss_term_or_pruning_reaches_its_weights(study, tmp_path, method, without, with_it):
    assert differ(*(run(study, tmp_path, method, options, steps=4) for options in (without, with_it)))


@pytest.mark.parametrize(
    ("method", "options"),
    [("lora", {"monteclora_config": {"kl_loss_weight": 1}}), ("pvera", {"generator_seed": 0})],
)
def test_a_method_with_noise_of_its_own_never_runs_a_layer_twice(method, options):
    def step(**settings):
        loaded = moved("llama", method, options)
        loaded.model.train()
        return step_by(PackedLoss(loaded, **settings), examples([23]))

    assert_same_step(step(micro_batch_tokens=4, recompute=True), step(micro_batch_tokens=1024))
    with pytest.raises(InputError, match="other noise"):
        moved("llama", method, options, activation_checkpointing=True)


def test_lilys_rows_are_measured_one_at_a_time_since_they_would_mix():
    loaded, step = moved("llama", "lily"), examples()
    with torch.no_grad():
        expected = [float(models.loss_alone(loaded.model, one)) for one in step]
    choice, _ = models.choices(loaded)
    assert "mixes all tokens" in choice.fallback
    assert choice.path.losses(step).tolist() == pytest.approx(expected, rel=1e-6)


def test_a_prefix_starts_as_the_keys_and_values_of_its_text(study, llama, tmp_path):
    text = "the colour of the sky is blue"
    folder, _ = run(study, tmp_path, "prefix-tuning", {"num_virtual_tokens": 5}, prefix_text=text, lr=1e-12)
    bare, (start, rest) = AutoModelForCausalLM.from_pretrained(llama), _split(text, 5)
    with torch.no_grad():
        expected = bare(torch.cat([start, rest], dim=1)).logits[:, 5:]
        found = PeftModel.from_pretrained(bare, folder.weights)(input_ids=rest).logits
    torch.testing.assert_close(found, expected)


def _split(text, at):
    ids = torch.tensor([tiny.tokenizer()(text)["input_ids"]])
    return ids[:, :at], ids[:, at:]


def test_a_prompt_starts_as_the_embeddings_of_its_text(study, tmp_path):
    options = {"num_virtual_tokens": 3, "prompt_tuning_init_text": "the colour of the sky"}
    folder, _ = run(study, tmp_path, "prompt-tuning", options, lr=1e-12)
    expected = tiny.model().get_input_embeddings()(_split("the colour of the sky", 3)[0][0])
    torch.testing.assert_close(studies.saved_weights(folder)["prompt_embeddings"], expected)
