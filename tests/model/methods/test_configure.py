"""From a name and options to a wrapped model, or to a message with the cure."""

import pytest
from backends.models import spec_for, untrained
from model.methods.reloading import assert_reloads_as_it_ran

from tuneoff.errors import InputError
from tuneoff.model import find_preset, resolve_method

import studies
import tiny

# Inputs plus outputs of the tiny Llama's q, k, v, o, gate, up and down, over its two layers.
WIDTHS = 2 * (128 + 96 + 96 + 128 + 192 + 192 + 192)


def trainable_count(loaded):
    return sum(weight.numel() for weight in loaded.trainable.values())


@pytest.mark.parametrize(
    ("name", "peft_type"),
    [("LoRA", "LORA"), ("LN_TUNING", "LN_TUNING"), ("boft", "BOFT"), ("peft:IA3", "IA3"), ("Full", None)],
)
def test_a_preset_or_type_is_found_in_any_spelling(name, peft_type):
    assert find_preset(name).peft_type == peft_type


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("lorra", {}, "Did you mean 'lora'"),
        ("xlora", {}, "cannot be trained from text alone"),
        ("cpt", {}, "cannot be trained from text alone"),
        ("lora", {"lora_alfa": 2}, "Did you mean 'lora_alpha'"),
        ("full", {"r": 2}, "takes no options"),
        ("lora", {"r": 0}, "positive integer"),
        ("lora", {"r": "big"}, "options"),
        ("lora", {"target_modules": ["query"]}, "some of: q_proj, k_proj"),
        ("lora", {"init_lora_weights": "eva"}, "calibration pass"),
        ("adalora", {"init_r": 4, "target_r": 4}, "nothing to prune"),
    ],
)
def test_a_method_that_cannot_work_is_refused_with_a_cure(method, options, message):
    with pytest.raises(InputError, match=message):
        untrained("llama", method, options)


@pytest.mark.parametrize(
    ("method", "options", "count"),
    [
        ("lora", {}, 16 * WIDTHS),
        ("lora", {"r": 2}, 2 * WIDTHS),
        ("lora", {"r": 2, "layers_to_transform": [1]}, WIDTHS),
        ("peft:lora", {}, 8 * 2 * (128 + 96)),
        ("ia3", {}, 2 * (64 + 32 + 32 + 64 + 128 + 128 + 128)),
        ("ia3", {"target_modules": ["k_proj", "down_proj"]}, 2 * (32 + 128)),
        ("ln-tuning", {}, 5 * 64),
        ("prompt-tuning", {}, 20 * 64),
        ("prefix-tuning", {}, 20 * 2 * 2 * 32),
    ],
)
def test_a_preset_trains_what_its_summary_says_and_options_win(method, options, count):
    assert trainable_count(untrained("llama", method, options)[0]) == count


def test_lora_keeps_its_scale_of_two_at_any_rank():
    loaded, _ = untrained("llama", options={"r": 5})
    assert loaded.causal_lm.model.layers[0].mlp.up_proj.scaling == {"default": 2}


def test_presets_shrink_to_a_narrow_model():
    narrow = tiny.model(hidden_size=24, intermediate_size=36)  # Its keys are 12 wide.
    assert spec_for(narrow, "pissa").method.options["r"] == 12
    assert spec_for(narrow, "oft").method.options["oft_block_size"] == 4


@pytest.mark.parametrize("method", ["lora", "dora", "oft"])
def test_on_a_mixture_of_experts_presets_adapt_the_same_layers_and_no_gate(method):
    loaded, _ = untrained("qwen2_moe", method)
    adapted = {name.split(".", 3)[3] for name in loaded.model.base_model.targeted_module_names}
    attention = {f"self_attn.{part}_proj" for part in "qkvo"}
    assert adapted == attention | {f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")}
    assert not loaded.model.base_model.targeted_parameter_names


def test_adaloras_schedule_is_stretched_over_the_run():
    written = {"total_step": 5000, "tinit": 200, "tfinal": 500, "deltaT": 1}
    options = resolve_method(find_preset("peft:adalora"), written, tiny.model(), 100).options
    assert options == {"total_step": 100, "tinit": 4, "tfinal": 10, "deltaT": 1}


@pytest.mark.parametrize("method", ["lora", "full"])
def test_frozen_layers_do_not_train(method):
    loaded, optimizer = untrained("llama", method, freeze=["model.layers.0"])
    assert {name.split("layers.")[1][0] for name in loaded.trainable if "layers." in name} == {"1"}
    assert len(optimizer.param_groups[0]["params"]) == len(loaded.trainable)


@pytest.mark.parametrize(
    ("method", "freeze", "message"),
    [
        ("lora", "model.layres.0", "train.freeze"),
        ("lora", "model.layers", "nothing is left to train"),
        ("adalora", "model.layers.0", "layers_to_transform"),
    ],
)
def test_freezing_that_cannot_work_is_refused(method, freeze, message):
    with pytest.raises(InputError, match=message):
        untrained("llama", method, freeze=freeze)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["pissa", "adalora", "prompt-tuning", "full"])
def test_saved_weights_reload_into_the_model_that_was_tested(study, tmp_path, method):
    assert_reloads_as_it_ran(*studies.run_here(study(candidates=[method], train={"lr": 0.02}), tmp_path))


def test_checkpoint_size_is_that_of_the_files_where_vera_keeps_its_frozen_matrices(study, tmp_path):
    folder, result = studies.run_here(study(candidates=["vera"], train={"lr": 0.01}), tmp_path)
    assert result.checkpoint_bytes == sum(path.stat().st_size for path in folder.weights.iterdir())
    assert result.checkpoint_bytes > 5 * 4 * result.trainable_parameters
