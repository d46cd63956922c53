"""Products split by columns, against the model's own, on any x86 processor."""

import pytest
import torch
from backends import models
from backends.models import assert_same_step, examples, moved, output_alone, step_alone, step_by

from tuneoff.backends import GenerationRequest, column_parallel, x86
from tuneoff.backends.column_parallel import splittable_layers
from tuneoff.backends.onednn import prepackable_layers

# Qwen2's attention has biases, and GPT-2 stores its weights transposed.
architectures = pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])


@pytest.fixture(autouse=True)
def tiny_blocks_on_amd(monkeypatch):
    if not x86.linear_layers(moved("llama")):
        pytest.skip("needs an x86 processor")
    monkeypatch.setattr(x86, "amd_capability", lambda: "AVX2")
    monkeypatch.setattr(column_parallel, "_NARROWEST_BLOCK", 16)
    monkeypatch.setattr(column_parallel, "_WIDEST_BLOCK", 24)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


@pytest.fixture
def block_counts(monkeypatch):
    counts, bmm = [], torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda *operands: counts.append(len(operands[0])) or bmm(*operands))
    return counts


@pytest.mark.parametrize("method", ["lora", "ia3", "full"])
@architectures
def test_training_has_the_same_loss_and_gradients(architecture, method, block_counts):
    loaded, step = moved(architecture, method), examples(shared=5)
    path = models.chooser(loaded).for_loss(loaded).path
    assert path.split_columns
    block_counts.clear()
    assert_same_step(step_by(path, step), step_alone(loaded, step))
    assert bool(block_counts) == (method != "full")


@pytest.mark.parametrize("method", ["lora", "full"])
@architectures
def test_generation_has_the_same_outputs_with_a_copy_of_no_split_layer(architecture, method, block_counts):
    loaded = moved(architecture, method)
    asked = [GenerationRequest(prompt, 5) for prompt in models.nested()]
    path = models.choices(loaded)[1].path
    assert path.split_columns
    block_counts.clear()
    with torch.no_grad():
        found = dict(path.generate(asked, lambda _: False))
    assert found == {index: output_alone(loaded.model, request) for index, request in enumerate(asked)}
    assert max(block_counts) > 2
    assert not set(splittable_layers(loaded)) & set(prepackable_layers(loaded))
    assert not any("forward" in vars(module) for module in loaded.model.modules())


@pytest.mark.parametrize(("threads", "capability"), [(3, "AVX2"), (64, "AVX2"), (2, "AVX512"), (2, None)])
def test_nothing_is_split_unevenly_among_the_threads_or_on_other_processors(monkeypatch, threads, capability):
    loaded = moved("llama")
    assert splittable_layers(loaded)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(x86, "amd_capability", lambda: capability)
    assert not splittable_layers(loaded)
