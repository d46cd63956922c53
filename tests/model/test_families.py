"""Tiny models of today's families. A method finishes on one and exports, or `check` says why it cannot."""

import pytest

from tuneoff.exports.write import write_export
from tuneoff.jobs.execute import execute
from tuneoff.store import Store, StudyFolder

import studies
import tiny

pytestmark = pytest.mark.filterwarnings("ignore")

METHODS = ["lora", "qlora", "ia3", "full"]
QUICK = [("gemma4", "lora"), ("gemma3n_text", "ia3"), ("nemotron_h", "lora"), ("qwen3_5", "qlora")]
REFUSED = {
    ("falcon", "qlora"): "bitsandbytes would leave as they are",
    ("gemma3n_text", "qlora"): "reads the weights of prediction_coefs directly",
    ("mamba", "qlora"): "reads the weights of dt_proj directly",
    ("lfm2", "prefix-tuning"): "has conv layers, which take no prefix",
    ("qwen3_5", "prefix-tuning"): "has linear_attention layers, which take no prefix",
    ("mamba", "cartridge"): "has linear_attention layers, which take no prefix",
    ("deepseek_v3", "prefix-tuning"): "caches its keys and values in another shape",
    ("falcon", "prefix-tuning"): "caches its keys and values in another shape",
    ("qwen3_vl", "prefix-tuning"): "keeps position offsets",
    ("gemma4", "prompt-tuning"): "a virtual token has no id",
    ("gemma3n_text", "p-tuning"): "a virtual token has no id",
}
# Methods with virtual tokens, on the models that come nearest to those that refuse them.
VIRTUAL = [
    *((family, "prefix-tuning") for family in ("gemma3", "gemma4", "gpt_oss", "llama4", "mistral3")),
    *((family, "prompt-tuning") for family in ("deepseek_v3", "gemma3", "lfm2", "mistral3", "qwen3_5")),
]
SWEEP = [
    (family, method) for family in tiny.ARCHITECTURES | tiny.FAMILIES | tiny.MULTIMODAL for method in METHODS
]


def settings_for(family, method, colours, folder):
    return studies.study(tiny.save(folder / "model", family), colours, candidates=[method])


@pytest.mark.parametrize(
    ("family", "method"),
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.full)
        for case in SWEEP + VIRTUAL
        if case not in REFUSED
    ],
)
def test_a_method_finishes_and_its_export_repeats_the_run(family, method, colours, tmp_path):
    (candidate,) = studies.plan(
        settings_for(family, method, colours, tmp_path), tmp_path / "study"
    ).candidates
    run = Store(StudyFolder(tmp_path / "study")).prepare(candidate.run)
    result = execute(run)
    assert result.status == "done", result.cause
    assert result.trainable_parameters == candidate.parameters.trainable

    for merge in (False, True) if method in ("lora", "qlora", "ia3") else (False,):
        (out := tmp_path / f"export-{merge}").mkdir()
        assert write_export(run, candidate.training.model, out, merge=merge, metric=None).check.outputs == 6


@pytest.mark.parametrize(("family", "method"), REFUSED)
def test_a_method_that_would_fail_is_refused_with_the_reason(family, method, colours, tmp_path):
    assert REFUSED[family, method] in studies.refusal(
        settings_for(family, method, colours, tmp_path), tmp_path / "study"
    )


def test_a_run_whose_flops_cannot_be_counted_finishes(study, tmp_path, monkeypatch, caplog):
    def unreadable(*_):
        raise AttributeError("head_dim differs by layer")

    monkeypatch.setattr("tuneoff.toolkit.flops.flops_per_token", unreadable)
    assert studies.run_here(study(), tmp_path)[1].status == "done"
    assert "There will be no MFU" in caplog.text
