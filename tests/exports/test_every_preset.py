import pytest

from tuneoff import InputError
from tuneoff.exports import export
from tuneoff.model import PRESETS

import tiny

pytestmark = pytest.mark.full

CANNOT_MERGE = {"prompt-tuning", "prefix-tuning", "p-tuning", "cartridge", "adaption-prompt"}


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_exports_and_merges_unless_it_has_nothing_to_merge(preset, run, tmp_path):
    study = run(tmp_path / "study", candidates=[preset], train={"steps": 5, "lr": 5 * PRESETS[preset].lr})
    assert export(study, tmp_path / "as-trained").check.outputs == 6
    if preset in CANNOT_MERGE:
        with pytest.raises(InputError, match="cannot be merged"):
            export(study, tmp_path / "merged", merge=True)
    else:
        assert export(study, tmp_path / "merged", merge=True).check.outputs == 6


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [("llama", "bfloat16"), ("llama", "int8"), ("gpt2", "float32"), ("gpt2", "int4"), ("gemma2", "float32")],
)
def test_lora_exports_from_other_models_and_types(architecture, dtype, merge, run, tmp_path):
    model = {"name": str(tiny.save(tmp_path / "model", architecture)), "dtype": dtype}
    assert export(run(tmp_path / "study", model=model), tmp_path / "out", merge=merge).check.outputs == 6
