"""Import the libraries once, and fork a worker for each job. Linux only.

The study's side is in `study/launch/forks.py`. multiprocessing's fork server would not do: it has one
environment for all GPUs, runs the user's script again, and skips the exit hooks in which trackers finish.
"""

import ctypes
import os
import signal
import sys
from array import array
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tuneoff.store import JobFolder

_PR_SET_PDEATHSIG = 1
_HARMLESS_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")
# Arrow's allocator starts this thread, and has handlers of its own for a fork.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
_PF_EXITING = 4
_PRESENT_FILE_PAGE = 1 << 63 | 1 << 61


def serve(descriptor: int, warm_up: Callable[[bool], object]) -> JobFolder:
    """Fork for each job that arrives on this socket, one at a time. Returns its folder, only in the worker.

    The study sends a folder and the argument for `warm_up`. It is answered ("pid", number) when the worker
    starts, and ("status", number) when it has ended. If a fork would be unsafe, this process exits instead.
    With None for the folder, it only warms up.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))  # Die with the study.
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as study:
        while True:
            path, adapters = study.recv()
            if path is None:
                warm_up(adapters)
                continue
            _write_output_to((folder := JobFolder(path)).log)
            warm_up(adapters)
            if obstacles := _open_devices() + _threads():
                sys.exit(f"This worker is not forked, since the imports started {', '.join(obstacles)}.")
            if not (pid := _fork()):
                study.send(("pid", os.getpid()))
                return folder
            _write_output_to(Path(os.devnull))
            study.send(("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def _fork() -> int:
    """Fork a child with as much resident memory as this process, so that its peak is a fresh worker's.

    Linux leaves the libraries' pages, over 100 MB, out of a child's count until the child reads them.
    """
    addresses = _resident_file_pages()
    if not (pid := os.fork()):
        for address in addresses:
            ctypes.string_at(address, 1)
    return pid


def _open_devices() -> list[str]:
    """The devices that this process has open. A GPU's driver opens some, and does not survive a fork."""
    files = (path.resolve() for path in Path("/proc/self/fd").iterdir())
    return sorted({str(file) for file in files if file.is_char_device()}.difference(_HARMLESS_DEVICES))


def _threads() -> list[str]:
    """The threads that a child would lack, and might wait for."""
    if not (pid := os.fork()):  # OpenBLAS ends its pool before any fork, and starts another on demand.
        os._exit(0)
    os.waitpid(pid, 0)
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # It has just ended.
            thread, _, stat = (task / "stat").read_text(errors="replace").partition(" (")
            name, _, fields = stat.rpartition(") ")
            if int(thread) != os.getpid() and not int(fields.split()[6]) & _PF_EXITING:
                names.append(name)
    return [f"a thread ({name})" for name in names if name not in _HARMLESS_THREADS]


def _resident_file_pages() -> "array[int]":
    """The address of each page of a file that counts in this process's resident memory."""
    size, addresses = os.sysconf("SC_PAGE_SIZE"), array("Q")
    with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for mapping in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, inode, *_ = mapping.split()
            if int(inode) and permissions.startswith(b"r"):
                start, end = (int(address, 16) for address in span.split(b"-"))
                entries = array("Q", os.pread(pagemap.fileno(), (end - start) // size * 8, start // size * 8))
                addresses.extend(
                    start + index * size
                    for index, entry in enumerate(entries)
                    if entry & _PRESENT_FILE_PAGE == _PRESENT_FILE_PAGE
                )
    return addresses


def _write_output_to(path: Path) -> None:
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
