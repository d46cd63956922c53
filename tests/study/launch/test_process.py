"""The real worker's start and end, around an engine that only does what a test says."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from textwrap import indent
from unittest.mock import Mock

import pytest

from tuneoff.store import Store, StudyFolder
from tuneoff.study.launch import process

from processes import PATIENCE_SECONDS, wait_for
from studies import plan

ENGINE = """
import atexit, os, signal, sys, time, types
from tuneoff import worker
from tuneoff.store import Result

def execute(folder):
{}

sys.modules["tuneoff.jobs.execute"] = types.SimpleNamespace(execute=execute)
worker._warm_up = lambda adapters: None
worker._EXIT_SECONDS = 0.1
worker._exit(worker.main(sys.argv[1:]))
"""
SAVES_WHEN_INTERRUPTED = """
try:
    print("training")
    while True:
        time.sleep(pause)
except KeyboardInterrupt:
    time.sleep(0.5)  # A second interruption would land here.
    folder.write_result(result := Result(status="canceled", cause="Saved."))
    return result
"""


@pytest.fixture
def spec(study, tmp_path):
    return plan(study(), tmp_path).untrained


@pytest.fixture
def folder(spec, tmp_path):
    folder = Store(StudyFolder(tmp_path)).folder(spec)
    folder.reset(spec)
    return folder


@pytest.fixture(params=["afresh", "forked"])
def start(request, spec, folder, monkeypatch):
    if request.param == "forked" and sys.platform != "linux":
        pytest.skip("only Linux forks")
    with ExitStack() as ending:

        def start(body, study_pid=None):
            program = [sys.executable, "-u", "-c", ENGINE.format(indent(body, "    "))]
            monkeypatch.setattr(process, "_command", lambda _: program)
            with monkeypatch.context() as patch:
                patch.setattr(os, "getpid", Mock(return_value=study_pid or os.getpid()))
                server = (
                    ending.enter_context(closing(process.start_server({})))
                    if request.param == "forked"
                    else None
                )
                job = process.WorkerProcess(spec, folder, 10 * PATIENCE_SECONDS, {}, server)
            ending.callback(job.kill)
            return job

        yield start


@pytest.mark.parametrize(
    "system", ["pause = 10**6", "pause = 0.01; del signal.pthread_kill"], ids=["posix", "windows"]
)
def test_an_interrupted_worker_saves_without_being_sent_a_signal(start, folder, monkeypatch, system):
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda *_: pytest.fail("On Windows this kills."))
    job = start(system + SAVES_WHEN_INTERRUPTED)
    wait_for(folder.log.read_text)
    job.interrupt()
    wait_for(job.has_ended)
    assert folder.read_result().cause == "Saved."
    assert not folder.stop_request.exists()


def test_a_rank_that_is_stopped_between_its_tasks_gives_torchrun_no_reason_to_kill_the_others(start, folder):
    job = start("print('waiting'); time.sleep(10**6)")
    wait_for(folder.log.read_text)
    job.interrupt()
    wait_for(job.has_ended)
    assert (job._process.returncode, folder.read_result().status) == (0, "canceled")


def test_a_request_to_stop_outlasts_the_workers_start_but_not_the_attempt(spec, folder):
    folder.stop_request.touch()
    folder.reopen()
    assert folder.stop_request.exists()
    folder.reset(spec)
    assert not folder.stop_request.exists()


def test_a_worker_ends_with_its_study_even_before_anyone_has_waited_for_that(start, folder):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as study:
        job = start("print('training'); time.sleep(10**6)", study_pid=study.pid)
        wait_for(folder.log.read_text)
        study.kill()
        wait_for(job.has_ended)
    assert "status 130" in folder.read_result().cause


def test_a_worker_whose_study_died_before_it_started_ends(folder):
    with subprocess.Popen([sys.executable, "-c", ""]) as study:
        pass
    command = [sys.executable, "-m", "tuneoff.worker", folder.path, "--study", str(study.pid)]
    assert subprocess.run(command, timeout=PATIENCE_SECONDS).returncode == 130
    assert folder.read_result().status == "pending"


def test_a_crash_is_explained_where_there_is_no_sigkill(start, folder, monkeypatch):
    job = start("os._exit(3)")
    with monkeypatch.context() as patch:
        patch.delattr(signal, "SIGKILL")
        wait_for(job.has_ended)
    assert "exited with status 3" in folder.read_result().cause


def test_the_log_takes_any_text_whatever_the_code_page(start, folder, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    wait_for(start("print('\\u65e5\\u672c'); os._exit(0)").has_ended)
    assert folder.log.read_text(encoding="utf-8") == "日本\n"


def test_an_exit_hook_that_hangs_does_not_keep_the_worker(start, folder):
    body = """
atexit.register(time.sleep, 10**6)
folder.write_result(result := Result(status="diverged"))
return result
"""
    wait_for(start(body).has_ended)
    assert folder.read_result().status == "diverged"
