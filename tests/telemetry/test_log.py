import time
from pathlib import Path

import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.telemetry import Recorder, TrainState, read_log, read_metrics
from tuneoff.telemetry.log import read_runs


def record(path, first, last, loss):
    with Recorder(path, log_interval=1, state=TrainState(steps=first - 1)) as rec:
        for _ in range(first, last + 1):
            rec.step(loss=loss)
            rec.log(validation_loss=loss)


def test_the_header_says_what_ran_when_and_where(path):
    with Recorder(path, run_name="first", settings={"data": Path("a.csv"), "dtype": torch.bfloat16}):
        log = read_log(path)
    assert log.summary is None
    assert (log.header["version"], log.header["run_name"]) == (1, "first")
    assert log.header["settings"] == {"data": "a.csv", "dtype": "torch.bfloat16"}
    assert log.header["time"] == pytest.approx(time.time(), abs=600)
    assert torch.__version__.startswith(log.header["versions"]["torch"]["version"])
    assert log.header["hardware"]["usable_cores"] >= 1


def test_after_a_resume_the_new_steps_win_and_the_file_only_grows(path):
    record(path, 1, 12, loss=1.0)
    before, log_id = path.read_bytes(), read_log(path).header["log_id"]
    record(path, 11, 13, loss=2.0)
    log = read_log(path)
    expected = [(step, 1 if step <= 10 else 2) for step in range(1, 14)]
    assert [(row["step"], row["loss"]) for row in log.windows] == expected
    assert [(row["step"], row["validation_loss"]) for row in log.events] == expected
    assert path.read_bytes().startswith(before)
    assert log.header["log_id"] == log_id


def test_a_fresh_start_shares_no_row_with_the_run_before(path):
    with Recorder(path) as rec, rec.phase("load"):
        rec.step()
        rec.log(accuracy=1)
    record(path, 1, 1, loss=2.0)
    log = read_log(path)
    assert (len(log.windows), len(log.events), log.phases) == (1, 1, [])


def test_a_second_recorder_leaves_the_first_run_readable(path):
    record(path, 1, 3, loss=1.0)
    record(path, 1, 2, loss=2.0)
    first, second = read_runs(path)
    assert [row["loss"] for row in read_metrics(path, run=0)] == [1, 1, 1]
    assert [row["loss"] for row in read_metrics(path)] == [2, 2]
    assert (first.summary.steps, len(first.events), second.summary.steps, len(second.events)) == (3, 3, 2, 2)
    assert (read_log(path, run=-2), read_log(path, run=1)) == (first, second)
    assert first.header["log_id"] != second.header["log_id"]


def test_a_resume_continues_the_latest_run_and_cuts_no_earlier_one(path):
    record(path, 1, 4, loss=1.0)
    record(path, 1, 3, loss=2.0)
    record(path, 2, 2, loss=3.0)
    assert [[row["loss"] for row in run.windows] for run in read_runs(path)] == [[1, 1, 1, 1], [2, 3]]


@pytest.mark.parametrize("run", [2, -3])
def test_a_run_that_the_log_lacks_is_refused_with_those_that_it_has(path, run):
    record(path, 1, 1, loss=1.0)
    record(path, 1, 1, loss=2.0)
    with pytest.raises(InputError, match=f"no run {run}. Its runs are numbered from 0 to 1"):
        read_log(path, run=run)


def test_half_a_line_from_a_killed_writer_spoils_neither_reading_nor_resuming(path):
    record(path, 1, 2, loss=1.0)
    with path.open("a") as file:
        file.write('{"_kind": "window", "st')
    assert len(read_metrics(path)) == 2
    record(path, 3, 3, loss=1.0)
    assert len(read_metrics(path)) == 3


def test_a_newer_format_is_refused_for_reading_and_writing(path):
    path.write_text('{"_kind": "header", "version": 2}\n')
    with pytest.raises(InputError, match="Upgrade tuneoff"):
        read_metrics(path)
    with pytest.raises(InputError, match="Upgrade tuneoff"):
        record(path, 1, 1, loss=1.0)


def test_a_file_that_is_no_log_is_left_alone(path):
    path.write_text('{"text": "my data"}')
    with pytest.raises(InputError, match="not a tuneoff metrics log"):
        record(path, 1, 1, loss=1.0)
    assert path.read_text() == '{"text": "my data"}'


def test_a_missing_or_damaged_log_gets_a_short_message(path):
    with pytest.raises(InputError, match="Cannot read"):
        read_metrics(path)
    record(path, 1, 1, loss=1.0)
    path.write_text(path.read_text() + "rubbish\n")
    with pytest.raises(InputError, match="damaged"):
        read_metrics(path)
