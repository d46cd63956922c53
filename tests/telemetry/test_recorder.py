import dataclasses
import gc
import json
import math
import weakref

import numpy as np
import pytest
import torch

from tuneoff.errors import InputError
from tuneoff.telemetry import PhaseCost, Recorder, TrainState, read_log, read_metrics


def one_row(path, steps, **options):
    with Recorder(path, log_interval=100, **options) as rec:
        for values in steps:
            rec.step(**values)
    (row,) = read_metrics(path)
    return row


def test_an_evaluation_among_steps_is_not_step_time(path, clock):
    with Recorder(path, clock=clock) as rec:
        for step in range(10):
            clock.tick()
            rec.step(tokens=50, samples=2)
            if step == 4:
                with rec.phase("eval"):
                    clock.tick(30)
    (row,) = read_metrics(path)
    rates = [row[f"{key}_per_second"] for key in ("steps", "samples", "tokens")]
    assert (row["step_seconds"], rates) == (1, [1, 2, 50])
    assert (rec.summary().train.seconds, rec.summary().phases["eval"].seconds) == (10, 30)


def test_time_before_entry_and_after_the_last_step_is_not_step_time(path, clock):
    recorder = Recorder(path, clock=clock)
    clock.tick(100)
    with recorder as rec:
        clock.tick(2)
        rec.step()
        clock.tick(7)
        with rec.phase("save"):
            clock.tick(5)
        clock.tick(3)
    assert read_metrics(path)[0]["step_seconds"] == rec.summary().train.seconds == 2


def test_a_phase_in_the_middle_of_a_step_leaves_both_halves_to_the_step(path, clock):
    with Recorder(path, log_interval=2, clock=clock) as rec:
        for _ in range(4):
            clock.tick(1)
            with rec.phase("data"):
                clock.tick(10)
            clock.tick(2)
            rec.step()
    assert [row["step_seconds"] for row in read_metrics(path)] == [3, 3]
    assert rec.summary().phases["data"].seconds == 40
    assert [(row["step"], row["seconds"]) for row in read_log(path).phases] == [(n, 10) for n in range(4)]


def test_an_outer_phase_includes_inner_ones_and_never_counts_twice(path, clock):
    with Recorder(path, clock=clock) as rec, rec.phase("test"):
        clock.tick(1)
        with rec.phase("generate"), rec.phase("test"):
            clock.tick(4)
        assert rec.summary().phases["test"].seconds == 5
    assert {name: cost.seconds for name, cost in rec.summary().phases.items()} == {"test": 5, "generate": 4}


def test_steps_inside_a_phase_are_still_timed(path, clock):
    with Recorder(path, clock=clock) as rec, rec.phase("epoch"):
        for _ in range(3):
            clock.tick(2)
            rec.step()
    assert read_metrics(path)[0]["step_seconds"] == 2


def test_a_slow_sink_is_not_step_time(path, clock):
    class Slow:
        def log(self, values, step):
            clock.tick(9)

    with Recorder(path, log_interval=1, sinks=[Slow()], clock=clock) as rec:
        for _ in range(3):
            clock.tick()
            rec.step()
            rec.log(accuracy=1)
    assert rec.summary().train.seconds == 3


def test_a_resume_keeps_old_tokens_out_of_the_rate(path, clock):
    with Recorder(path, clock=clock, state=TrainState(steps=500, tokens=1_000_000)) as rec:
        clock.tick()
        rec.step(tokens=1000)
    (row,) = read_metrics(path)
    assert (row["step"], row["tokens_per_second"], row["tokens"]) == (501, 1000, 1_001_000)
    assert (rec.state.tokens_per_second, rec.state.tokens) == (1000, 1_001_000)

    with Recorder(path, clock=clock, state=rec.state) as rec:
        clock.tick()
        rec.step(tokens=3000)
    assert (rec.summary().tokens_per_second, rec.summary().train.seconds) == (2000, 2)


def test_a_window_that_never_fills_is_written_at_close(path):
    row = one_row(path, [{"loss": 2.0}] * 99)
    assert (row["step"], row["window_steps"], row["loss"]) == (99, 99, 2)


def test_a_window_after_a_resume_averages_the_steps_really_seen(path, clock):
    with Recorder(path, log_interval=100, clock=clock, state=TrainState(steps=90)) as rec:
        for _ in range(10):
            clock.tick(3)
            rec.step(loss=2.0)
        (row,) = read_metrics(path)
    assert (row["step"], row["loss"], row["step_seconds"]) == (100, 2, 3)


def test_the_state_includes_steps_of_the_open_window(path, clock):
    with Recorder(path, clock=clock, device="cpu") as rec:
        for _ in range(13):
            clock.tick()
            rec.step(samples=2, tokens=torch.tensor(10), accumulation_steps=4, epoch=0.5)
        state = dataclasses.replace(rec.state, peak_memory_bytes=None)
    assert state == TrainState(13, 52, 0.5, 26, 130, tokens_per_second=10, train_seconds=13)
    assert rec.summary().tokens == 130


def test_numbers_are_averaged_and_the_rest_passes_through(path):
    first = {"a": np.float32(1), "b": np.int64(1), "c": torch.tensor([1.0]), "text": "x", "flag": True}
    second = {"a": 2, "b": np.array(4), "c": torch.tensor([5.0]), "text": "y", "flag": np.False_}
    row = one_row(path, [first | {"none": None, "once": 7}, second | {"none": None, "list": torch.arange(2)}])
    assert (row["a"], row["b"], row["c"], row["once"]) == (1.5, 2.5, 3, 7)
    assert (row["text"], row["none"], row["list"]) == ("y", None, [0, 1])
    assert row["flag"] is False


@pytest.mark.parametrize("shape", [(), (1,)])
def test_values_changed_after_the_step_are_logged_as_they_were(path, shape):
    values = {"number": 0, "tensor": torch.zeros(shape), "array": np.zeros(1), "nested": {"n": 0}}
    with Recorder(path) as rec:
        for _ in range(3):
            rec.step(**values)
            for key in ("number", "tensor", "array"):
                values[key] += 1
            values["nested"]["n"] += 1
    (row,) = read_metrics(path)
    assert [row[key] for key in values] == [1, 1, 1, {"n": 2}]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_no_graph_is_kept(path, shape):
    weight = torch.ones(shape, requires_grad=True)
    alive = weakref.ref(weight)
    with Recorder(path) as rec:
        rec.step(loss=weight * 3)
        del weight
        gc.collect()
        assert alive() is None
    assert read_metrics(path)[0]["loss"] == 3


def test_a_tensor_on_another_device_is_not_read_until_the_window_closes(path):
    # Reading a tensor on the meta device raises, which shows the moment when it happens.
    with Recorder(path, log_interval=3) as rec:
        rec.step(loss=torch.ones((), device="meta"))
        rec.step(loss=torch.ones((), device="meta"))
        with pytest.raises(NotImplementedError, match="meta tensor"):
            rec.step(loss=torch.ones((), device="meta"))


def test_loss_is_weighted_by_trained_tokens_and_a_peak_is_a_maximum(path):
    steps = [
        {"loss": 10.0, "trained_tokens": 1, "peak_memory": 30},
        {"loss": torch.tensor(2.0), "trained_tokens": torch.tensor(9), "peak_memory": 10},
        {"loss": math.nan, "trained_tokens": 0},
    ]
    row = one_row(path, steps)
    assert (row["loss"], row["peak_memory"], row["trained_tokens"]) == (2.8, 30, 10)


def test_declared_reductions_are_used(path):
    steps = [dict.fromkeys(["a", "b", "c", "d", "lr"], value) for value in (1, 6, 2)]
    row = one_row(path, steps, reductions={"a": "sum", "b": "max", "c": "last"})
    assert [row[key] for key in steps[0]] == [9, 6, 2, 3, 2]


def test_nan_and_infinity_read_back_from_strict_json(path):
    steps = [
        {"loss": 1.0, "peak": 1.0},
        {"loss": math.nan, "peak": math.nan, "up": math.inf, "down": -math.inf},
    ]
    row = one_row(path, steps)
    assert math.isnan(row["loss"])
    assert math.isnan(row["peak"])
    assert (row["up"], row["down"]) == (math.inf, -math.inf)
    for line in path.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_no_key_of_the_callers_can_spoil_the_log(path):
    row = one_row(path, [{"step": 77, "_kind": "header", "self": 1, "name": "x"}])
    assert (row["step"], row["self"], row["name"]) == (1, 1, "x")


def test_what_was_not_measured_is_none(path):
    with Recorder(path, device="cpu") as rec:
        assert rec.summary().train == PhaseCost(None, None, None)
        rec.step()
    summary, (row,) = rec.summary(), read_metrics(path)
    assert {summary.tokens, summary.samples, summary.tokens_per_second, summary.train.energy_joules} == {None}
    assert {row["loss"], row["epoch"], row["tokens_per_second"], row["mfu"], row["energy_joules"]} == {None}


def test_an_error_leaves_the_rows_and_costs_so_far(path, clock):
    rec = Recorder(path, clock=clock)

    def train():
        with rec:
            clock.tick(2)
            rec.step(loss=1.0, tokens=5)
            with rec.phase("test"):
                clock.tick(3)
                raise MemoryError

    with pytest.raises(MemoryError):
        train()
    summary = rec.summary()
    assert (summary.steps, summary.tokens, summary.train.seconds, summary.phases["test"].seconds) == (
        1,
        5,
        2,
        3,
    )
    assert read_log(path).summary == summary
    assert len(read_metrics(path)) == 1


def test_smoothing_is_for_display_only(path):
    with Recorder(path, log_interval=1, smooth_window=2) as rec:
        assert rec.smoothed == {}
        for loss in (9.0, 4.0, 2.0):
            rec.step(loss=loss, lr=loss, tokens=10)
    assert [rec.smoothed[key] for key in ("loss", "lr", "step", "tokens")] == [3, 2, 3, 30]
    assert [row["loss"] for row in read_metrics(path)] == [9, 4, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_interval": 0}, "log_interval"),
        ({"smooth_window": 1.5}, "smooth_window"),
        ({"reductions": {"a": "maxx"}}, "Did you mean 'max'"),
        ({"reductions": {"tokens": "mean"}}, "always summed"),
        ({"console_fields": ["acc"]}, "key, label, format"),
        ({"peak_flops": 0}, "positive"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"state": {"steps": 3}}, "TrainState"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(path, options, message):
    with pytest.raises(InputError, match=message), Recorder(path, **options):
        pass
    assert not path.exists()


def test_a_count_that_is_no_count_is_refused(path):
    with pytest.raises(InputError, match="tokens is how many"):
        one_row(path, [{"tokens": torch.tensor([3, 4])}])


def test_a_recorder_that_is_not_open_says_so(path):
    rec = Recorder(path)
    with pytest.raises(InputError, match="not open"):
        rec.step()
    assert rec.summary().steps == 0
    with rec:
        pass
    with pytest.raises(InputError, match="entered once"), rec:
        pass
