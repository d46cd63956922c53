import csv
import math

import pytest
from compare.stored import right, store_run
from report.showcase import page_data, write_log

from tuneoff import InputError
from tuneoff.report import write_report


def rows(*paths, out):
    with write_report(*paths, out=out / "r.csv").open(newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def markdown(*paths, out):
    return write_report(*paths, out=out / "r.md").read_text()


def test_a_logs_figures_leave_evaluation_out_of_its_training_time(tmp_path):
    validation = {2: {"eval_loss": 1.5}, 4: {"eval_loss": 1.75}}
    log = write_log(tmp_path / "a.jsonl", [4.0, 3.0, 2.0, 1.0], validation=validation)
    keys = ("steps", "last_loss", "best_validation_loss", "train_seconds", "tokens_per_second")
    assert [float(rows(log, out=tmp_path)["a"][key]) for key in keys] == [4, 1, 1.5, 2, 200]
    assert "| a | 2 s | 6 s |" in markdown(log, out=tmp_path)


def test_the_headline_names_the_best_but_never_one_that_diverged(tmp_path):
    write_log(tmp_path / "careful.jsonl", [3.0, 1.0], step_seconds=1)
    write_log(tmp_path / "quick.jsonl", [3.0, 2.0], step_seconds=0.5)
    write_log(tmp_path / "wild.jsonl", [0.1, math.inf], step_seconds=0.1)
    text = markdown(tmp_path, out=tmp_path)
    assert "careful has the lowest last loss, 1.000. quick has the most tokens a second, 200." in text
    assert "wild: its last loss is not finite." in text
    assert "a gap may be seed noise" in text


def test_a_lead_too_small_to_show_is_not_claimed(tmp_path):
    write_log(tmp_path / "a.jsonl", [1.00001])
    write_log(tmp_path / "b.jsonl", [1.00002])
    assert "lowest last loss" not in markdown(tmp_path, out=tmp_path)


def test_logs_are_named_by_their_run_or_else_by_what_tells_their_paths_apart(tmp_path):
    named = [write_log(tmp_path / f"{n}.jsonl", [1.0], run_name=f"run {n}") for n in (1, 2)]
    assert list(rows(*named, out=tmp_path)) == ["run 1", "run 2"]
    for name in ("adamw", "lion"):
        write_log(tmp_path / "logs" / name / "metrics.jsonl", [1.0])
    (tmp_path / "logs" / "data.jsonl").write_text('{"text": "no log"}\n')
    assert list(rows(tmp_path / "logs", out=tmp_path)) == ["adamw", "lion"]


def test_a_log_with_two_runs_shows_both_and_is_named_once_in_the_command(tmp_path):
    log = write_log(write_log(tmp_path / "a.jsonl", [3.0]), [2.0, 1.0])
    losses = {name: float(row["last_loss"]) for name, row in rows(log, out=tmp_path).items()}
    assert losses == {"a (1 of 2)": 3, "a (2 of 2)": 1}
    assert "\ntuneoff report a.jsonl -o report.html\n" in markdown(log, out=tmp_path)


def test_numbers_of_the_users_own_get_a_chart_and_other_values_none(tmp_path):
    events = {1: {"accuracy": 0.25, "note": "warm"}, 2: {"accuracy": 0.5, "saved": True}}
    log = write_log(tmp_path / "a.jsonl", [2.0, 1.0], validation=events)
    curves = {each["title"]: each for each in page_data(write_report(log, out=tmp_path / "r.html"))["curves"]}
    assert curves["accuracy"]["series"][0]["y"] == [0.25, 0.5]
    assert not {"note", "saved"} & curves.keys()


def test_a_log_that_is_still_being_written_is_read_to_its_last_whole_line(tmp_path):
    log = write_log(tmp_path / "a.jsonl", [3.0, 2.0, 1.0])
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:3]) + b'{"_kind": "win')
    row = rows(log, out=tmp_path)["a"]
    assert (row["status"], float(row["last_loss"]), float(row["tokens_per_second"])) == ("pending", 2, 200)
    assert "still running, or was killed" in markdown(log, out=tmp_path)


def test_logs_stand_beside_stored_runs_without_joining_the_verdict(tmp_path):
    run = store_run(tmp_path, "lora", right(3, of=4))
    write_log(run.metrics, [2.0])
    found = rows(run.path, write_log(tmp_path / "mine.jsonl", [1.0]), out=tmp_path)
    assert [(row["name"], row["kind"], row["score"]) for row in found.values()] == [
        ("lora", "candidate", "0.75"),
        ("mine", "log", ""),
    ]


def test_a_file_that_is_no_log_or_an_empty_log_is_refused(tmp_path):
    (tmp_path / "data.jsonl").write_text('{"text": "a"}\n')
    with pytest.raises(InputError, match="not a tuneoff metrics log"):
        markdown(tmp_path / "data.jsonl", out=tmp_path)
    with pytest.raises(InputError, match="holds no steps yet"):
        markdown(write_log(tmp_path / "a.jsonl", []), out=tmp_path)


def test_options_about_scores_are_refused_for_logs(tmp_path):
    with pytest.raises(InputError, match="--max-memory needs scored runs"):
        write_report(write_log(tmp_path / "a.jsonl", [1.0]), out=tmp_path / "r.md", max_memory="1GiB")
