import inspect
import runpy
import subprocess
import sys
from pathlib import Path

from tuneoff import telemetry


def test_the_public_names_stay():
    assert set(telemetry.__all__) == {
        *("Recorder", "Summary", "PhaseCost", "MemoryStats", "PeakFlops", "TrainState", "EpochHistory"),
        *("read_metrics", "read_log", "MetricsLog", "Sink", "check_sinks"),
        *("package_versions", "other_gpu_processes"),
    }
    members = {name for name in dir(telemetry.Recorder("unused")) if not name.startswith("_")}
    assert members == {
        *("step", "phase", "log", "flush", "summary", "state", "smoothed", "flops_per_token"),
        "reset_peak_memory",
    }


def test_the_recorders_parameters_stay():
    parameters = inspect.signature(telemetry.Recorder).parameters
    assert list(parameters) == [
        *("path", "log_interval", "smooth_window", "sinks", "clock", "run_name", "settings", "device"),
        *("total_steps", "total_epochs", "flops_per_token", "peak_flops", "reductions", "console_fields"),
        *("state", "distributed"),
    ]
    assert (parameters["log_interval"].default, parameters["smooth_window"].default) == (10, 1)


def test_importing_and_recording_load_no_heavy_package(path):
    program = (
        "import sys; from tuneoff.telemetry import Recorder\n"
        "with Recorder(sys.argv[1], sinks=['console']) as rec: rec.step(loss=1.0)\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program, path], text=True).split())
    assert "tuneoff.telemetry" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "transformers", "peft", "datasets", "bitsandbytes"}


def test_the_plain_loop_example_learns_and_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plain_loop.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "plain_loop.py"))
    log = telemetry.read_log(tmp_path / "metrics.jsonl")
    assert log.windows[-1]["loss"] < log.windows[0]["loss"] / 2
    assert (log.windows[-1]["mfu_peak"], len(log.events), log.summary.samples) == ("measured", 2, 480)
