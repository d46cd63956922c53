"""Measure a job, report its progress, and let it be interrupted."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal

import torch

from tuneoff.backends import Choice
from tuneoff.store import Backend, Checkpoint, JobFolder, Progress, Result, TokenCounts
from tuneoff.telemetry import Recorder, other_gpu_processes
from tuneoff.telemetry.costs import UNMEASURED, PhaseCost, in_sequence
from tuneoff.toolkit import ParameterCount, describe_environment, device_name
from tuneoff.train.distributed import Distributed

Task = Literal["train", "generate"]
"""What a backend is chosen for. That of `train` computes every loss."""
Advance = Callable[[int, int], None]
"""Told how many examples are done, and out of how many."""

_PROGRESS_INTERVAL_SECONDS = 0.5


class Monitor:
    """One worker's measurements. They add to those in the checkpoint that it resumes from."""

    def __init__(
        self,
        folder: JobFolder,
        recorder: Recorder,
        dist: Distributed,
        device: torch.device,
        resumed: Checkpoint | None = None,
    ) -> None:
        self.folder = folder
        self.recorder = recorder
        self.dist = dist
        self.device = device
        self.resumed = resumed
        self.interrupted = False
        self.parameters: ParameterCount | None = None
        self.float16_overflow: str | None = None
        self._backends: dict[Task, Result] = {}
        self._reported_at, self._reported_phase = -math.inf, ""
        self._start_stage(resumed or Checkpoint(step=0), {})

    def _start_stage(self, earlier: Checkpoint, phases_so_far: dict[str, PhaseCost]) -> None:
        self._started_at, self._started = datetime.now(UTC), time.perf_counter()
        self._earlier, self._phases_before, self._retries = earlier, phases_so_far, list(earlier.retries)
        self._other_processes = other_gpu_processes(str(self.device))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        with self.recorder.phase(name):
            self.report(Progress(phase=name))
            yield

    def report(self, progress: Progress) -> None:
        overdue = time.monotonic() - self._reported_at > _PROGRESS_INTERVAL_SECONDS
        if self.dist.is_main and (overdue or progress.phase != self._reported_phase):
            self._reported_at, self._reported_phase = time.monotonic(), progress.phase
            self.folder.write_progress(progress)

    def advance(self, phase: str) -> Advance:
        def advance(done: int, total: int) -> None:
            self.report(Progress(phase=phase, done=done, total=total))
            # Several processes stop only between steps, where they can all agree to.
            if self.interrupted and self.dist.size == 1:
                raise KeyboardInterrupt

        return advance

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Within the block, Ctrl-C and SIGTERM only set `interrupted`."""
        in_main_thread = threading.current_thread() is threading.main_thread()  # No other may set handlers.
        handlers = {
            number: signal.signal(number, lambda *_: setattr(self, "interrupted", True))
            for number in ((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())
        }
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def note_backend(self, task: Task, choice: Choice[Any]) -> None:
        fallbacks = choice.forgone | ({task: choice.fallback} if choice.fallback else {})
        self._backends[task] = Result(backend=Backend(**{task: choice.name}), fallbacks=fallbacks)

    def note_shortage(self, sentence: str) -> None:
        """Record what was made smaller for lack of memory. A failed attempt does not count in the peak."""
        print(sentence)
        self.recorder.reset_peak_memory()
        if sentence not in self._retries:
            self._retries.append(sentence)

    def checkpoint(self, step: int) -> Checkpoint:
        """The stage's costs so far, over all attempts."""
        phases = dict(self._earlier.phases)
        for name, phase in self.recorder.summary().phases.items():
            if phase != (before := self._phases_before.get(name, UNMEASURED)):
                phases[name] = in_sequence(phases.get(name, UNMEASURED), _since(before, phase))
        return Checkpoint(
            step=step,
            telemetry=self.recorder.state.to_dict(),
            phases=phases,
            total_seconds=self._earlier.total_seconds + time.perf_counter() - self._started,
            retries=tuple(self._retries),
        )

    def end_stage(self, *tasks: Task) -> Result:
        """What the work since the last call cost, where it ran, and on which backends for these tasks."""
        costs = self.checkpoint(0)
        others = [self._other_processes, other_gpu_processes(str(self.device))]
        result = Result(
            started_at=self._started_at.isoformat(timespec="seconds"),
            total_seconds=costs.total_seconds,
            phases=costs.phases,
            retries=costs.retries,
            fallbacks={"float16": self.float16_overflow} if self.float16_overflow else {},
            processes=self.dist.size,
            hardware=device_name(self.device),
            device_shared=None if others == [None, None] else any(others),
            provenance=self._environment(),
        )
        self._start_stage(Checkpoint(step=0), self.recorder.summary().phases)
        return Result.combined([result, *(self._backends[task] for task in tasks if task in self._backends)])

    def training_costs(self) -> Result:
        """The size of what is trained, and what its optimizer steps have cost."""
        summary, count = self.recorder.summary(), self.parameters
        result = Result(
            resumed_from_step=self.resumed.step if self.resumed else None,
            trainable_parameters=count.trainable if count else None,
            total_parameters=count.total if count else None,
        )
        if not (summary.tokens and summary.train.seconds):
            return result
        counts = {
            "real": summary.tokens,
            "trained": summary.trained_tokens,
            "computed": summary.computed_tokens,
        }
        return result + Result(
            steps=summary.steps,
            phases={"train": summary.train},
            train_seconds=summary.train.seconds,
            peak_memory_bytes=summary.train.peak_memory_bytes,
            tokens_per_second=summary.tokens / summary.train.seconds,
            tokens=TokenCounts.model_validate(counts),
        )

    def _environment(self) -> dict[str, Any]:
        """Describe the machine. That touches every GPU, so other ranks would look like foreign processes."""
        with suppress(RuntimeError):  # A device that has faulted, whose first error is the one to keep.
            return describe_environment() if self.dist.is_main else {}
        return {}


def _since(earlier: PhaseCost, now: PhaseCost) -> PhaseCost:
    """What was added to a phase's running totals."""
    return PhaseCost(
        now.seconds and now.seconds - (earlier.seconds or 0),
        now.peak_memory_bytes,
        now.energy_joules and now.energy_joules - (earlier.energy_joules or 0),
    )
