"""The real `tuneoff` command in a process of its own, and ways to watch it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import yaml

from tuneoff.store import StudyFolder

TUNEOFF = [sys.executable, "-m", "tuneoff"]
PATIENCE_SECONDS = 240


def study_file(settings, folder):
    path = folder / "study.yaml"
    path.write_text(yaml.safe_dump(settings))
    return path


def start(*arguments, **options):
    command = [*TUNEOFF, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    """Its exit status, the JSON that it printed, if any, and its messages."""
    try:
        printed, said = process.communicate(timeout=PATIENCE_SECONDS)
    finally:
        process.kill()
    return process.returncode, json.loads(printed) if printed.startswith("{") else printed, said


def wait_for(condition, interval=0.005):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(interval)
    return found


def run_in_phase(out, phase, done=0):
    """The folder of a run that has come this far in this phase, if there is one."""
    for run in StudyFolder(out).jobs():
        if (progress := run.read_progress()) and progress.phase == phase and progress.done >= done:
            return run
    return None


def workers_of(process):
    return [each for each in _running_the_worker(process) if not _is_server(each)]


def servers_of(process):
    return [each for each in _running_the_worker(process) if _is_server(each)]


def _running_the_worker(process):
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if {"tuneoff.worker", "--serve"} & set(_arguments(child))]


def _is_server(process):
    """A forked worker has its server's arguments, but not a session of its own."""
    with suppress(ProcessLookupError):
        return "--serve" in _arguments(process) and os.getsid(process.pid) == process.pid
    return False


def _arguments(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
