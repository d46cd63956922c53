"""Every preset and every type that the installed PEFT has, from its name to reloaded weights."""

import pytest
from backends import models
from model.methods.reloading import assert_reloads_as_it_ran

from tuneoff.errors import InputError
from tuneoff.model import NEEDS_OTHER_INPUTS, PRESETS, peft_types

import studies

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

_TYPES = {name.lower().replace("_", "-") for name in peft_types() if name not in NEEDS_OTHER_INPUTS}
METHODS = sorted((_TYPES | PRESETS.keys()) - {"qlora"})
NOT_IN_PEFT = {
    "gpt2": ["c3a", "loha", "lokr", "miss", "oft", "road", "shira"],
    "gemma3_text": ["adaption-prompt"],
    "qwen2_moe": ["adaption-prompt"],
    "bloom": ["adaption-prompt"],
}


@pytest.mark.parametrize("method", METHODS)
def test_a_method_runs_by_name_and_its_weights_reload(study, tmp_path, method):
    options = {"token_indices": list(range(2, 100))} if method == "trainable-tokens" else {}
    settings = study(candidates=[{"method": method, "options": options}], train={"steps": 4, "lr": 0.02})
    assert_reloads_as_it_ran(*studies.run_here(settings, tmp_path))


@pytest.mark.parametrize("method", METHODS)
def test_the_start_up_check_leaves_a_method_as_it_was(method):
    loaded, step = models.moved("llama", method), models.examples()
    before, loss = models.snapshot(loaded.model), models.loss_alone(loaded.model, step[0])
    models.choices(loaded)
    models.assert_unchanged(loaded.model, before)
    assert models.loss_alone(loaded.model, step[0]) == loss


@pytest.mark.parametrize("architecture", NOT_IN_PEFT)
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"qlora", "trainable-tokens"}))
def test_a_preset_trains_on_other_architectures_or_is_refused_with_a_cure(architecture, method):
    if method in NOT_IN_PEFT[architecture]:
        with pytest.raises(InputError, match="choose another method or model"):
            models.untrained(architecture, method)
        return
    loaded, _ = models.untrained(architecture, method)
    _, gradients = models.step_by(models.chooser(loaded).for_loss(loaded).path, models.examples())
    assert sum(gradient.abs().sum() for gradient in gradients.values()) > 0
