import sys

import pytest

from tuneoff.errors import InputError
from tuneoff.telemetry import PeakFlops, Recorder, check_sinks, read_metrics
from tuneoff.telemetry.console import format_bytes, format_seconds


class Collector:
    def __init__(self):
        self.calls = []

    def log(self, values, step):
        self.calls.append((step, values))


def test_an_object_gets_unsmoothed_rows_and_events(path):
    sink = Collector()
    with Recorder(path, log_interval=1, smooth_window=5, sinks=[sink]) as rec:
        rec.step(loss=4.0)
        rec.step(loss=2.0)
        rec.log(validation_loss=3.0)
    assert sink.calls == [*enumerate(read_metrics(path), start=1), (2, {"validation_loss": 3})]


def test_a_failing_sink_warns_once_and_harms_nobody(path):
    class Broken:
        def log(self, values, step):
            values.clear()
            raise ConnectionError("no route")

    sink = Collector()

    def train():
        with Recorder(path, log_interval=1, sinks=[Broken(), sink]) as rec:
            for _ in range(3):
                rec.step(loss=1.0)

    with pytest.warns(RuntimeWarning, match="Broken.*no route") as warned:
        train()
    assert len(warned) == 1
    assert (
        [values["loss"] for _, values in sink.calls] == [row["loss"] for row in read_metrics(path)] == [1] * 3
    )


def test_a_tracker_that_cannot_start_does_not_stop_training(path):
    (path.parent / "tensorboard").write_text("a file where its folder should be")
    with pytest.warns(RuntimeWarning, match="tensorboard"), Recorder(path, sinks=["tensorboard"]) as rec:
        rec.step()
    assert len(read_metrics(path)) == 1


def test_the_console_line_shows_tiny_rates_and_long_steps(path, clock, capsys):
    options = {
        "total_steps": 40,
        "total_epochs": 3,
        "device": "cpu",
        "console_fields": [("accuracy", "acc", ".1%"), ("norm", "|g|", "{:.2f}"), ("absent", "x", "d")],
        "flops_per_token": 1000,
        "peak_flops": PeakFlops(8000, "measured"),
    }
    with Recorder(path, 1, 2, "console", clock, **options) as rec:
        for loss in (4.0, 2.0):
            clock.tick(300)
            rec.step(loss=loss, lr=4e-7, epoch=0.25, tokens=600, accuracy=0.5, norm=1)
        rec.log(validation_loss=1.25)
    out, err = capsys.readouterr()
    _, line, event = err.splitlines()
    assert line.startswith(
        "epoch 0.25/3 | step 2/40 | loss 3.0000 | acc 50.0% | |g| 1.00 | lr 4.00e-07 | 300 s/step"
        " | 2 tokens/s | MFU 25% of measured peak | peak "
    )
    assert (event, out) == ("step 2/40 | validation_loss 1.25", "")


def test_units_are_true():
    seconds = {0.000012: "0.012 ms", 0.25: "250 ms", 0.9999: "1 s", 12.34: "12.3 s", 3600: "3,600 s"}
    assert {value: format_seconds(value) for value in seconds} == seconds
    sizes = {12: "12 B", 1_000_000: "976.6 KiB", 2**20: "1.0 MiB", 3 * 2**29: "1.5 GiB"}
    assert {value: format_bytes(value) for value in sizes} == sizes


def test_checking_sinks_starts_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_sinks(["console", "tensorboard", Collector()])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("sink", "message"),
    [("wanb", "Did you mean 'wandb'"), ("mlflow", "'mlflow' extra"), (print, "an object")],
)
def test_a_sink_that_cannot_work_is_refused(monkeypatch, sink, message):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=message):
        check_sinks([sink])
