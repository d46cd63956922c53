"""An adapter names its local base model by no absolute path, and still finds it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from peft import AutoPeftModelForCausalLM

from tuneoff.exports import export


def base_name(folder):
    return json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]


def run_card(folder):
    code = re.search(r"```python\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)[1]
    card = {}
    exec(code.replace("folder = '.'", f"folder = {str(folder)!r}"), card)
    return Path(card["base"].name_or_path).resolve()


def test_peft_finds_the_base_from_where_it_was_exported_and_the_card_from_anywhere(
    finished, tied, tmp_path, monkeypatch
):
    project = tmp_path / "project"
    shutil.copytree(tied, project / "models/tiny")
    monkeypatch.chdir(project)
    export(finished, "winner", candidate="lora", base="models/tiny")
    assert base_name(project / "winner") == "./models/tiny"
    assert AutoPeftModelForCausalLM.from_pretrained("winner").name_or_path == "./models/tiny"
    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    assert run_card(moved / "winner") == moved / "models/tiny"


def test_a_base_that_only_a_path_through_the_home_folder_reaches_is_linked_beside_the_export(
    finished, tied, tmp_path, monkeypatch
):
    base = shutil.copytree(tied, tmp_path / "ann/tiny")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "ann")
    out = tmp_path / "exports/winner"
    export(finished, out, candidate="lora", base=base)
    if not any(path.is_symlink() for path in out.parent.iterdir()):
        pytest.skip("this system allows no links")
    assert not any(b"ann/tiny" in path.read_bytes() for path in out.iterdir())
    assert (out / base_name(out)).resolve() == run_card(out) == base
