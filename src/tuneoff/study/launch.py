"""Start a worker process for one run, and see it to its end."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable

from tuneoff.spec import RunSpec
from tuneoff.store import Progress, Result, RunFolder

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 10


def launch(spec: RunSpec, folder: RunFolder, on_progress: Callable[[Progress], None]) -> Result:
    """A fresh process for every run: its memory and time are then its own, and its crash is not ours."""
    folder.reset(spec)
    # The worker finds modules where we do, such as a scorer's beside a script. -P keeps out any others.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)}
    command = [sys.executable, "-P", "-u", "-m", "tuneoff.worker", str(folder.path.absolute())]
    with folder.log.open("wb") as log:
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        try:
            _watch(worker, folder, on_progress)
        except BaseException:
            _stop(worker)
            _close(folder, Result(status="canceled", cause="The study was interrupted."))
            raise
    return _close(folder, Result(status="failed", cause=_cause_of_death(worker.returncode, folder)))


def _watch(
    worker: subprocess.Popen[bytes], folder: RunFolder, on_progress: Callable[[Progress], None]
) -> None:
    while True:
        try:
            worker.wait(_POLL_SECONDS)
            return
        except subprocess.TimeoutExpired:
            on_progress(folder.read_progress() or Progress(phase="start"))


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    try:
        worker.wait(_GRACE_SECONDS)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        worker.kill()
        worker.wait()


def _close(folder: RunFolder, otherwise: Result) -> Result:
    """The worker's own result, or this one if it ended without writing any."""
    if folder.read_result().status == "pending":
        folder.write_result(otherwise)
    return folder.read_result()


def _cause_of_death(status: int, folder: RunFolder) -> str:
    if status >= 0:
        return f"The worker exited with status {status} and no result. See {folder.log.name} in its folder."
    hint = " The kernel does that when memory runs out." if -status == signal.SIGKILL else ""
    return f"The worker was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
