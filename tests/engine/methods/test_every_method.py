"""Every preset and every type that the installed PEFT has, from its name to reloaded weights."""

import pytest
from engine.methods.reloading import assert_reloads_as_it_ran
from engine.paths import trainees

from tuneoff.engine import NEEDS_OTHER_INPUTS, PRESETS, peft_types
from tuneoff.errors import InputError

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
    trainee, step = trainees.moved("llama", method), trainees.examples()
    before, loss = trainees.snapshot(trainee.model), trainees.loss_alone(trainee.model, step[0])
    trainees.choices(trainee)
    trainees.assert_unchanged(trainee.model, before)
    assert trainees.loss_alone(trainee.model, step[0]) == loss


@pytest.mark.parametrize("architecture", NOT_IN_PEFT)
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"qlora", "trainable-tokens"}))
def test_a_preset_trains_on_other_architectures_or_is_refused_with_a_cure(architecture, method):
    if method in NOT_IN_PEFT[architecture]:
        with pytest.raises(InputError, match="choose another method or model"):
            trainees.untrained(architecture, method)
        return
    trainee, _ = trainees.untrained(architecture, method)
    _, gradients = trainees.step_by(trainees.chooser(trainee).for_loss(trainee).path, trainees.examples())
    assert sum(gradient.abs().sum() for gradient in gradients.values()) > 0
