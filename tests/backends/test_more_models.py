"""Whichever path the start-up check chooses must be right: on rarer architectures, and on real weights."""

import pytest
import torch
from backends import models
from backends.models import assert_same_step, step_alone, step_by

from tuneoff.backends import GenerationRequest
from tuneoff.model.examples import Tokens
from tuneoff.model.loading import load_model, load_tokenizer
from tuneoff.spec import ModelSettings

pytestmark = pytest.mark.filterwarnings("ignore")

_EXPERTS = {"num_local_experts": 2, "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_UNGROUPED = {"num_key_value_heads": 4}
FAST = {
    "gemma": {"head_dim": 16},
    "gpt_bigcode": {},
    "gpt_neox": _UNGROUPED,
    "mixtral": _EXPERTS | {"sliding_window": 6},
    "olmo2": {},
    "opt": {"ffn_dim": 128, "word_embed_proj_dim": 32, "pad_token_id": 1},
    "phi": {},
    "phi3": {"sliding_window": 6},
    "qwen2": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "qwen3_moe": _EXPERTS,
    "smollm3": {"no_rope_layer_interval": 2},
    "starcoder2": {"sliding_window": 6},
}
OTHERS = {
    "falcon": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "gptj": {"rotary_dim": 8},
    "mamba": {"initializer_range": 0.05},
    "mpt": {},
    "stablelm": {},
}


def assert_right(loaded, step, prompts):
    loss, generation = models.choices(loaded)
    assert_same_step(step_by(loss.path, step), step_alone(loaded, step))
    asked = [GenerationRequest(prompt, 4) for prompt in prompts]
    expected = {index: models.output_alone(loaded.model, one) for index, one in enumerate(asked)}
    with torch.no_grad():
        assert dict(generation.path.generate(asked, lambda _: False)) == expected
    return [choice.fallback or choice.name for choice in (loss, generation)]


@pytest.mark.full
@pytest.mark.parametrize("method", ["ia3", "full"])
@pytest.mark.parametrize("architecture", FAST | OTHERS)
def test_the_chosen_path_is_right_on_rarer_architectures(architecture, method):
    loaded = models.moved(models.lively_model(architecture, **(FAST | OTHERS)[architecture]), method)
    paths = assert_right(loaded, models.examples(shared=4), models.sequences([6, 15, 9], shared=4))
    assert architecture in OTHERS or paths == ["fast", "fast"], paths


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_real_models_take_the_fast_backend_and_it_is_right(name):
    settings = ModelSettings(name=name, dtype="float32")
    texts = [
        f"Name the capital.\n{land}:" for land in ("France", "The Kingdom of the Netherlands, in Europe")
    ]
    step = [Tokens.all_trained(ids) for ids in load_tokenizer(settings)(texts)["input_ids"]]
    loaded = models.moved(load_model(settings, torch.device("cpu")), options={"r": 2})
    assert assert_right(loaded, step, [example.ids for example in step]) == ["fast", "fast"]
