"""Trackers that stall or fail at each of their three calls."""

import threading
import warnings

import pytest

from tuneoff.telemetry import Recorder, delivery, read_metrics, sinks

from processes import PATIENCE_SECONDS, wait_for

CALLS = ["start", "log", "close"]


class Server:
    """A tracker whose calls first go through `before`, which may block or raise."""

    def __init__(self):
        self.before = {}
        self.steps = []
        self.closed = False
        self.released = threading.Event()

    def stall(self):
        self.released.wait(PATIENCE_SECONDS)

    def start(self):
        self.before.get("start", list)()

    def log(self, values, step, unix_time):
        self.before.get("log", list)()
        self.steps.append(step)

    def close(self, failed):
        self.before.get("close", list)()
        self.closed = True


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setitem(sinks._TRACKERS, "tensorboard", lambda *_: server)
    yield server
    server.released.set()


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True, action="error") as caught:
        yield lambda: [str(each.message) for each in caught]


def train(path, steps=3):
    with Recorder(path, 1, sinks=["tensorboard"]) as rec:
        for _ in range(steps):
            rec.step(loss=1.0)
    return [row["step"] for row in read_metrics(path)]


@pytest.mark.parametrize("call", CALLS)
def test_training_ends_while_a_tracker_is_still_stalled(path, server, warned, monkeypatch, call):
    monkeypatch.setattr(delivery, "TRACKER_TIMEOUT_SECONDS", 0.1)
    server.before[call] = server.stall
    assert (train(path), server.closed) == ([1, 2, 3], False)
    assert warned()[-1] == "Sink 1 (tensorboard) did not finish within 0.1 seconds, so it may lack rows."


@pytest.mark.parametrize(("call", "delivered"), [("start", []), ("log", []), ("close", [1, 2, 3])])
@pytest.mark.parametrize("error", [ConnectionError, SystemExit])
def test_a_trackers_error_is_one_warning_without_the_password(path, server, warned, call, delivered, error):
    def refuse():
        raise error("No answer from\nhttps://me:secret@tracker.example/api.")

    server.before[call] = refuse
    assert (train(path), server.steps) == ([1, 2, 3], delivered)
    assert warned() == [
        f"Sink 1 (tensorboard) failed with {error.__name__}: No answer from https://tracker.example/api. "
        "Training goes on."
    ]


def test_a_stall_is_told_during_training_and_the_tracker_then_catches_up(path, server, warned, monkeypatch):
    server.before["start"] = server.stall
    with Recorder(path, 1, sinks=["tensorboard"]) as rec, monkeypatch.context() as patch:
        patch.setattr(delivery, "TRACKER_TIMEOUT_SECONDS", 0.01)
        wait_for(lambda: rec.step() or warned())
        server.released.set()
    assert warned() == ["Sink 1 (tensorboard) has not answered for 0.01 seconds. Training goes on."]
    assert (server.steps, server.closed) == ([row["step"] for row in read_metrics(path)], True)


def test_the_rows_that_wait_for_a_tracker_are_limited(path, server, warned, monkeypatch):
    monkeypatch.setattr(delivery, "_MOST_QUEUED_ROWS", 2)
    server.before["start"] = server.stall
    with Recorder(path, 1, sinks=["tensorboard"]) as rec:
        for _ in range(5):
            rec.step()
        server.released.set()
    assert (server.steps, server.closed) == ([1, 2], True)
    assert warned() == ["Sink 1 (tensorboard) is 2 rows behind, so it misses some. Training goes on."]
