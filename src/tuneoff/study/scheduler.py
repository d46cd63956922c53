"""Hand jobs to a launcher as it has room, and see each to its end."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tuneoff.errors import InputError
from tuneoff.files import why_unwritable
from tuneoff.jobs.score import score_run
from tuneoff.sources import answer
from tuneoff.spec import JobSpec, RunSpec
from tuneoff.store import AWAITED, JobFolder, Progress, Store
from tuneoff.study.launch import Launcher, Worker
from tuneoff.study.plan import Plan
from tuneoff.study.progress import Display
from tuneoff.study.sink_warnings import SinkWarnings
from tuneoff.study.uncut import cut_stored_outputs

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 30


class Scheduler:
    """Tries each job at most once. What needs no model, it does itself."""

    def __init__(self, store: Store, plan: Plan, display: Display, *, retry_failed: bool = False) -> None:
        self.store = store
        self.started: list[JobSpec] = []
        """The jobs that were given a worker, or were answered here."""
        self.scored = 0
        """How many runs only had to be scored."""
        self._metrics = plan.metrics
        self._ready = {run.id: each for each in plan.ready for run in each.runs}
        self.display = display
        self._retry_failed = retry_failed
        self._tried: set[str] = set()
        self._workers: dict[Worker, tuple[JobSpec, SinkWarnings]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._workers)

    def unfinished(self, specs: Iterable[JobSpec]) -> list[JobSpec]:
        """The jobs still to try, each once: two candidates with the same settings share theirs."""
        repeated = AWAITED | ({"failed", "out_of_memory"} if self._retry_failed else set())
        distinct: dict[str, JobSpec] = {}
        for spec in specs:
            if spec.id not in self._tried and self.store.result(spec).status in repeated:
                distinct.setdefault(spec.id, spec)
        return list(distinct.values())

    def prepare(self, specs: Iterable[JobSpec]) -> Iterator[tuple[JobSpec, JobFolder]]:
        """Prepare these unfinished jobs in turn, and yield those that need a worker and can have one now.

        A run waits while another is doing its training, and then takes over that one's weights.
        """
        busy = {
            spec.source.id
            for spec, _ in self._workers.values()
            if isinstance(spec, RunSpec) and spec.training
        }
        for spec in specs:
            if not isinstance(spec, RunSpec):
                yield spec, self.store.prepare(spec)
            elif spec.source.id not in busy and (folder := self._prepare_run(spec)):
                busy |= {spec.source.id} if spec.training else set()
                yield spec, folder

    def _prepare_run(self, spec: RunSpec) -> JobFolder | None:
        """The run's folder, unless what is stored settles the run without a worker."""
        folder = self.store.prepare(spec)
        if folder.read_result().status == "pending":
            if "predict" in folder.missing_stages(spec):
                cut_stored_outputs(spec, self.store)
            if not folder.missing_stages(spec):
                self.score(spec)
            elif spec.tokens:
                return folder
            else:
                self._answer(spec, folder)
        self._tried.add(spec.id)
        self.display.skip(spec)
        self._stop_at_bad_input(spec)
        return None

    def _answer(self, spec: RunSpec, folder: JobFolder) -> None:
        """Carry out a run that needs no model, in this process."""
        ready = self._ready[spec.id]
        self.started.append(spec)
        self.display.start(spec)

        def advance(done: int, total: int) -> None:
            self.display.update({spec.id: Progress(phase="test", done=done, total=total)})

        outputs = ready.outputs[spec.seed] if ready.outputs else None
        result = answer(spec, ready.task, folder, advance, outputs)
        if result.status == "done":
            folder.write_stage(spec, "predict", result)
            result = score_run(spec, folder, self._metrics)
        folder.write_result(result)
        self.display.finish(spec, result)

    def score(self, spec: RunSpec) -> None:
        """Score a run whose predictions are stored, in this process."""
        folder = self.store.prepare(spec)
        folder.write_result(score_run(spec, folder, self._metrics))
        self.scored += 1

    def start(self, specs: Sequence[JobSpec], launcher: Launcher, later: Sequence[JobSpec] = ()) -> bool:
        """Start as many jobs as there is room for. Returns whether any is under way."""
        waiting = self.unfinished(specs)
        self.display.expect([*waiting, *later])
        for spec, folder in self.prepare(waiting):
            sink_warnings, note = SinkWarnings(folder.log), self.reuse_note(spec)
            if (worker := launcher.start(spec, folder)) is None:
                break
            self._workers[worker] = spec, sink_warnings
            self._tried.add(spec.id)
            self.started.append(spec)
            if note:
                self.display.say(note)
            self.display.start(spec)
        return bool(self._workers)

    def reuse_note(self, spec: JobSpec) -> str | None:
        """What to tell the user of a prepared run that was trained before."""
        if not isinstance(spec, RunSpec):
            return None
        if not any(folder.read_stage(spec, "train") for folder in self.store.same_training(spec)):
            return None
        if self.store.folder(spec).has_weights(spec):
            return f"{spec.label} trains nothing: its stored weights are used."
        return f"{spec.label} is trained again: its weights are needed, and were discarded or are damaged."

    def wait(self) -> None:
        """Wait until a job has ended."""
        while not (ended := [worker for worker in self._workers if worker.has_ended()]):
            self.display.update({spec.id: worker.progress() for worker, (spec, _) in self._workers.items()})
            self._show_sink_warnings()
            time.sleep(_POLL_SECONDS)
        self._show_sink_warnings()
        for worker in ended:
            spec, _ = self._workers.pop(worker)
            self._stop_at_bad_input(spec)
            self.display.finish(spec, self.store.result(spec))

    def _stop_at_bad_input(self, spec: JobSpec) -> None:
        """Raise if the job met a fault that every other would meet too."""
        result = self.store.result(spec)
        if result.bad_input and result.status == "canceled":
            reason = why_unwritable(OSError(result.cause))
            raise self.store.study.unwritable(reason) if reason else InputError(str(result.cause))
        if result.bad_input and isinstance(spec, RunSpec) and spec.baseline:
            # No job should be remembered as failed once the fault is mended.
            for other in [spec, *self.started]:
                if self.store.result(other).cause == result.cause:
                    self.store.folder(other).reopen()
            raise InputError(str(result.cause))

    def _show_sink_warnings(self) -> None:
        for spec, sink_warnings in self._workers.values():
            for warning in sink_warnings.read_new() if isinstance(spec, RunSpec) and spec.sinks else ():
                self.display.warn(f"{spec.label}: {warning}")

    @contextmanager
    def stopping_workers(self) -> Iterator[None]:
        """If the block raises, ask the workers to save, and then end them."""
        try:
            yield
        except BaseException:
            with suppress(KeyboardInterrupt, OSError):
                self._let_them_save()
            raise
        finally:
            for worker in self._workers:
                with suppress(OSError):
                    worker.kill()
                    worker.has_ended()

    def _let_them_save(self) -> None:
        for worker in self._workers:
            worker.interrupt()
        if self._workers:
            self.display.say("Saving and stopping. Press Ctrl-C again to stop without saving.")
        deadline = time.monotonic() + _GRACE_SECONDS
        while left := [worker for worker in self._workers if not worker.has_ended()]:
            if time.monotonic() > deadline and all(each.progress().phase != "checkpoint" for each in left):
                break
            time.sleep(_POLL_SECONDS)
        self._show_sink_warnings()
