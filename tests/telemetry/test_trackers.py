"""Each tracker is given steps 1 to 12, then a resume from step 10 with steps 11 to 13, and is read back."""

import json
import struct

import pytest

from tuneoff.telemetry import Recorder, TrainState

OLD = [(step, 1.0) for step in range(1, 13)]
NEW = [(step, 2.0) for step in range(11, 14)]


def train_and_resume(path, sink):
    for rows in (OLD, NEW):
        state = TrainState(steps=rows[0][0] - 1)
        with Recorder(path, 1, sinks=[sink], run_name="trial", settings={"a": {"b": 1}}, state=state) as rec:
            for _, loss in rows:
                rec.step(loss=loss, note="text", **{"pass@1": 0.5})
            rec.log(validation_loss=3.0)


def test_tensorboard_shows_the_resumed_steps_in_place_of_the_old(path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_and_resume(path, "tensorboard")
    events = EventAccumulator(str(path.parent / "tensorboard" / "metrics")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == OLD[:10] + NEW
    assert [(event.step, event.value) for event in events.Scalars("validation_loss")] == [(13, 3)]


def wandb_records(folder):
    """The records of offline runs. Their files are LevelDB logs: blocks of 32 KiB that hold fragments."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, position, whole = file.read_bytes(), 7, b""
        while position + 7 <= len(data):
            if (left := -position % 32768) and left < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", data, position)
            whole += data[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):  # A whole record, or the last fragment of one.
                yield Record.FromString(whole)
                whole = b""


def wandb_losses(records):
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
    ]
    return [(row["step"], row["loss"]) for row in rows if "loss" in row]


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield wandb
    wandb.teardown()


@pytest.mark.slow
def test_wandb_gets_one_run_whose_charts_follow_our_step(path, wandb):
    train_and_resume(path, "wandb")
    records = list(wandb_records(path.parent))
    assert wandb_losses(records) == OLD + NEW
    runs = {(record.run.run_id, record.run.display_name) for record in records if record.HasField("run")}
    assert [name for _, name in runs] == ["trial"]
    assert ("loss", "step") in {(record.metric.name, record.metric.step_metric) for record in records}
    assert wandb.run is None


@pytest.mark.slow
@pytest.mark.parametrize("given", ["name", "run", "module"])
def test_the_callers_wandb_run_drops_no_step_and_stays_open(path, wandb, given):
    with wandb.init() as run:
        train_and_resume(path, {"name": "wandb", "run": run, "module": wandb}[given])
        assert wandb.run is run
    assert wandb_losses(wandb_records(path.parent)) == OLD + NEW


@pytest.mark.slow
def test_mlflow_gets_one_run_with_its_settings_and_every_step(path, monkeypatch):
    import mlflow

    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path.parent}/mlflow.db")
    train_and_resume(path, "mlflow")
    (run,) = mlflow.search_runs(output_format="list")
    history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")
    latest = {metric.step: metric.value for metric in sorted(history, key=lambda metric: metric.timestamp)}
    assert latest == dict(OLD + NEW)
    assert (run.info.run_name, run.info.status, run.data.params) == ("trial", "FINISHED", {"a.b": "1"})
    assert (run.data.metrics["pass_1"], run.data.metrics["validation_loss"]) == (0.5, 3)


@pytest.mark.slow
def test_the_callers_mlflow_run_gets_the_rows_and_stays_open(path, monkeypatch):
    import mlflow

    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{path.parent}/mlflow.db")
    with mlflow.start_run() as run:
        train_and_resume(path, "mlflow")
        (found,) = mlflow.search_runs(output_format="list")
    assert (found.info.run_id, found.info.status, found.data.metrics["loss"]) == (
        run.info.run_id,
        "RUNNING",
        2,
    )
