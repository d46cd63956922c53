from contextlib import nullcontext

import pytest
import torch
from backends import models

from tuneoff.backends import GenerationRequest
from tuneoff.errors import InputError
from tuneoff.model import PRESETS
from tuneoff.model.loading import load_model
from tuneoff.model.quantization import preload_bitsandbytes
from tuneoff.spec import ModelSettings
from tuneoff.telemetry import read_log

import studies
import tiny

preload_bitsandbytes()
pytest.importorskip("bitsandbytes")
pytestmark = pytest.mark.filterwarnings("ignore:MatMul8bitLt")


def quantized(folder, dtype="int4", **more):
    settings = ModelSettings(name=str(folder), dtype=dtype, compute_dtype="float32", **more)
    return load_model(settings, torch.device("cpu"))


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_quantized_weights_train_validate_and_train_again(study, tmp_path, dtype):
    def trained(eval_every):
        train = {"steps": 8, "lr": 0.01, "eval_every": eval_every, "validate_by": "metric"}
        folder, result = studies.run_here(
            study(model={"dtype": dtype}, train=train), tmp_path / str(eval_every)
        )
        assert result.status == "done", result.cause
        return folder, result

    (interrupted, result), (straight, _) = trained(4), trained(8)
    losses = [
        row["validation_loss"] for row in read_log(interrupted.metrics).events if "validation_loss" in row
    ]
    assert len(losses) == 2
    assert losses[1] < losses[0]
    torch.testing.assert_close(*map(studies.saved_weights, (interrupted, straight)), rtol=0, atol=0)
    bare = sum(weight.numel() for weight in tiny.model().parameters())
    assert result.total_parameters - result.trainable_parameters == bare
    assert (result.backend.train, result.backend.generate) == ("fast", "fast"), result.fallbacks


@pytest.mark.parametrize(("given", "expected"), [({}, "nf4"), ({"quant_type": "fp4"}, "fp4")])
def test_int4_is_nf4_unless_fp4_is_named(llama, given, expected):
    weight = quantized(llama, **given).model.layers[0].mlp.up_proj.weight
    assert (weight.dtype, weight.quant_state.quant_type) == (torch.uint8, expected)


def test_a_qlora_run_records_its_code_book(study, tmp_path):
    settings = study(candidates=["qlora"], train={"lr": 0.01})
    model = studies.prepared_run(settings, tmp_path).read_spec().source.model
    assert (model.dtype, model.quant_type) == ("int4", "nf4")


def test_on_int4_the_fast_backend_keeps_gradients_and_outputs_and_merges_nothing(llama):
    loaded, step = models.moved(quantized(llama)), models.examples(shared=4)
    loss, generation = models.choices(loaded, "fast")
    models.assert_same_step(models.step_by(loss.path, step), models.step_alone(loaded, step))
    assert not generation.path.merge


@pytest.mark.parametrize("method", ["pissa", "loha"])
def test_a_method_that_cannot_adapt_int4_weights_says_so_before_training(llama, method):
    with pytest.raises(InputError, match="dtype: auto"):
        models.untrained(quantized(llama), method)


def assert_starts_as_the_bare_model_and_learns(folder, dtype, method):
    step = models.examples()
    loaded, optimizer = models.untrained(quantized(folder, dtype), method, lr=PRESETS[method].lr)
    loss, generation = models.choices(loaded)
    before = loss.path.losses(step)
    if not loaded.quirks.virtual_tokens:
        bare = quantized(folder, dtype)
        expected = torch.stack([models.loss_alone(bare, example) for example in step])
        torch.testing.assert_close(before, expected, rtol=2e-3, atol=0)
    loaded.model.train()
    for _ in range(10):
        loss.path.backward(step, lambda loss: loss)
        optimizer.step()
        optimizer.zero_grad()
    loaded.model.eval()
    assert loss.path.losses(step).sum() < before.sum()
    with torch.no_grad():
        assert dict(generation.path.generate([GenerationRequest(step[0].ids, 2)], lambda _: False))[0]


def test_dora_can_read_int8_weights_again_and_again(llama):
    assert_starts_as_the_bare_model_and_learns(llama, "int8", "dora")


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"full", "qlora", "trainable-tokens"}))
def test_every_preset_learns_on_quantized_weights_or_says_that_it_cannot(llama, method, dtype):
    refused = method == "pissa" or (dtype == "int4" and method in ("loha", "lokr"))
    with pytest.raises(InputError, match="dtype: auto") if refused else nullcontext():
        assert_starts_as_the_bare_model_and_learns(llama, dtype, method)
