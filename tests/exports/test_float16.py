"""A model that overflows in float16 is trained, reported and exported in float32."""

import pytest
import torch

from tuneoff.compare import compare_runs
from tuneoff.exports import export
from tuneoff.report.caveats import caveats_of

import studies
import tiny


@pytest.fixture(scope="module")
def loud(tmp_path_factory):
    """Its weights fit float16, and what its first layer adds to the residual stream does not."""
    folder = tiny.save(tmp_path_factory.mktemp("loud"))
    model = tiny.model(initializer_range=0.1)
    with torch.no_grad():
        model.model.layers[0].mlp.down_proj.weight *= 1e5
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("method", "model", "amp"),
    [
        ("lora", {"dtype": "float16"}, "auto"),
        ("qlora", {"compute_dtype": "float16"}, "auto"),
        ("full", {"dtype": "float32"}, "float16"),
    ],
)
def test_an_overflow_in_float16_gives_the_run_of_float32_and_says_so(run, loud, tmp_path, method, model, amp):
    def study(name, model, amp):
        train = {"steps": 4, "lr": 1e-3, "amp": amp}
        settings = {"model": {"name": loud} | model, "train": train, "candidates": [method]}
        return compare_runs(run(tmp_path / name, **settings))

    half, exact = study("half", model, amp), study("exact", dict.fromkeys(model, "float32"), False)
    assert studies.same_weights(*studies.final_runs(half), *studies.final_runs(exact))
    said = " ".join(caveat.text for caveat in caveats_of(half))
    assert "ran in float32, which is slower: the output of model.layers.0.mlp.down_proj is too large" in said

    export(tmp_path / "half", tmp_path / "out", candidate=method)
    card = (tmp_path / "out/README.md").read_text()
    assert ("torch.float32" in card, "torch.float16" in card) == (True, False)
