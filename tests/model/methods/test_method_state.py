import pytest
from backends.models import moved

from tuneoff.errors import TuneoffError
from tuneoff.model.methods.state import load_method_state, method_state

METHODS = [
    ("adalora", {}, "exp_avg_unc"),
    ("adalora", {}, "rankallocator"),
    ("adamss", {"r": 4, "num_subspaces": 2, "target_modules": ["q_proj"]}, "exp_avg_ipt_B"),
    ("lora", {"velora_config": {"num_groups": 2}}, "lora_velora_initialized"),
    ("lora", {"monteclora_config": {"num_samples": 2}}, "index"),
]


def rename(model, name):
    """As a later PEFT might, in the modules and in the objects that they hold."""
    for module in model.modules():
        for owner in (module, *vars(module).values()):
            if name in getattr(owner, "__dict__", ()):
                vars(owner)["renamed"] = vars(owner).pop(name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("method", "options", "name"), METHODS)
def test_an_attribute_that_peft_renamed_stops_saving_and_resuming(method, options, name):
    model = moved("llama", method, options).model
    state = method_state(model)
    assert any(name in key.split(".") for key in state)
    rename(model, name)
    with pytest.raises(TuneoffError, match=f"has no .*{name}"):
        method_state(model)
    with pytest.raises(TuneoffError, match=f"has no .*{name}"):
        load_method_state(model, state)


@pytest.mark.parametrize("method", ["lora", "prompt-tuning", "full"])
def test_most_methods_have_no_such_state(method):
    assert method_state(moved("llama", method).model) == {}
