import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tuneoff import run_study
from tuneoff.cli.commands import app

from processes import finish, start, study_file

FIXED_KEYS = {
    *("name", "status", "lr", "seeds", "score", "forgetting", "train_seconds", "test_seconds"),
    *(
        "tokens_per_second",
        "peak_memory_bytes",
        "checkpoint_bytes",
        "trainable_parameters",
        "backend",
        "runs",
    ),
}


def tuneoff(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_real_command_goes_from_a_file_to_one_json_document(study, tmp_path):
    status, printed, said = finish(
        start("run", study_file(study(), tmp_path), "--out", tmp_path / "out", "--json")
    )
    assert status == 0, said
    (lora,) = printed["candidates"]
    assert lora.keys() >= FIXED_KEYS
    assert (lora["backend"], lora["forgetting"]) == ({"train": "fast", "generate": "fast"}, None)
    assert (printed["verdict"]["kind"], printed["verdict"]["pick"]) == ("undecided", "lora")
    assert printed["pareto"]["train_seconds"] == ["lora"]
    assert "[2/2] lora seed 0: exact" in said
    assert json.loads(tuneoff("compare", tmp_path / "out", "--json").stdout) == printed


def test_init_asks_for_a_target_that_it_cannot_tell_and_check_shows_the_columns(llama, tmp_path):
    rows = "".join(f"{at},Parcel {at} is late,{at % 2},{at % 3}\n" for at in range(30))
    (tmp_path / "rows.csv").write_text(f"id,text,late,lost\n{rows}")
    init = "init", tmp_path / "rows.csv", "--model", llama, "-o", tmp_path / "study.yaml"
    asked = tuneoff(*init)
    assert (asked.exit_code, (tmp_path / "study.yaml").exists()) == (2, False)
    assert "text: Parcel 0 is late" in asked.stderr
    assert tuneoff(*init, "--prompt", r"{text} \neq\nLate:", "--target", " {late}").exit_code == 0
    shown = tuneoff("check", tmp_path / "study.yaml").stdout
    assert "is late \\neq\nLate:[[" in shown
    assert "input: text target: late metadata: id unused: lost" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=nowhere.csv", "nowhere.csv"),
        ("data.prompt={txet}", "'text'"),
        ("train.stpes=3", "'steps'"),
        ("candidates=[lroa]", "'lora'"),
        ("candidates=[{method: lora, options: {lora_alhpa: 4}}]", "'lora_alpha'"),
        ("candidates=[{method: pissa, model: {dtype: int8}}]", "dtype: auto"),
        ("candidates=[{method: lora, options: {r: many}}]", "options"),
        ("train.batch_size=0", "batch_size"),
        ("train.optimizer=adamww", "'AdamW'"),
        ("metric=exatc", "'exact'"),
        ("model=./no/such/folder", "cannot find"),
    ],
)
def test_bad_input_ends_with_status_2_and_the_cure_before_any_run(
    study, tmp_path, workers_here, override, words
):
    ended = tuneoff("run", study_file(study(), tmp_path), "--out", tmp_path / "out", "--set", override)
    assert (ended.exit_code, workers_here) == (2, [])
    assert words in ended.stderr


def test_an_empty_split_is_bad_input(study, tmp_path):
    (tmp_path / "empty.csv").write_text("text,label\n")
    ended = tuneoff("run", study_file(study(data={"test": "empty.csv"}), tmp_path), "--out", tmp_path / "out")
    assert (ended.exit_code, "empty.csv" in ended.stderr) == (2, True)


def test_a_folder_that_cannot_be_written_is_bad_input(study, tmp_path):
    ended = tuneoff("run", study_file(study(), tmp_path), "--out", tmp_path / "study.yaml" / "out")
    assert (ended.exit_code, "Cannot write to" in ended.stderr) == (2, True)


def test_a_run_that_fails_ends_with_status_1_and_still_a_verdict(study, tmp_path, workers_here):
    wild = {"method": "full", "train": {"lr": 1e30, "optimizer": "SGD", "clip_norm": 0}}
    ended = tuneoff("run", study_file(study(candidates=["lora", wild]), tmp_path), "--out", tmp_path / "out")
    assert (ended.exit_code, "diverged" in ended.stdout) == (1, True)


def test_limits_reach_the_verdict_and_the_report(study, tmp_path, workers_here):
    run_study(study(candidates=["full", "ia3"]), tmp_path)
    printed = json.loads(tuneoff("compare", tmp_path, "--max-size", "100KiB", "--json").stdout)
    assert (printed["verdict"]["pick"], bool(printed["candidates"][0]["over_limits"])) == ("ia3", True)
    assert tuneoff("report", tmp_path, "-o", tmp_path / "report.md", "--max-size", "100KiB").exit_code == 0
    assert "100" in (tmp_path / "report.md").read_text()


def test_check_prints_a_forecast_when_asked(study, tmp_path, workers_here):
    ended = tuneoff("check", study_file(study(), tmp_path), "--forecast")
    assert (ended.exit_code, "The study takes about" in ended.stdout) == (0, True)


def test_methods_and_info_print_json():
    assert "qlora" in [
        preset["name"] for preset in json.loads(tuneoff("methods", "--json").stdout)["presets"]
    ]
    assert "torch" in tuneoff("info", "--json").stdout


def test_help_compare_and_report_load_no_torch(study, tmp_path, workers_here):
    run_study(study(), tmp_path)
    for arguments in (["--help"], ["compare", tmp_path], ["report", tmp_path, "-o", tmp_path / "again.html"]):
        command = [sys.executable, "-X", "importtime", "-m", "tuneoff", *arguments]
        imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
        assert "typer" in imported
        assert not {"torch", "transformers", "peft"} & set(imported)
