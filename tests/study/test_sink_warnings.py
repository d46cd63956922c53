import socket
import sys

import pytest

from tuneoff import prepare_study, run_study
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder
from tuneoff.study.sink_warnings import SinkWarnings

IMPATIENT_WORKER = """
import runpy, warnings
from tuneoff.telemetry import delivery
delivery.TRACKER_TIMEOUT_SECONDS = 3
warnings.simplefilter("ignore")
runpy.run_module("tuneoff.worker", run_name="__main__")
"""


def test_each_warning_of_this_attempt_is_read_once_and_whole(tmp_path):
    log = tmp_path / "worker.log"
    log.write_bytes(b"sinks:0: SinkWarning: Of an earlier attempt.\n")
    warnings = SinkWarnings(log)
    with log.open("ab", buffering=0) as worker:
        worker.write(b"\xff\nlib.py:1: RuntimeWarning: Other.\nsinks:0: SinkWarning: One.\r\n")
        worker.write(b"sinks:0: SinkWarning: Tw")
        assert warnings.read_new() == ["One."]
        worker.write(b"o.\n")
        assert (warnings.read_new(), warnings.read_new()) == (["Two."], [])


def test_a_log_may_arrive_only_when_its_run_ends(tmp_path):
    warnings = SinkWarnings(tmp_path / "worker.log")
    assert warnings.read_new() == []
    (tmp_path / "worker.log").write_text("sinks:0: SinkWarning: Late.\n")
    assert warnings.read_new() == ["Late."]


@pytest.mark.slow
def test_a_silent_mlflow_server_fails_no_run_and_the_study_says_so(study, tmp_path, monkeypatch, capsys):
    execute(JobFolder(prepare_study(study(), tmp_path)[0]))  # Only one run is left.
    monkeypatch.setattr(
        "tuneoff.study.launch.process._command", lambda _: [sys.executable, "-c", IMPATIENT_WORKER]
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        (lora,) = run_study(study(sinks=["mlflow"], hang_seconds=0.5), tmp_path).candidates
    assert lora.status == "done", lora.cause
    assert "Warning: lora seed 0: Sink 1 (mlflow) did not finish within 3 seconds" in capsys.readouterr().err
