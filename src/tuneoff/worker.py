"""`python -m tuneoff.worker RUN_DIR`: turn one run's spec into its result, alone or under torchrun."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import psutil

from tuneoff.errors import InputError
from tuneoff.jobs.fork_server import serve
from tuneoff.store import JobFolder

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 10


def main(arguments: list[str]) -> int:
    """Carry out the run in a folder, and return the exit status.

    A study adds `--study PID`, and the worker then stops when that process asks it to, or dies. With
    `--serve SOCKET` in place of a folder, it forks a worker for each folder that the study sends.
    """
    match arguments:
        case [path] if (folder := JobFolder(Path(path))).exists():
            return _work(folder)
        case [path, "--study", pid] if (folder := JobFolder(Path(path))).exists() and pid.isdecimal():
            threading.Thread(target=_follow_study, args=(int(pid), folder), daemon=True).start()
            with suppress(KeyboardInterrupt):
                status = _work(folder)
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Another rank may have seen the request first.
                if not folder.stop_request.exists():
                    return status
            # torchrun answers any other status by killing the other ranks, which may still be saving.
            return 0 if folder.stop_request.exists() else 130
        case ["--serve", socket, "--study", pid] if socket.isdecimal():
            return main([str(serve(int(socket), _warm_up).path), "--study", pid])
    print("Usage: python -m tuneoff.worker RUN_DIR, where RUN_DIR holds a spec.json.", file=sys.stderr)
    return 2


@contextmanager
def _importing() -> Iterator[None]:
    gc.disable()  # Imports make millions of objects and no garbage.
    yield
    gc.freeze()
    gc.enable()


def _warm_up(adapters: bool) -> None:
    """Import what every job does sooner or later or, with `adapters`, every job that has an adapter."""
    with _importing():
        import_module("tuneoff.jobs.execute")
        with suppress(ImportError):  # Arrow imports these as it reads the tokens.
            import_module("pyarrow.compute")
            import_module("pandas")
        if adapters:
            import_module("tuneoff.model.quantization").preload_bitsandbytes()


def _work(folder: JobFolder) -> int:
    try:
        with _importing():
            from tuneoff.jobs.execute import execute
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        status = execute(folder).status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return {"done": 0, "canceled": 130}.get(status, 1)


def _follow_study(pid: int, folder: JobFolder) -> None:
    """Turn the study's request to stop into a SIGTERM, and end this process when the study is gone.

    It polls, because on Windows no other process can send a signal that lets a handler run, and a thread
    that waits on a pipe at stdin blocks the import of numpy.
    """
    with suppress(psutil.NoSuchProcess):
        study, stopping = psutil.Process(pid), False
        while study.is_running() and not (psutil.POSIX and study.status() == psutil.STATUS_ZOMBIE):
            if not stopping and (stopping := folder.stop_request.exists()):
                _signal_main_thread()
            time.sleep(_POLL_SECONDS)
    os._exit(130)


def _signal_main_thread() -> None:
    if hasattr(signal, "pthread_kill") and (thread := threading.main_thread().ident):
        signal.pthread_kill(thread, signal.SIGTERM)  # This also ends a wait, such as for a download.
    else:
        signal.raise_signal(signal.SIGTERM)


def _exit(status: int) -> None:
    """Exit without waiting long for the exit hooks, in which a tracker may wait for its server."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    gc.freeze()  # The last collection would walk through every module and tensor, only to exit.
    sys.exit(status)


if __name__ == "__main__":
    _exit(main(sys.argv[1:]))
