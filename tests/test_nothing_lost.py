"""No command replaces a file that it did not write, and a failed export leaves nothing behind."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from compare.stored import right, store_study
from typer.testing import CliRunner

from tuneoff.cli.commands import app
from tuneoff.exports.staging import staged

FOREIGN = {
    "tickets.csv": '"name","kind"\n"printer","hardware"\n',
    "notes.md": "# Notes\n\nThen run\n\ntuneoff report out\n",
    "index.html": "<!doctype html>\n<title>Mine</title>\n",
}
# All that is needed of the reports of the first release to know them.
EARLIER = {
    "r.csv": '"name","kind","status","verdict","metric"\r\n',
    "r.md": "# 2 candidates\n\n## Provenance\n\n```sh\ntuneoff report /a/out -o report.html\n```\n",
    "r.html": '<!doctype html>\n<html lang="en">\n<title>2 candidates · tuneoff</title>\n',
}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path):
    return store_study(tmp_path / "out", {"a": [right(3, of=4)]})


def tuneoff(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


def refusal(command):
    """Why a command was refused, which must have changed no file."""
    before, ended = files(), tuneoff(f"{command} --json")
    assert (ended.exit_code, files()) == (2, before)
    return json.loads(ended.stdout)["error"]


@pytest.mark.parametrize("name", FOREIGN)
def test_a_report_replaces_someones_file_only_by_force_and_its_own_freely(name, stored):
    Path(name).write_text(FOREIGN[name])
    assert "not one of tuneoff's reports" in refusal(f"report out -o {name}")
    assert tuneoff(f"report out -o {name} --force").exit_code == 0
    assert Path(name).read_text("utf-8") != FOREIGN[name]
    assert tuneoff(f"report out -o {name}").exit_code == 0


@pytest.mark.parametrize("name", EARLIER)
def test_a_report_of_an_earlier_release_is_replaced(name, stored):
    Path(name).write_bytes(EARLIER[name].encode())
    assert tuneoff(f"report out -o {name}").exit_code == 0
    assert "0.75" in Path(name).read_text("utf-8")


def test_one_of_pefts_own_results_is_replaced_only_by_force(stored):
    for _ in range(2):
        assert tuneoff("compare out --peft-results peft").exit_code == 0
    result = Path("peft/results/lora--a.json")
    theirs = json.loads(result.read_text())
    del theirs["meta_info"]["tuneoff"]
    result.write_text(json.dumps(theirs))
    assert "--force" in refusal("compare out --peft-results peft")
    assert tuneoff("compare out --peft-results peft --force").exit_code == 0
    assert "tuneoff" in json.loads(result.read_text())["meta_info"]


def test_a_study_is_not_run_into_its_own_file_someones_report_or_its_model(study, llama):
    shutil.copytree(llama, "model")
    Path("study.json").write_text(json.dumps(study(model={"name": "model"})))
    assert "has a study.json that tuneoff did not write" in refusal("run study.json --out .")
    assert "holds the model" in refusal("run study.json --out model")
    Path("site").mkdir()
    Path("site/report.html").write_text(FOREIGN["index.html"])
    for command in ("run study.json --out site", "demo --out site"):
        assert "has a report.html that tuneoff did not write" in refusal(command)


def test_init_and_rescore_keep_someones_file(stored, llama, colours):
    Path("study.yaml").write_text("mine")
    assert "--force" in refusal(f"init {colours} --model {llama}")
    Path("out/report.html").write_text(FOREIGN["index.html"])
    tuneoff("rescore out --metric f1")
    assert Path("out/report.html").read_text() == FOREIGN["index.html"]


@pytest.mark.parametrize(("options", "most_bytes"), [("", 100), ("", 4000), ("--merge", 40_000)])
def test_an_export_that_finds_no_room_says_so_and_leaves_nothing(options, most_bytes, study, workers_here):
    resource = pytest.importorskip("resource")
    Path("s.json").write_text(json.dumps(study(candidates=[{"method": "lora", "options": {"r": 1}}])))
    assert tuneoff("run s.json --out out").exit_code == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        error = refusal(f"export out -o winner {options}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.endswith("winner: File too large. Choose another folder, or make room.")
    assert sorted(path.name for path in Path().iterdir()) == ["out", "s.json"]


def test_the_next_export_deletes_what_a_killed_one_left_but_not_a_running_ones(tmp_path):
    killed = (
        "import os, pathlib; from tuneoff.exports.staging import staged\n"
        "with staged(pathlib.Path('first').absolute()) as folder: folder.mkdir(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    assert list(tmp_path.glob(".*/export"))
    with staged(tmp_path / "second") as running:
        running.mkdir()
        with staged(tmp_path / "third") as folder:
            folder.mkdir()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["second", "third"]
