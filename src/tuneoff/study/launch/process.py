"""One run's worker process. Its memory and time are its own, and its crash is not ours."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tuneoff.files import remove, why_unwritable
from tuneoff.spec import JobSpec, RunSpec
from tuneoff.store import JobFolder, Progress, Result
from tuneoff.study.launch.forks import UNKNOWN_STATUS, Fork, ForkServer, NotForkedError
from tuneoff.study.launch.interface import INTERRUPTED
from tuneoff.study.launch.watchdog import Watchdog, family, processor_seconds
from tuneoff.telemetry.delivery import TRACKER_TIMEOUT_SECONDS

_WATCH_SECONDS = 1
_LOG_TAIL_BYTES = 4096
_SIGKILL = 9  # `signal` has no such name on Windows.
_LOOPBACK_INTERFACES = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}


class WorkerProcess:
    """Forked by `server`, which must have the same environment. If none does so, it is started afresh."""

    def __init__(
        self,
        spec: JobSpec,
        folder: JobFolder,
        hang_seconds: float,
        environment: Mapping[str, str],
        server: ForkServer | None = None,
    ) -> None:
        self._folder = folder
        self._ending: Result | None = None
        self._ended = False
        self._kills_before = _kernel_kills()
        self._start_afresh = partial(
            _spawn, spec.processes, [str(folder.path.absolute())], folder.log, environment
        )
        self._process = Fork(server, folder) if server else self._start_afresh()
        # A worker that waits for a tracker's last rows is idle, and has not hung.
        if isinstance(spec, RunSpec) and spec.sinks:
            hang_seconds = max(hang_seconds, 2 * TRACKER_TIMEOUT_SECONDS)
        self._watchdog = Watchdog(hang_seconds, lambda: processor_seconds(self._process.pid))
        self._watched_at = time.monotonic()

    def has_ended(self) -> bool:
        if self._is_running():
            self._watch()
            return False
        if not self._ended:
            self._ended = True
            remove(self._folder.stop_request)
            if self._folder.read_result().status == "pending":
                self._folder.write_result(self._ending or self._post_mortem())
        return True

    def progress(self) -> Progress:
        return self._folder.read_progress() or Progress(phase="start")

    def interrupt(self) -> None:
        self._ending = self._ending or INTERRUPTED
        if self._is_running() and isinstance(self._process, Fork) and self._process.is_waiting:
            self.kill()  # It has nothing to save.
        elif not self._ended:
            self._folder.stop_request.touch()

    def kill(self) -> None:
        self._ending = self._ending or INTERRUPTED
        if self._is_running():
            for process in family(self._process.pid):
                with suppress(psutil.Error):
                    process.kill()
            self._process.kill()
            self._process.wait()

    def _is_running(self) -> bool:
        try:
            return self._process.poll() is None
        except NotForkedError:
            self._process = self._start_afresh()
            return True

    def _watch(self) -> None:
        if time.monotonic() - self._watched_at > _WATCH_SECONDS:
            self._watched_at = time.monotonic()
            if objection := self._watchdog.objection(self.progress()):
                self._ending = self._ending or Result(status="failed", cause=objection)
                self.kill()

    def _post_mortem(self) -> Result:
        """The result of a worker that died without writing one."""
        status, where = self._process.returncode or 0, f"in its {self.progress().phase} phase"
        with self._folder.log.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
            last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if reason := why_unwritable(OSError(last_words)):
            return Result(status="canceled", cause=reason, bad_input=True)
        # torchrun turns its workers' signals into an exit status of its own.
        if status in (-_SIGKILL, 1, UNKNOWN_STATUS) and _kernel_kills() > self._kills_before:
            return Result(
                status="out_of_memory", cause=f"The kernel killed the worker {where}: no memory left."
            )
        if status >= 0:
            how = "ended" if status == UNKNOWN_STATUS else f"exited with status {status}"
            cause = f"The worker {how} {where}. See {self._folder.log.name} in its folder."
        else:
            hint = " The kernel sends that when memory runs out." if -status == _SIGKILL else ""
            cause = f"The worker was ended {where} by signal {-status} ({signal.strsignal(-status)}).{hint}"
        return Result(status="failed", cause=cause)


def start_server(environment: Mapping[str, str]) -> ForkServer:
    """Start a fork server just as a worker is started, since libraries read the environment as they load."""
    nowhere = Path(os.devnull)
    return ForkServer(lambda socket: _spawn(1, ["--serve", str(socket)], nowhere, environment, [socket]))


def _spawn(
    processes: int,
    arguments: list[str],
    log: Path,
    environment: Mapping[str, str],
    descriptors: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    python = {
        # The worker finds modules where we do, such as a scorer's beside a script.
        "PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path),
        "PYTHONSAFEPATH": "1",
        # Windows would write the log in a legacy code page, and raise at any other character.
        "PYTHONIOENCODING": "utf-8:backslashreplace",
    }
    with log.open("ab") as output:
        return subprocess.Popen(
            [*_command(processes), *arguments, "--study", str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            env=_loopback_defaults(processes) | os.environ | python | dict(environment),
            # Ctrl-C reaches it once, from us. The first is for POSIX, and the second for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


def _command(processes: int) -> list[str]:
    worker = ["-m", "tuneoff.worker"]
    if processes == 1:
        return [sys.executable, "-u", *worker]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        *on_loopback,
        *worker,
    ]


def _loopback_defaults(processes: int) -> dict[str, str]:
    if processes == 1:
        return {}
    loopback = _LOOPBACK_INTERFACES.get(sys.platform, "lo")
    return {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}


def _kernel_kills() -> int:
    """How many processes Linux has killed for lack of memory."""
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
