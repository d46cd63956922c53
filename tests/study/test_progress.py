import io

import pytest
from rich.console import Console

from tuneoff.store import Progress, Result
from tuneoff.study.forecast.time_left import TimeLeft
from tuneoff.study.progress import Display

from studies import plan


@pytest.fixture
def specs(study, tmp_path):
    candidate = {"name": "[red]lora", "method": "lora"}
    return plan(study(candidates=[candidate], seeds=3), tmp_path).candidates[0].runs()


def test_time_left_comes_from_the_pace_at_first_and_then_from_whole_runs(specs):
    now = 0
    estimate = TimeLeft(lambda _: 1, lambda: now)
    estimate.start(specs[0])
    assert estimate.seconds_left(specs[1:]) is None
    for done in (10, 20):
        now = 10 + done
        estimate.observe(specs[0].id, Progress(phase="train", done=done, total=100))
    assert estimate.seconds_left(specs[1:]) == 80 + 2 * 110
    now = 150
    estimate.finish(specs[0], typical=True)
    estimate.start(specs[1])
    now = 200
    assert estimate.seconds_left(specs[2:]) == 100 + 150


def test_the_first_few_outputs_of_a_test_do_not_set_the_pace(specs):
    now = 0
    estimate = TimeLeft(lambda _: 1, lambda: now)
    estimate.start(specs[0])
    now = 60
    estimate.finish(specs[0], typical=True)
    estimate.start(specs[1])
    for now, done in ((100, 1), (101, 2)):  # noqa: B007
        estimate.observe(specs[1].id, Progress(phase="test", done=done, total=400))
    assert estimate.seconds_left([]) == 19
    now = 110
    estimate.observe(specs[1].id, Progress(phase="test", done=101, total=400))
    assert estimate.seconds_left([]) == pytest.approx(29.9)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_gets_a_live_line_and_a_log_plain_ones(specs, terminal, monkeypatch):
    monkeypatch.setattr("tuneoff.study.progress._LIVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("tuneoff.study.progress._PLAIN_INTERVAL_SECONDS", 0)
    shown = io.StringIO()
    with Display(Console(file=shown, force_terminal=terminal, _environ={"TERM": "xterm"})) as display:
        display.expect(specs)
        display.start(specs[0])
        for done in (1, 2):
            display.update({specs[0].id: Progress(phase="train", done=done, total=9)})
        display.finish(specs[0], Result(status="done", score=0.5))
    for words in ("[1/3] [red]lora seed 0", "train 2/9", "left in all", "exact 0.500"):
        assert words in shown.getvalue()
    assert ("\x1b" in shown.getvalue()) == terminal


def test_a_finished_run_calls_f1_word_overlap_as_the_table_does(specs):
    run = specs[0].model_copy(update={"metric": specs[0].metric.model_copy(update={"name": "f1"})})
    with Display(Console(file=(said := io.StringIO()), force_terminal=False)) as display:
        display.start(run)
        display.finish(run, Result(score=0.5))
    assert "word overlap 0.500" in said.getvalue()
