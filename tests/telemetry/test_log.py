import time
from pathlib import Path

import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.telemetry import Recorder, TrainState, read_log, read_metrics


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


def test_a_fresh_start_supersedes_all_that_the_file_held(path):
    with Recorder(path) as rec, rec.phase("load"):
        rec.step()
        rec.log(accuracy=1)
    record(path, 1, 1, loss=2.0)
    log = read_log(path)
    assert (len(log.windows), len(log.events), log.phases) == (1, 1, [])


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
