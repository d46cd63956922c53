"""The last layer's MLP at the places that predict, against the whole model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import models
from backends.models import assert_same_step, examples, moved, output_alone, step_alone, step_by

from tuneoff.backends import GenerationRequest
from tuneoff.model.examples import Tokens

architectures = pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "cohere"])


def rows_into_last_mlp(loaded):
    rows, first_part = [], next(loaded.layers[-1].mlp.children())
    first_part.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[1]))
    return rows


@pytest.mark.parametrize("method", ["lora", "ia3", "full"])
@architectures
def test_a_step_is_the_same_from_fewer_rows(architecture, method):
    loaded, step = moved(architecture, method), examples(shared=5)
    expected, path = step_alone(loaded, step), models.chooser(loaded).for_loss(loaded).path
    rows = rows_into_last_mlp(loaded)
    assert_same_step(step_by(path, step), expected)
    assert rows == [sum(example.trained_count for example in step)]


@pytest.mark.parametrize("settings", [{}, {"micro_batch_tokens": 5, "recompute": True}])
def test_one_place_may_predict_for_several_examples_even_in_a_recomputed_layer(settings):
    loaded = moved("llama")
    step = [Tokens(row, np.arange(len(row)) >= min(len(row) - 1, 11)) for row in models.nested()]
    path = replace(models.chooser(loaded).for_loss(loaded).path, **settings)
    assert path.short_last_layer
    assert_same_step(step_by(path, step), step_alone(loaded, step))


@architectures
def test_a_prompt_takes_only_its_last_token_through(architecture):
    loaded = moved(architecture, "full")
    asked = [GenerationRequest(prompt, 1) for prompt in models.nested()]
    expected = {index: output_alone(loaded.model, request) for index, request in enumerate(asked)}
    path, rows = models.choices(loaded)[1].path, rows_into_last_mlp(loaded)
    with torch.no_grad():
        assert dict(path.generate(asked, lambda _: False)) == expected
    assert rows[-1] == len(asked)


def test_experts_see_every_token_since_their_router_may_count_them():
    assert not any(choice.path.short_last_layer for choice in models.choices(moved("qwen2_moe")))
