"""The start-up check passes what is right, catches what is wrong, and leaves no trace."""

import dataclasses
import re

import pytest
import torch
from backends import models
from backends.models import assert_same_step, choices, examples, step_alone, step_by, untrained
from peft.tuners import lora

from tuneoff.backends import GenerationRequest, attention, cache, choose, packing, rounding
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.errors import TuneoffError

import studies
import tiny

PACKABLE = sorted(tiny.ARCHITECTURES.keys() - {"bloom", "lfm2", "gpt_oss"})


def verdicts(loaded, **settings):
    return [choice.fallback or choice.name for choice in choices(loaded, **settings)]


@pytest.mark.parametrize("architecture", PACKABLE)
def test_common_architectures_take_the_fast_backend(architecture):
    assert verdicts(untrained(architecture)[0]) == ["fast", "fast"]


@pytest.mark.parametrize(
    ("architecture", "method", "reason"),
    [
        ("bloom", "lora", "its own attention code"),
        ("lfm2", "ia3", "conv layers"),
        ("gpt_oss", "full", "sinks"),
        ("llama", "prompt-tuning", "virtual tokens"),
        ("llama", "prefix-tuning", "virtual tokens"),
        ("llama", "p-tuning", "virtual tokens"),
    ],
)
def test_what_cannot_be_packed_falls_back_to_right_results_and_says_why(architecture, method, reason):
    loaded = models.moved(architecture, method)
    loss, generation = choices(loaded)
    for choice in (loss, generation):
        assert choice.name == "reference"
        assert reason in choice.fallback
    assert_same_step(step_by(loss.path, examples()), step_alone(loaded, examples()))
    asked = [GenerationRequest(prompt, 3) for prompt in models.sequences([4, 11])]
    expected = {index: models.output_alone(loaded.model, one) for index, one in enumerate(asked)}
    assert dict(generation.path.generate(asked, lambda _: False)) == expected


@pytest.mark.parametrize("micro_batch_tokens", [None, 1])
@pytest.mark.parametrize("architecture", ["bloom", "lfm2"])
def test_a_leak_is_measured_where_nothing_announces_it(monkeypatch, architecture, micro_batch_tokens):
    monkeypatch.setattr(choose, "why_not_packed", lambda _: None)
    found = choices(untrained(architecture, "full")[0], micro_batch_tokens=micro_batch_tokens)
    assert [choice.name for choice in found] == ["reference", "reference"]


def test_an_adapter_that_starts_at_zero_cannot_hide_that_it_mixes_examples():
    loaded, _ = untrained("llama", options={"target_modules": ["down_proj"]})
    for name, module in loaded.model.named_modules():
        if name.endswith("lora_A.default"):
            module.register_forward_hook(lambda _, __, output: output.cumsum(dim=1))
    loss, generation = verdicts(loaded)
    assert "differ" in loss
    assert "logits differ" in generation


def test_a_wrong_gradient_is_caught_where_the_loss_is_right(monkeypatch):
    attend = attention.Layer.attend
    monkeypatch.setattr(
        attention.Layer, "attend", lambda self, query, key, *rest: attend(self, query, key.detach(), *rest)
    )
    loss, generation = verdicts(untrained("llama")[0])
    assert "gradients of" in loss
    assert generation == "fast"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_in_16_bits_a_fault_of_a_few_percent_is_caught(monkeypatch, dtype):
    loaded, _ = untrained(tiny.model(initializer_range=0.05).to(getattr(torch, dtype)), amp=dtype)
    assert verdicts(loaded) == ["fast", "fast"]
    attend = attention.Layer.attend
    monkeypatch.setattr(attention.Layer, "attend", lambda *given: 1.15 * attend(*given))
    for verdict in verdicts(loaded):
        assert float(re.search(r"differ by ([\d.]+)%", verdict)[1]) < 15


@pytest.mark.parametrize("direction", [1, -1])
def test_in_16_bits_a_leak_smaller_than_the_rounding_is_caught(direction):
    loaded, _ = untrained(models.lively_model().bfloat16(), amp="bfloat16")

    def mix(_, __, output):
        across_the_row = output.roll(3 * direction, dims=1) if output.shape[1] > 30 else output
        return output + 0.003 * (across_the_row - output)

    loaded.layers[0].mlp.register_forward_hook(mix)
    assert all("with its neighbours" in verdict for verdict in verdicts(loaded))


def test_a_model_that_amplifies_rounding_keeps_the_fast_backend_and_still_shows_a_leak(monkeypatch):
    """As in Pythia, attention scores have a large part in common, which leaves few bits for the rest."""
    bare = models.lively_model("gpt2")
    with torch.no_grad():
        for block in bare.transformer.h:
            block.attn.c_attn.bias[64:128] = 3e4
    loaded, _ = untrained(bare, "ia3")
    assert verdicts(loaded) == ["fast", "fast"]
    with monkeypatch.context() as fixed:
        fixed.setattr(rounding.Expected, "noise", [5e-4] * 3)
        assert "differ" in verdicts(loaded)[0]
    monkeypatch.setattr(packing._Block, "mask", lambda *_: None)
    assert all("differ" in verdict for verdict in verdicts(loaded))


@pytest.mark.parametrize("train", [{"activation_checkpointing": True}, {}], ids=str)
def test_the_check_holds_less_than_a_step_though_one_probe_outruns_a_long_window(train):
    bare = models.lively_model("mistral", sliding_window=300, num_hidden_layers=8)
    loaded, _ = untrained(bare, **train)
    checking = models.peak_bytes(lambda: models.chooser(loaded, longest=400).for_loss(loaded))
    loaded.model.train()
    assert checking < models.peak_bytes(lambda: step_by(PackedLoss(loaded, 768), examples([400, 360])))


def test_a_fault_in_reusing_a_slot_costs_only_generation_its_fast_backend(monkeypatch):
    monkeypatch.setattr(cache.Cache, "copy", lambda *_: None)
    loss, generation = verdicts(untrained("llama")[0])
    assert loss == "fast"
    assert "logits differ" in generation


@pytest.mark.parametrize(("longest", "path"), [(25, "fast"), (100, "reference")])
def test_an_ignored_sliding_window_is_caught_if_the_data_outruns_it(monkeypatch, longest, path):
    mask = attention.Layer.mask
    monkeypatch.setattr(
        attention.Layer, "mask", lambda self, *at: mask(dataclasses.replace(self, window=None), *at)
    )
    loaded, _ = untrained(models.lively_model("mistral", sliding_window=30))
    assert [choice.name for choice in choices(loaded, longest=longest)] == [path, path]


def test_a_merge_that_changes_the_outputs_is_left_out(monkeypatch):
    monkeypatch.setattr(lora.Linear, "get_delta_weight", lambda self, _: torch.zeros_like(self.weight))
    _, generation = choices(untrained("llama")[0])
    assert (generation.name, generation.path.merge) == ("fast", False)


def test_the_check_ignores_dropout_and_leaves_no_trace():
    loaded, _ = untrained("gpt2", options={"lora_dropout": 0.5, "fan_in_fan_out": True})
    loaded.model.train()
    before, random_state = models.snapshot(loaded.model), torch.get_rng_state()
    assert verdicts(loaded) == ["fast", "fast"]
    models.assert_unchanged(loaded.model, before)
    assert all(module.training for module in loaded.model.modules())
    assert models.take_gradients(loaded) == {}
    assert torch.equal(torch.get_rng_state(), random_state)


def test_running_out_of_memory_is_not_taken_for_a_mismatch(monkeypatch):
    monkeypatch.setattr(attention.Layer, "attend", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="allocate"):
        choices(untrained("llama")[0])


def test_asking_for_the_reference_is_no_fallback():
    assert verdicts(untrained("llama")[0], backend="reference") == ["reference", "reference"]


def test_only_greedy_decoding_is_fast():
    loaded, _ = untrained("llama")
    assert verdicts(loaded, options={"do_sample": False, "num_beams": 1}) == ["fast", "fast"]
    assert "more than greedy" in verdicts(loaded, options={"do_sample": True})[1]


def test_insisting_on_the_fast_backend_fails_with_the_reason_and_advice():
    with pytest.raises(TuneoffError, match=r"own attention code.*backend: auto"):
        choices(untrained("bloom")[0], "fast")


def test_a_run_on_bloom_stores_why_it_fell_back(tmp_path, colours):
    settings = studies.study(tiny.save(tmp_path / "bloom", "bloom"), colours, train={"lr": 0.01})
    _, result = studies.run_here(settings, tmp_path / "out")
    assert (result.status, result.backend.train, result.backend.generate) == ("done", *["reference"] * 2)
    assert "BloomForCausalLM" in result.fallbacks["train"]


def test_a_whole_run_ends_alike_on_both_paths(study, tmp_path):
    train = {"steps": 6, "lr": 0.1, "optimizer": "SGD"}
    runs = [studies.run_here(study(backend=name, train=train), tmp_path) for name in ("fast", "reference")]
    (fast, fast_result), (reference, reference_result) = runs
    assert (fast_result.backend.train, reference_result.backend.train) == ("fast", "reference")
    torch.testing.assert_close(studies.saved_weights(fast), studies.saved_weights(reference))
    assert fast.read_predictions() == reference.read_predictions()
    assert fast_result.tokens.computed < fast_result.tokens.real < reference_result.tokens.computed
