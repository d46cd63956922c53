"""The commands and snippets of the README and the docs, run as they are written.

They run beside a small `tickets.csv`, with a tiny model in a folder that has the real one's name.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from tuneoff import run_study, toolkit
from tuneoff.cli.commands import app
from tuneoff.model import PRESETS
from tuneoff.spec import load_study
from tuneoff.spec.section import merge

import tiny

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL = "HuggingFaceTB/SmolLM2-135M"
SHORTER = ["train.steps=3", "train.lr=1e-3", "seeds=1", "forgetting=false"]


def blocks(*languages):
    return [
        (page.name, text)
        for page in PAGES
        for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        if language in languages
    ]


def commands(*pages):
    return [
        shlex.split(line, comments=True)[1:]
        for page, text in blocks("sh", "")
        if page in pages or not pages
        for line in text.replace("\\\n", "").splitlines()
        if line.startswith("tuneoff ") and "[OPTIONS]" not in line
    ]


@pytest.fixture
def at_home(tmp_path, monkeypatch, llama, colours, workers_here):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(llama, MODEL)
    shutil.copy(colours, "tickets.csv")


def succeeds(arguments):
    ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert ended.exit_code == 0, (arguments, ended.output)


def test_the_readme_goes_from_a_csv_to_an_export(at_home):
    for arguments in commands("README.md"):
        shorter = [word for each in SHORTER for word in ("--set", each)]
        succeeds(arguments + shorter * (arguments[0] in ("check", "run")))
    assert list(Path("winner").glob("*.safetensors"))


def test_the_commands_and_snippets_on_a_stored_study_run(at_home, study):
    settings = study(candidates=["lora", "qlora"], model={"dtype": "auto"})
    Path("study.yaml").write_text(yaml.safe_dump(settings))
    run_study(settings, "out")
    for arguments in commands("report.md", "sharing.md", "scoring.md", "verdict.md"):
        succeeds(arguments)
    shutil.rmtree("winner")
    model = tiny.model()
    names = {
        "batches": [torch.tensor([[5, 6, 7]])],
        "train_on": lambda batch: model(batch, labels=batch).loss,
        "validate": lambda: 1.0,
        "lr": 1e-3,
        "model": model,
        "tokenizer": tiny.tokenizer(),
        "batch": {"input_ids": torch.tensor([[5, 6]]), "labels": torch.tensor([[-100, 6]])},
    }
    for _, code in blocks("python"):
        exec(code, dict(names))
    made = ("winner", "merged", "report.md", "report.csv", "metrics.jsonl")
    assert [name for name in made if not Path(name).exists()] == []


@pytest.mark.parametrize("arguments", commands(), ids=" ".join)
def test_every_command_is_one_that_tuneoff_takes(arguments):
    name, *rest = arguments
    assert get_command(app).commands[name].make_context(name, rest).params


@pytest.mark.parametrize(("page", "text"), blocks("yaml"), ids=[page for page, _ in blocks("yaml")])
def test_every_piece_of_yaml_belongs_in_a_study(page, text, tmp_path):
    whole = merge({"model": MODEL, "data": {"train": "tickets.csv"}}, yaml.safe_load(text))
    assert load_study(whole).candidates


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_its_heading(page):
    def is_broken(link):
        file, _, anchor = link.partition("#")
        target = page.parent / (file or page.name)
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()))) == []


@pytest.mark.parametrize(("page", "names"), [("methods.md", PRESETS), ("library.md", toolkit.__all__)])
def test_a_page_names_every_preset_or_helper(page, names):
    words = re.findall(r"[\w+-]+", (ROOT / "docs" / page).read_text())
    assert [name for name in names if name not in words] == []
