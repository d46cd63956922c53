"""Decoding in fixed shapes: through real CUDA graphs where there is a GPU, and elsewhere by plain calls."""

import pytest
import torch
from backends import models
from backends.models import output_alone

from tuneoff.backends import GenerationRequest, graphs
from tuneoff.backends.drafts import Drafter
from tuneoff.backends.fast_generation import PackedGeneration

CUDA = torch.cuda.is_available()
needs_cuda = pytest.mark.skipif(not CUDA, reason="needs a CUDA GPU")


@pytest.fixture
def shapes(monkeypatch):
    """The shape of the inputs in each pass that went through a graph."""
    seen, graphed = [], graphs.CudaGraph if CUDA else lambda function: function

    def watched(function):
        graph = graphed(function)
        return lambda inputs: seen.append(tuple(inputs.shape[1:])) or graph(inputs)

    monkeypatch.setattr(graphs, "CudaGraph", watched)
    return seen


def finished(new):
    return new[-1] % 13 == 0


@torch.no_grad()
def assert_decodes_as_alone(loaded, asked, batch_size, finished=finished, drafter=None):
    expected = [output_alone(loaded.model, request, finished) for request in asked]
    loaded.model.to("cuda" if CUDA else "cpu")
    drafter = drafter(asked, expected) if drafter else Drafter
    path = PackedGeneration(loaded, batch_size, 1024, cuda_graphs=True, drafter=drafter)
    assert dict(path.generate(asked, finished)) == dict(enumerate(expected))


@pytest.mark.parametrize("shared", [0, 9])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "mistral", "gpt2"])
def test_rows_that_come_and_go_decode_as_each_would_alone(shapes, architecture, shared):
    prompts = models.sequences([shared + length for length in (3, 14, 1, 9, 9, 5, 2)], shared)
    asked = [
        GenerationRequest(prompt, limit) for prompt, limit in zip(prompts, (8, 5, 8, 1, 8, 5, 9), strict=True)
    ]
    assert_decodes_as_alone(models.moved(architecture), asked, batch_size=3)
    assert len(shapes) > 3


def test_right_and_wrong_guesses_change_no_output_and_right_ones_save_passes(shapes):
    def half_right(asked, expected):
        texts = [[*request.prompt, *new] for request, new in zip(asked, expected, strict=True)]

        class HalfRight(Drafter):
            def draft(self):
                known = len(self._tokens)
                text = next(text for text in texts if text[:known] == self._tokens)
                return [*text[known : known + known % 4], 7, 7]

        return HalfRight

    asked = [GenerationRequest(prompt, 20) for prompt in models.sequences([5, 6, 7])]
    assert_decodes_as_alone(models.moved("llama"), asked, 3, lambda _: False, half_right)
    assert 2 < len(shapes) < 10


def test_few_graphs_serve_a_batch_that_thins_out_and_grows_long(shapes, monkeypatch):
    monkeypatch.setattr(graphs, "_SHORTEST_LENGTH", 8)
    prompts = models.sequences([2 + index % 5 for index in range(30)])
    asked = [
        GenerationRequest(prompt, 3 + index % 3 + 20 * (index == 4)) for index, prompt in enumerate(prompts)
    ]
    assert_decodes_as_alone(models.moved("llama"), asked, 20, lambda _: False)
    assert set(shapes) == {(20, 6), (16, 8)}


@needs_cuda
def test_a_layer_that_waits_for_the_gpu_costs_only_the_graphs_and_that_is_said():
    loaded, _ = models.untrained(models.lively_model().to("cuda", torch.bfloat16))
    generation = models.choices(loaded)[1]
    assert (generation.path.cuda_graphs, generation.path.merge, generation.forgone) == (True, True, {})

    loaded.layers[0].mlp.register_forward_hook(lambda _, __, output: output * bool(output.isfinite().all()))
    generation = models.choices(loaded)[1]
    assert (generation.name, generation.path.cuda_graphs, generation.path.varlen) == ("fast", False, True)
    assert "synchronizing" in generation.forgone["cuda_graphs"]
