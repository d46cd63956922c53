"""Of a multimodal model only the language model trains, and its export is a whole model again."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from tuneoff import run_study
from tuneoff.errors import InputError
from tuneoff.exports import export
from tuneoff.model.loading import load_model, load_skeleton
from tuneoff.spec import ModelSettings
from tuneoff.toolkit import count_parameters

import studies
import tiny

pytestmark = pytest.mark.filterwarnings("ignore")


def is_of_a_tower(name):
    return "vision_tower" in name or "projector" in name


@pytest.mark.parametrize(
    "architecture", ["gemma3", "gemma4", "gemma4_unified", "llava", "mistral3", "qwen3_5"]
)
def test_a_model_has_as_many_parameters_as_its_language_model_alone(architecture, tmp_path):
    settings = ModelSettings(name=str(tiny.save(tmp_path, architecture)), dtype="float32")
    expected = count_parameters(tiny.model(tiny.MULTIMODAL[architecture][0]))
    assert count_parameters(tiny.model(architecture)).total > expected.total
    assert count_parameters(load_skeleton(settings)) == expected
    assert count_parameters(load_model(settings, torch.device("cpu"))) == expected


@pytest.mark.parametrize("method", [pytest.param("lora", marks=pytest.mark.full), "adalora"])
def test_an_adapter_has_the_tensors_that_it_has_on_the_language_model_alone(method, colours, tmp_path):
    def tensors(architecture):
        settings = studies.study(
            tiny.save(tmp_path / architecture, architecture), colours, candidates=[method]
        )
        run, _ = studies.run_here(settings, tmp_path / f"{architecture}-study")
        return {name.replace("language_model.", "") for name in studies.saved_weights(run)}

    assert tensors("gemma3") == tensors("gemma3_text")


@pytest.mark.parametrize(
    ("candidate", "merge"),
    [
        (
            {
                "method": "lora",
                "options": {"target_modules": ["q_proj"], "modules_to_save": ["ffn_norm", "norm"]},
            },
            False,
        ),
        ({"method": "ia3"}, True),
        ({"method": "full"}, False),
    ],
    ids=["adapter", "merged", "full"],
)
def test_the_cards_code_loads_the_trained_model_with_the_base_models_towers(
    candidate, merge, colours, workers_here, tmp_path, monkeypatch
):
    base = tiny.save(tmp_path / "base", "mistral3")
    settings = studies.study(base, colours, candidates=[candidate | {"name": "ours"}], train={"lr": 1e-2})
    run_study(settings, tmp_path / "study", quiet=True)
    monkeypatch.chdir(export(tmp_path / "study", tmp_path / "out", candidate="ours", merge=merge).path)
    card = {}
    exec(
        re.search(r"```python\n(.*?)\n```", (tmp_path / "out/README.md").read_text("utf-8"), re.DOTALL)[1],
        card,
    )

    model, untrained = card["model"], tiny.model("mistral3")
    loaded = {name.removeprefix("base_model.model."): weight for name, weight in model.named_parameters()}
    torch.testing.assert_close(
        {name: weight for name, weight in loaded.items() if is_of_a_tower(name)},
        {name: weight for name, weight in untrained.named_parameters() if is_of_a_tower(name)},
        rtol=0,
        atol=0,
    )
    ids = torch.tensor([[20, 30, 40]])
    assert not torch.allclose(model(input_ids=ids).logits, untrained(input_ids=ids).logits, atol=1e-3)


def test_a_missing_weight_of_the_language_model_is_still_refused(tmp_path):
    path = tiny.save(tmp_path, "gemma3") / "model.safetensors"
    kept = {name: weight for name, weight in load_file(path).items() if "1.mlp.up_proj" not in name}
    save_file({name: weight for name, weight in kept.items() if not is_of_a_tower(name)}, path)
    with pytest.raises(InputError, match=r"lacks 1 of its weights, such as .*layers\.1\.mlp\.up_proj"):
        load_model(ModelSettings(name=str(tmp_path), dtype="float32"), torch.device("cpu"))
