"""What is refused before any weights load."""

import pytest
import torch
from backends.models import spec_for, untrained

from tuneoff.errors import InputError
from tuneoff.model import load_skeleton, validate_generation, validate_method
from tuneoff.spec import GenerateSettings, ModelSettings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temprature": 2}, "Did you mean 'temperature'"),
        ({"max_new_tokens": 2}, "Set generate.max_new_tokens"),
        ({"num_return_sequences": 2}, "one output"),
        ({"early_stopping": "soon"}, "early_stopping"),
        ({"do_sample": True, "temperature": 0}, "temperature"),
        ({"num_beams": "two"}, "generate.options"),
    ],
)
def test_generation_options_that_would_fail_after_training_are_refused_before(options, message):
    with pytest.raises(InputError, match=message):
        validate_generation(GenerateSettings(options=options))


def test_usual_generation_options_pass_without_touching_the_random_state():
    state = torch.get_rng_state()
    sampling = {"do_sample": True, "temperature": 0.7, "top_k": 500, "top_p": 0.9, "min_new_tokens": 9}
    for options in (sampling, {"num_beams": 4, "length_penalty": 2.0}, {"bad_words_ids": [[100_000]]}):
        validate_generation(GenerateSettings(options=options))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture(scope="module")
def vet(llama):
    model = ModelSettings(name=str(llama))
    skeleton = load_skeleton(model)

    def vet(method, options=None, **train):
        spec = spec_for(skeleton, method, options, **train)
        return validate_method(spec.model_copy(update={"model": model}), skeleton)

    return vet


@pytest.mark.parametrize("method", ["lora", "lora-fa", "dora", "ia3", "prefix-tuning", "full"])
def test_parameters_are_counted_without_weights_as_a_real_model_has_them(vet, method):
    loaded, _ = untrained("llama", method)
    state = torch.get_rng_state()
    assert vet(method).trainable == sum(weight.numel() for weight in loaded.trainable.values())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("osf", {"effective_rank": 896}, "effective_rank freezes 896 directions"),
        ("osf", {"rank_pattern": {"k_proj": 32}}, "rank_pattern freezes 32 .*k_proj"),
        ("prefix-tuning", {"num_layers": 28}, "num_layers is 28, but this model has 2"),
        ("prompt-tuning", {"token_dim": 3072}, "token_dim is 3072, but this model has 64"),
        ("prompt-tuning", {"num_virtual_tokens": 1024}, "fills this model's 1024 positions"),
        ("adaption-prompt", {"adapter_layers": 28}, "Set it to 2 or less"),
        ("trainable-tokens", {"token_indices": [128000]}, "ids below 320"),
        ("c3a", {"block_size": 64}, "Set it to 32 or a divisor"),
        ("pissa", {"r": 48}, "Set it to 32 or less"),
    ],
)
def test_options_sized_for_another_model_are_named_with_a_value_that_fits(vet, method, options, message):
    with pytest.raises(InputError, match=message):
        vet(method, options)


def test_only_the_adapted_layers_limit_an_option(vet):
    assert vet("c3a", {"block_size": 64, "target_modules": ["q_proj"]}).trainable == 2 * 64


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("prefix-tuning", {"activation_checkpointing": True}, "cannot use activation checkpointing"),
        ("lora", {"prefix_text": "the sky"}, "is for prefix tuning"),
        ("prefix-tuning", {"prefix_text": "the sky"}, "too few to fill a prefix of 20"),
    ],
)
def test_settings_that_a_method_cannot_honour_are_refused(vet, method, settings, message):
    with pytest.raises(InputError, match=message):
        vet(method, **settings)
