"""Hand runs to a launcher as it has room, and see each to its end."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tuneoff.errors import DamagedError, InputError
from tuneoff.spec import RunSpec
from tuneoff.store import AWAITED, Result, RunFolder, StudyFolder
from tuneoff.store.scores import read_test_scores
from tuneoff.study.launch import Job, Launcher
from tuneoff.study.progress import Display
from tuneoff.study.sink_warnings import SinkWarnings

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Agenda:
    ready: Sequence[RunSpec]
    later: Sequence[RunSpec] = ()
    """Runs like those that will follow once others have ended. They only count towards the time left."""


class Ledger:
    """Which runs the folder holds already."""

    def __init__(self, folder: StudyFolder, *, retry_failed: bool = False) -> None:
        self.folder = folder
        self.attempted: set[str] = set()
        self._to_repeat = AWAITED | ({"failed", "out_of_memory"} if retry_failed else set())
        self._done: dict[str, Result] = {}
        self._runs: dict[str, RunFolder] = {}

    def run_for(self, spec: RunSpec) -> RunFolder:
        """Looked up once, since that lists every run, and each agenda asks for all of them."""
        if spec.id not in self._runs:
            self._runs[spec.id] = self.folder.run_for(spec)
        return self._runs[spec.id]

    def result(self, spec: RunSpec) -> Result:
        """A damaged run counts as pending, and so is done again."""
        if spec.id in self._done:
            return self._done[spec.id]
        run = self.run_for(spec)
        try:
            result = run.read_result()
            if result.status == "done":
                run.read_spec()
                if result.test_items and len(read_test_scores(run).ids) != result.test_items:
                    return Result(status="pending")
                self._done[spec.id] = result
        except DamagedError:
            return Result(status="pending")
        return result

    def waiting(self, specs: Sequence[RunSpec]) -> list[RunSpec]:
        """Each run once: two candidates with the same settings share theirs."""
        distinct: dict[str, RunSpec] = {}
        for spec in specs:
            if spec.id not in self.attempted and self.result(spec).status in self._to_repeat:
                distinct.setdefault(spec.id, spec)
        return list(distinct.values())


class Dispatcher:
    def __init__(self, ledger: Ledger, launcher: Launcher, display: Display) -> None:
        self.ledger = ledger
        self.launcher = launcher
        self.display = display
        self._jobs: dict[Job, RunSpec] = {}
        self._ended: list[RunSpec] = []
        self._sink_warnings: dict[Job, SinkWarnings] = {}

    def work_off(self, agenda: Callable[[], Agenda]) -> None:
        """The agenda is asked again whenever a run has ended, since its result may decide what follows."""
        try:
            while self._start(agenda()):
                self._wait_for_one()
        except BaseException:
            self._stop()
            raise

    def _start(self, agenda: Agenda) -> bool:
        """Returns whether anything is under way."""
        waiting = self.ledger.waiting(agenda.ready)
        self.display.expect([*waiting, *agenda.later])
        for spec in waiting:
            folder = self.ledger.run_for(spec)
            folder.reset(spec)
            sink_warnings = SinkWarnings(folder.log)
            job = self.launcher.start(spec, folder)
            if job is None:
                break
            self._jobs[job] = spec
            self._sink_warnings[job] = sink_warnings
            self.ledger.attempted.add(spec.id)
            self.display.start(spec)
        return bool(self._jobs)

    def _wait_for_one(self) -> None:
        while not (ended := [job for job in self._jobs if job.has_ended()]):
            self.display.update({spec.id: job.progress() for job, spec in self._jobs.items()})
            self._show_sink_warnings()
            time.sleep(_POLL_SECONDS)
        self._show_sink_warnings()
        for job in ended:
            self._ended.append(spec := self._jobs.pop(job))
            result = self.ledger.result(spec)
            if result.bad_input and result.status == "canceled":
                raise self.ledger.folder.unwritable(str(result.cause))
            if result.bad_input and spec.role == "baseline":
                self._forget(result.cause)
                raise InputError(str(result.cause))
            self.display.finish(spec, result)

    def _show_sink_warnings(self) -> None:
        for job, spec in self._jobs.items():
            for warning in self._sink_warnings[job].read_new() if spec.sinks else ():
                self.display.warn(f"{spec.label}: {warning}")

    def _forget(self, cause: str | None) -> None:
        """Every run would meet this fault, and none should be remembered as failed once it is mended."""
        for spec in self._ended:
            if self.ledger.result(spec).cause == cause:
                self.ledger.run_for(spec).reset(spec)

    def _stop(self) -> None:
        try:
            with suppress(KeyboardInterrupt, OSError):
                for job in self._jobs:
                    job.interrupt()
                if self._jobs:
                    self.display.say("Saving and stopping. Press Ctrl-C again to stop without saving.")
                self._let_them_save()
                self._show_sink_warnings()
        finally:
            for job in self._jobs:
                with suppress(OSError):
                    job.kill()
                    job.has_ended()

    def _let_them_save(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while left := [job for job in self._jobs if not job.has_ended()]:
            if time.monotonic() > deadline and all(job.progress().phase != "checkpoint" for job in left):
                return
            time.sleep(_POLL_SECONDS)
