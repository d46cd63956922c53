"""Run the doctor's checks, so that no failure keeps the others from their turn."""

import io
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from tuneoff.model.faults import describe
from tuneoff.study.doctor.checks import CHECKS, NotHereError
from tuneoff.study.doctor.toy import Toy

_LOG_LINES = 30


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    """What was seen, what went wrong, or why this machine has no such path."""
    seconds: float
    log: str | None = None
    """The end of what a failed check printed, with its traceback."""


def run_checks() -> Iterator[Check]:
    """Yield each check as it ends. No file is left behind."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a model this small, more would only wait for each other.
    try:
        with tempfile.TemporaryDirectory(prefix="tuneoff-", ignore_cleanup_errors=True) as folder:
            toy = Toy(Path(folder))
            for name, check in CHECKS.items():
                yield _carry_out(name, check, toy)
    finally:
        torch.set_num_threads(threads)


def _carry_out(name: str, check: Callable[[Toy], str], toy: Toy) -> Check:
    started, log = time.perf_counter(), io.StringIO()
    with redirect_stdout(log), redirect_stderr(log), warnings.catch_warnings(action="ignore"):
        try:
            return Check(name, "passed", check(toy), time.perf_counter() - started)
        except NotHereError as reason:
            return Check(name, "skipped", str(reason), time.perf_counter() - started)
        except Exception as error:
            # A run prints its own traceback, which says more than that of the check that it failed.
            if "Traceback" not in log.getvalue():
                traceback.print_exc()
            end = "\n".join(log.getvalue().splitlines()[-_LOG_LINES:])
            return Check(name, "failed", describe(error), time.perf_counter() - started, end)
