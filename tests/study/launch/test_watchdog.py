import pytest

from tuneoff.store import Progress
from tuneoff.study.launch.watchdog import Watchdog


def first_objection(load, progress):
    now = 0
    watchdog = Watchdog(10, lambda: now * load, lambda: now)
    while now < 1000:
        now += 1
        if objection := watchdog.objection(progress(now)):
            return now, objection
    return None, None


@pytest.mark.parametrize(("load", "when", "words"), [(0, 12, "idle"), (0.001, 12, "idle"), (1, 302, "busy")])
def test_a_worker_without_progress_is_given_longer_while_it_computes(load, when, words):
    now, objection = first_objection(load, lambda _: Progress(phase="test"))
    assert now == when
    assert f"test phase, {words}" in objection


def test_slow_steps_and_long_downloads_are_no_hang():
    assert first_objection(1, lambda now: Progress(phase="train", done=now // 250)) == (None, None)
    assert first_objection(0.1, lambda _: Progress(phase="load")) == (None, None)
    assert first_objection(0, lambda _: Progress(phase="load"))[0] == 302
