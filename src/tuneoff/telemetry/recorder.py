"""The Recorder: steps go in, and windows, events and phases come out in a log and its sinks."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from tuneoff.distributed import SINGLE_PROCESS, Distributed
from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.telemetry.console import Console, Field, check_fields, rolling_mean
from tuneoff.telemetry.costs import MemoryHistogram, PhaseCost, Summary, in_parallel, per_second
from tuneoff.telemetry.log import VERSION, Kind, LogWriter, Row
from tuneoff.telemetry.meters import Memory, name_of, open_meter, resolve_device
from tuneoff.telemetry.peaks import PeakFlops, data_sheet_peak
from tuneoff.telemetry.provenance import describe_system, package_versions
from tuneoff.telemetry.sinks import Sink, Sinks, as_list, check_sinks
from tuneoff.telemetry.state import COUNTS, Totals, TrainState, add_window, train_cost
from tuneoff.telemetry.stopwatch import Stopwatch
from tuneoff.telemetry.values import JSON_SCALARS, plain, snapshot
from tuneoff.telemetry.window import Reduction, Reductions, merge_tallies, reduced, tally_steps


class Recorder:
    """Measures a training loop into a JSON Lines file, with one row for every `log_interval` steps.

        with Recorder("metrics.jsonl", sinks=["console"]) as rec:
            for batch in batches:
                ...
                rec.step(loss=loss, samples=8, tokens=900, trained_tokens=70, lr=lr)

    The clock starts on entry, and whatever happens outside a phase counts towards the next step.

    Args:
        smooth_window: how many rows the console and `smoothed` average over. The log is never smoothed.
        sinks: objects with `log(values, step=)`, and "console", "wandb", "tensorboard" or "mlflow".
        device: such as "cpu" or "cuda:0". None means the accelerator in use on entry, or else the CPU.
        flops_per_token: needed for MFU, and may be set later as an attribute.
        peak_flops: one device's peak, for MFU. None looks the device up among the data sheets.
        reductions: "mean", "sum", "max" or "last" for keys of your own.
        console_fields: (key, label, format) for each value of your own on the console line.
        state: the `state` of an earlier Recorder, to carry on from.
        distributed: whether every rank of the `torch.distributed` job has this Recorder.
    """

    def __init__(
        self,
        path: StrPath,
        log_interval: int = 10,
        smooth_window: int = 1,
        sinks: Iterable[str | Sink] = (),
        clock: Callable[[], float] = time.perf_counter,
        *,
        run_name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        device: str | None = None,
        total_steps: int | None = None,
        total_epochs: float | None = None,
        flops_per_token: float | None = None,
        peak_flops: float | PeakFlops | None = None,
        reductions: Mapping[str, Reduction] | None = None,
        console_fields: Sequence[Field] = (),
        state: TrainState | None = None,
        distributed: bool = True,
    ) -> None:
        for name, count in (("log_interval", log_interval), ("smooth_window", smooth_window)):
            if type(count) is not int or count < 1:
                raise InputError(f"{name} is a whole number of at least 1, not {count!r}.")
        if not isinstance(state, TrainState | None):
            raise InputError(f"state is a TrainState, not {state!r:.60}. See TrainState.from_dict and .load.")
        self._sinks = as_list(sinks)
        check_sinks(self._sinks)
        check_fields(console_fields)

        self.flops_per_token = flops_per_token
        self._path = Path(path)
        self._log_interval = log_interval
        self._clock = clock
        self._device = device
        self._distributed = distributed
        self._peak = peak_flops if isinstance(peak_flops, PeakFlops | None) else PeakFlops(peak_flops)
        self._reductions = Reductions(reductions or {})
        self._console = Console(console_fields, total_steps, total_epochs)
        self._about = {"run_name": run_name, "settings": settings or {}, "total_steps": total_steps}
        state = state or TrainState()
        self._totals = {key: value for key, value in asdict(state).items() if value or key not in COUNTS}
        self._step = state.steps
        self._steps: list[dict[str, Any]] = []
        self._rows: deque[Row] = deque(maxlen=smooth_window)
        self._memory = MemoryHistogram()
        self._stopwatch: Stopwatch | None = None
        self._writer: LogWriter | None = None
        self._open_sinks: Sinks | None = None
        self._recording = False

    def __enter__(self) -> Self:
        if self._stopwatch:
            raise InputError("A Recorder is entered once. To carry on, give its state to a new one.")
        device = resolve_device(self._device)
        self._peak = self._peak or data_sheet_peak(name_of(device))
        self._dist = Distributed.current() if self._distributed else SINGLE_PROCESS
        with ExitStack() as resources:
            meter = open_meter(device)
            resources.callback(meter.close)
            if self._dist.is_main:
                self._writer = LogWriter(self._path)
                resources.callback(self._writer.close)
                header = self._header(device, self._writer.earlier_header)
                self._writer.write("header", header)
                self._open_sinks = Sinks(self._sinks, self._path, header, self._console)
            self._stopwatch = Stopwatch(meter, self._clock)
            self._resources = resources.pop_all()
        self._recording = True
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        failed = error_type is not None
        # A device that has failed may fail again when it is read, and must not hide the first error.
        with self._resources, suppress(*([Exception] if failed else [])):
            try:
                self._running().lap()
                # After an error the other ranks may never come, so there is no waiting for them.
                if self._dist.size == 1 or (not failed and Distributed.current().size > 1):
                    self.flush()
                self._write("summary", asdict(self.summary()))
            finally:
                self._recording = False
                if self._open_sinks:
                    self._open_sinks.close(failed)

    def step(self, /, **values: Any) -> None:
        """Count one optimizer step. Tensors are not read until the window closes.

        `samples`, `tokens`, `trained_tokens`, `computed_tokens` and `accumulation_steps` are this step's
        counts on this rank, and `loss` is the mean over its trained tokens. Any other key is yours.
        """
        self._running().step_ended = self._clock()
        for key, value in values.items():
            if type(value) not in JSON_SCALARS:
                values[key] = snapshot(value)
        self._steps.append(values)
        self._step += 1
        if self._step % self._log_interval == 0:
            self.flush()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Measure a block apart from the steps. Visits to one name add up."""
        self._running().enter_phase(name)
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self._end_phase(name)
            raise
        self._end_phase(name)

    def log(self, /, **values: Any) -> None:
        """Write an event, such as a validation loss, at the current step. Only rank 0's values are kept."""
        stopwatch = self._running()
        stopwatch.lap()
        event = plain(values)
        self._write("event", {"time": time.time(), **event, "step": self._step})
        if self._open_sinks:
            self._open_sinks.log(event, self._step, lambda: event)
        stopwatch.restart_lap()

    def flush(self) -> None:
        """Close the window now, if it holds a step. In a distributed job every rank must call this."""
        stopwatch = self._running()
        if not self._steps:
            return
        cost = stopwatch.close_window()
        steps, self._steps = self._steps, []
        tallies = tally_steps(steps, self._reductions)
        if self._dist.size > 1:
            every_tally, every_cost = zip(*self._dist.all_gather((tallies, cost)), strict=True)
            tallies, cost = merge_tallies(every_tally), in_parallel(every_cost)
        values = reduced(tallies)
        self._totals = add_window(self._totals, len(steps), values, cost)
        if cost.peak_memory_bytes:
            self._memory.add(cost.peak_memory_bytes)

        row = self._row(len(steps), values, cost, stopwatch.memory)
        self._rows.append(row)
        self._write("window", row)
        if self._open_sinks:
            self._open_sinks.log(row, self._step, lambda: self.smoothed)
        stopwatch.restart_lap()

    def reset_peak_memory(self) -> None:
        """Leave out the peak since the last row, event or phase, as after a step that ran out of memory."""
        self._running().meter.reset_peak()

    @property
    def smoothed(self) -> dict[str, Any]:
        """The latest row, if any, with its means and rates averaged over `smooth_window` rows."""
        return rolling_mean(self._rows, {key for key, how in self._reductions.items() if how == "mean"})

    @property
    def state(self) -> TrainState:
        """The running totals, to put in a checkpoint. In a distributed job, call `flush` first."""
        return TrainState(**self._totals_now())

    def summary(self) -> Summary:
        """The run so far, at any time. It never waits for other ranks."""
        totals = self._totals_now()
        return Summary(
            steps=totals["steps"],
            samples=totals.get("samples"),
            tokens=totals.get("tokens"),
            trained_tokens=totals.get("trained_tokens"),
            computed_tokens=totals.get("computed_tokens"),
            tokens_per_second=totals["tokens_per_second"],
            train=train_cost(totals),
            phases=dict(self._stopwatch.phases) if self._stopwatch else {},
            memory=self._memory.stats(),
        )

    def _running(self) -> Stopwatch:
        if not self._recording or self._stopwatch is None:
            raise InputError("This Recorder is not open. Use it inside `with Recorder(...) as rec:`.")
        return self._stopwatch

    def _totals_now(self) -> Totals:
        """The totals with the open window's steps added."""
        values = {}
        with suppress(RuntimeError):  # What is known so far outlives a device that has failed.
            if self._recording:
                self._running().lap()
            # Reading any other key could mean gathering a sharded tensor from the other ranks.
            counted = [{key: step.get(key) for key in (*COUNTS, "epoch")} for step in self._steps]
            values = reduced(tally_steps(counted, self._reductions))
        cost = self._stopwatch.window if self._stopwatch else PhaseCost()
        return add_window(self._totals, len(self._steps), values, cost)

    def _end_phase(self, name: str) -> None:
        cost = self._running().leave_phase()
        self._write("phase", {"name": name, "step": self._step, "time": time.time(), **asdict(cost)})
        self._running().restart_lap()

    def _write(self, kind: Kind, row: Row) -> None:
        if self._writer:
            self._writer.write(kind, row)

    def _header(self, device: str, earlier: Row) -> Row:
        header = {
            "version": VERSION,
            # Trackers find their run again by this, so it outlasts a resume.
            "log_id": earlier["log_id"] if earlier and self._step else uuid.uuid4().hex[:16],
            "step": self._step,
            "time": time.time(),
            **self._about,
            "log_interval": self._log_interval,
            "versions": package_versions(),
            "hardware": {
                "device": device,
                "device_name": name_of(device),
                "processes": self._dist.size,
                "peak_flops": self._peak,
                **describe_system(),
            },
        }
        return dict(plain(header))

    def _row(self, steps: int, values: Row, cost: PhaseCost, memory: Memory) -> Row:
        seconds = cost.seconds or 0.0
        mfu = source = None
        computed = per_second(values.get("computed_tokens") or values.get("tokens"), seconds)
        if computed and self.flops_per_token and self._peak:
            mfu = computed * self.flops_per_token / (self._peak.flops_per_second * self._dist.size)
            source = self._peak.source
        row = {
            "step": self._step,
            "epoch": None,
            "time": time.time(),
            "loss": None,
            "window_steps": steps,
            "step_seconds": seconds / steps,
            "steps_per_second": per_second(steps, seconds),
            "samples_per_second": per_second(values.get("samples"), seconds),
            "tokens_per_second": per_second(values.get("tokens"), seconds),
            "mfu": mfu,
            "mfu_peak": source,
            "allocated_memory_bytes": memory.allocated_bytes,
            "reserved_memory_bytes": memory.reserved_bytes,
            "peak_memory_bytes": cost.peak_memory_bytes,
            "energy_joules": cost.energy_joules,
            **values,
            **{key: self._totals[key] for key in COUNTS if key in self._totals},
        }
        row["step"] = self._step  # Readers order rows by it, so no value of the caller's may replace it.
        return row
