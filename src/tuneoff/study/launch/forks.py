"""Have workers forked by a server that has imported the libraries. Its side is in `jobs/fork_server.py`."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe

import psutil

from tuneoff.store import JobFolder

UNKNOWN_STATUS = 256
"""The exit status of a worker that outlived its server. Only a parent learns the real one."""
_POLL_SECONDS = 0.01


class NotForkedError(Exception):
    """The server ended before it forked the worker, because forking was unsafe or because it died."""


class ForkServer:
    """A server for one worker at a time. `spawn` starts it, given its end of a socket."""

    def __init__(self, spawn: Callable[[int], "subprocess.Popen[bytes]"]) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._process = spawn(theirs.fileno())
        self.pid = self._process.pid
        self.has_forked = False
        """Whether it has forked the last worker that it was asked for."""
        self.for_adapters = False
        """Whether it is to import, from now on, what only jobs with an adapter would."""

    def warm_up(self) -> None:
        """Have it import the libraries now, and not when the first job comes."""
        with suppress(OSError):  # That job finds out.
            self.connection.send((None, self.for_adapters))

    def has_ended(self) -> bool:
        """Ask only between workers, when a live server has nothing to say."""
        return self.connection.closed or self.connection.poll()

    def close(self) -> None:
        """Kill it, and any worker with it."""
        if not self.connection.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self.connection.close()


class Fork:
    """A forked worker, with the methods of a `Popen`. Until the server is warm, `pid` is the server's."""

    def __init__(self, server: ForkServer, folder: JobFolder) -> None:
        self._server = server
        self.pid, server.has_forked = server.pid, False
        self.returncode: int | None = None
        folder.log.touch()
        with suppress(OSError):  # `poll` finds out.
            server.connection.send((folder.path.absolute(), server.for_adapters))

    @property
    def is_waiting(self) -> bool:
        return self.pid == self._server.pid

    def poll(self) -> int | None:
        """The exit status, once there is one. Raises NotForkedError if the worker will never start."""
        try:
            while self.returncode is None and self._server.connection.poll():
                match self._server.connection.recv():
                    case "pid", pid:
                        self.pid, self._server.has_forked = pid, True
                    case "status", status:
                        self.returncode = status
        except (EOFError, OSError) as error:
            if self.is_waiting:
                raise NotForkedError from error
            if not _is_alive(self.pid):  # A worker needs nothing more from its server, and carries on.
                self.returncode = UNKNOWN_STATUS
        return self.returncode

    def kill(self) -> None:
        """Kill the server too, which may be about to fork, or be the one that hangs."""
        self._server.close()
        self.returncode = -signal.SIGKILL

    def wait(self) -> None:
        while _is_alive(self.pid):
            time.sleep(_POLL_SECONDS)


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
