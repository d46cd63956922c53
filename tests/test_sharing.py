"""What is made to be shared holds no absolute path and no training row."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from compare.stored import right, store_study
from report.showcase import write_log

from tuneoff import compare_runs, export, run_study
from tuneoff.compare import write_peft_results
from tuneoff.report import write_report
from tuneoff.store import StudyFolder

import studies

TELLTALE = "zebrafinch"
SCORER = "def score(output, reference):\n    return float(output == reference != 'red')\n"


def reports(*paths, out, **options):
    return [write_report(*paths, out=out / name, **options) for name in ("r.html", "r.md", "r.csv")]


def leaks(folder, secrets):
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    return [(name, secret) for name, held in files.items() for secret in secrets if secret.encode() in held]


def test_no_file_made_to_be_shared_names_the_folder_or_quotes_a_training_row(
    llama, workers_here, monkeypatch, tmp_path
):
    project = tmp_path / f"{TELLTALE} (a, b)" / f"my {TELLTALE}"
    model = shutil.copytree(llama, project / "model")
    for config in model.glob("*config.json"):
        stale = {"_name_or_path": f"C:\\Users\\{TELLTALE}\\model", "origin_dir": str(project / "first")}
        config.write_text(json.dumps(json.loads(config.read_text()) | stale))
    rows = [
        (f"private note {number} {thing}", colour)
        for number in range(8)
        for thing, colour in studies.COLOURS.items()
    ]
    rows += [rows[0], ("private and odd", "call me on 555 0100")]
    with (project / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    held_out = studies.write_colours(project / "held-out.csv", rows=6)
    (project / "score.py").write_text(SCORER)
    from_text = {"prompt_tuning_init": "TEXT", "prompt_tuning_init_text": "Name the colour"}
    candidates = ["lora", "full", {"method": "prompt-tuning", "options": from_text}, "ia3"]
    settings = studies.study(model, "train.csv", candidates=candidates, metric="score.py:score")
    settings["data"]["validation"] = str(held_out)
    (project / "study.yaml").write_text(yaml.safe_dump(settings))
    out, shared = project / "out", project / "shared"
    ran = run_study(project / "study.yaml", out, overrides=[f"data.test={held_out}"], quiet=True)
    assert [row.status for row in ran.candidates] == ["done"] * 4

    failed = studies.final_runs(ran)[-1]
    cause = f"OSError: cannot open '{model}/x.bin' or D:\\{TELLTALE}\\a b\\y.bin"
    failed.write_result(failed.read_result().model_copy(update={"status": "failed", "cause": cause}))
    namesake = shutil.copytree(out, project / "again")
    logs = [write_log(project / name / "a/log.jsonl", [1.0], run_name=str(project / "run")) for name in "xy"]
    reports(out, namesake, *logs, out=shared / "all", metric=f"{project}/score.py:score")
    reports(out / "runs", out=shared / "runs")
    reports(out, out=shared)
    shutil.copy(out / "report.html", shared)
    write_peft_results(out, out=shared / "peft")
    reports(shared / "peft", out=shared / "of-peft")
    monkeypatch.chdir(project)
    for name, merge in [("lora", False), ("lora", True), ("full", False), ("prompt-tuning", False)]:
        export(out, shared / f"{name}-{merge}", candidate=name, merge=merge)

    assert leaks(shared, [TELLTALE, str(tmp_path), "555 0100", *(text for text, _ in rows)]) == []
    assert "cannot open 'model/x.bin' or y.bin" in (shared / "r.csv").read_text()
    assert "tuneoff run study.yaml --out out --set data.test=held-out.csv" in (shared / "r.md").read_text()
    [duplicates] = [warning for warning in ran.warnings if warning.startswith("Duplicates of an earlier row")]
    assert duplicates in compare_runs(out / "runs").warnings
    assert duplicates in (shared / "lora-False/README.md").read_text()


def store_with(out, **manifest):
    folder = StudyFolder(store_study(out, {"a": [right(3, of=4)]}))
    folder.write_manifest(folder.read_manifest().model_copy(update=manifest))
    return out


@pytest.mark.parametrize("home", [f"/home/{TELLTALE}/my work/", f"C:\\Users\\{TELLTALE}\\my work\\"])
def test_a_study_from_another_machine_is_reported_without_its_paths_and_quoted_rows(home, tmp_path):
    data = {"train": {"path": f"{home}train.csv"}, "prompt": "/usr/bin/env {text}"}
    warnings = (
        "Unseen labels, which train lacks: 'call me on 555 0100', in 1 test row (number 7).",
        f"The {home}score.py:f scorer rejects the reference itself in 1 train row (number 9), "
        "such as 'call me on 555 0100'. Correct them or choose another metric.",
    )
    command = ("run", f"{home}study.yaml", "--out", f"{home}out", "--set", "data.system=/etc/motd says")
    study = {"model": {"name": f"{home}model"}, "data": data, "sinks": [f"tensorboard:{home}boards"]}
    out = store_with(tmp_path / "out", study=study, warnings=warnings, command=command)
    _, markdown, _ = reports(out, out=tmp_path / "shared")
    assert leaks(tmp_path / "shared", [TELLTALE, "my work", str(tmp_path), "555 0100"]) == []
    text = markdown.read_text()
    assert "tuneoff run study.yaml --out out --set 'data.system=/etc/motd says'" in text
    assert "prompt: /usr/bin/env {text}" in text
    assert "Unseen labels, which train lacks, in 1 test row (number 7)." in text


def test_paths_in_a_report_start_where_the_study_was_run(tmp_path):
    study = {"data": {"train": {"path": str(tmp_path / "data/train.csv")}}}
    out = store_with(tmp_path / "results/a", study=study, command=("run", "s.yaml", "--out", "results/a"))
    text = write_report(out, out=tmp_path / "r.md").read_text()
    assert re.search(
        r"# From the folder that holds results/a\..*\ntuneoff run s.yaml --out results/a\n", text
    )
    assert "path: data/train.csv" in text


@pytest.mark.parametrize("stored", ["format-1", "format-1-with-inputs/out"])
def test_a_report_of_format_1_holds_no_absolute_path(stored, tmp_path):
    out = shutil.copytree(Path(__file__).parent / "store" / stored, tmp_path / TELLTALE / "out")
    reports(out, out=tmp_path / "shared")
    write_peft_results(out, out=tmp_path / "shared")
    assert leaks(tmp_path / "shared", [TELLTALE, str(tmp_path)]) == []
