"""Whole runs in 16 bits, in mixed precision and compiled, against the same run in float32."""

from functools import partial

import pytest
import torch

from tuneoff.model import PRESETS

import studies


@pytest.fixture(scope="module")
def run(llama, colours, tmp_path_factory):
    out, done = tmp_path_factory.mktemp("runs"), {}

    def run(method="lora", model=None, **train):
        train = {"steps": 6, "lr": 0.003} | train
        settings = studies.study(llama, colours, candidates=[method], model=model or {}, train=train)
        if (key := repr(settings)) not in done:
            done[key] = studies.run_here(settings, out)
        folder, result = done[key]
        assert (result.status, result.fallbacks) == ("done", {}), result.cause
        return result.validation_loss, studies.saved_weights(folder)

    return run


def types(weights):
    return {str(weight.dtype).removeprefix("torch.") for weight in weights.values()}


@pytest.mark.parametrize(
    ("method", "model", "amp", "saved"),
    [
        ("lora", {"dtype": "bfloat16"}, False, "float32"),
        ("lora", {"dtype": "float16"}, False, "float32"),
        ("lora", {"dtype": "bfloat16", "adapter_dtype": "base"}, False, "bfloat16"),
        ("lora", {"dtype": "float16", "adapter_dtype": "base"}, False, "float16"),
        ("lora", {"dtype": "bfloat16"}, "auto", "float32"),
        ("lora", {"dtype": "int4", "compute_dtype": "float16"}, "auto", "float32"),
        ("lora", {}, "bfloat16", "float32"),
        ("lora", {}, "float16", "float32"),
        ("delora", {"dtype": "float16"}, "auto", "float32"),
        ("full", {}, "bfloat16", "float32"),
        ("full", {"dtype": "bfloat16"}, False, "bfloat16"),
    ],
)
def test_a_coarser_type_learns_about_what_float32_does(run, method, model, amp, saved):
    (loss, weights), (exact, _), (untrained, _) = run(method, model, amp=amp), run(method), run(lr=1e-12)
    assert types(weights) == {saved}
    assert 0 < abs(loss - exact) < 0.15 * (untrained - exact)


def test_a_step_that_overflows_at_the_loss_scale_is_taken_again_and_not_skipped(run, monkeypatch):
    train = {"optimizer": "SGD", "lr": 0.1, "steps": 3, "warmup": 0}
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=2.0**24))
    (_, weights), (_, exact) = run(amp="float16", **train), run(**train)
    for name, weight in exact.items():
        assert (weights[name] - weight).norm() < 0.01 * weight.norm(), name


SAVED_NORM = {"method": "lora", "options": {"modules_to_save": ["norm"]}}
EVEN_LORA_PLUS = {"optimizer": "lora+", "optimizer_options": {"loraplus_lr_ratio": 1}}


@pytest.mark.parametrize(("dtype", "lr"), [("bfloat16", 1e-3), ("float16", 1e-4)])
@pytest.mark.parametrize(
    ("method", "train"), [("ln-tuning", {}), (SAVED_NORM, {}), (SAVED_NORM, EVEN_LORA_PLUS)], ids=str
)
def test_updates_too_small_for_the_models_own_weights_add_up(run, method, train, dtype, lr):
    """Norms start at 1, where a step of this size is less than half the way to the next 16-bit number."""

    def norms(**model):
        _, weights = run(method, model, steps=20, lr=lr, schedule="constant", **train)
        return torch.cat([weight for name, weight in weights.items() if "norm" in name]).double()

    exact = norms()
    tolerance = (exact - 1).abs().mean() / 3
    assert (norms(dtype=dtype) - exact).abs().mean() < tolerance
    assert (norms(dtype=dtype, adapter_dtype="base") - exact).abs().mean() > tolerance


@pytest.mark.filterwarnings("ignore")
@pytest.mark.full
@pytest.mark.parametrize("method", ["lora", "full"])
def test_compiling_changes_neither_the_weights_nor_their_names(run, method):
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    train = {"optimizer": "SGD", "lr": 0.1}
    torch.testing.assert_close(run(method, compile=True, **train)[1], run(method, **train)[1])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "amp"),
    [
        ({"dtype": "bfloat16"}, "auto"),
        ({"dtype": "float16"}, "auto"),
        ({"dtype": "bfloat16", "adapter_dtype": "base"}, False),
        ({"dtype": "float16"}, False),
        ({}, "float16"),
    ],
)
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"qlora", "trainable-tokens"}))
def test_every_preset_runs_in_16_bits(study, tmp_path, method, model, amp):
    settings = study(candidates=[method], model=model, train={"lr": PRESETS[method].lr, "amp": amp})
    _, result = studies.run_here(settings, tmp_path)
    assert result.status == "done", result.cause
    assert not any("differ" in reason for reason in result.fallbacks.values()), result.fallbacks
