"""Measure a run in laps, and charge each lap to the steps or to the phases that are open."""

from collections.abc import Callable

from tuneoff.telemetry.costs import UNMEASURED, PhaseCost, in_sequence
from tuneoff.telemetry.meters import Memory, Meter


class Stopwatch:
    """Measures the cost of the open window and of each phase.

    Time outside any phase belongs to the step that ends it, so time after the last step is not counted.
    """

    def __init__(self, meter: Meter, clock: Callable[[], float]) -> None:
        self.meter = meter
        self.window = UNMEASURED
        self.memory = Memory(None, None, None)
        self.phases: dict[str, PhaseCost] = {}
        # When the latest step ended, or None if none has in this lap. The Recorder sets it.
        self.step_ended: float | None = None
        self._clock = clock
        # Each open phase's name, the cost of this visit, and the memory that was reserved on entry.
        self._open: list[tuple[str, PhaseCost, int | None]] = []
        self._next_step = UNMEASURED
        meter.synchronize()
        meter.reset_peak()
        self._joules = meter.energy_joules()
        self._started = clock()

    def lap(self) -> None:
        """Wait for the device, charge the lap that ends here, and start the next."""
        called = self._clock()
        self.meter.synchronize()
        ended = self._clock()
        self.memory = self.meter.memory()
        self.meter.reset_peak()
        joules = self.meter.energy_joules()
        spent = None if joules is None or self._joules is None else joules - self._joules
        lap = PhaseCost(ended - self._started, self.memory.peak_bytes, spent)

        if self._open:
            self._open = [(name, in_sequence(cost, lap), held) for name, cost, held in self._open]
            for name in dict.fromkeys(name for name, _, _ in self._open):
                self.phases[name] = in_sequence(self.phases.get(name, UNMEASURED), lap)
        if self.step_ended is not None:
            # The wait for the device was for these steps' work. What the host did after them was not.
            after = called - self.step_ended
            steps = PhaseCost(ended - self._started - after, self.memory.peak_bytes, spent)
            self.window = in_sequence(self.window, in_sequence(self._next_step, steps))
            self._next_step = PhaseCost(after)
        elif not self._open:
            self._next_step = in_sequence(self._next_step, lap)
        self._started, self._joules, self.step_ended = ended, joules, None

    def restart_lap(self) -> None:
        """Leave out the time of this lap so far, which went into logging."""
        self._started = self._clock()

    def close_window(self) -> PhaseCost:
        """Return the cost of the window's steps, and start a new window."""
        self.lap()
        cost, self.window = self.window, UNMEASURED
        return cost

    def enter_phase(self, name: str) -> None:
        self.lap()
        self._open.append((name, UNMEASURED, self.memory.reserved_bytes))

    def leave_phase(self) -> PhaseCost:
        """End the innermost phase, and return what this visit to it cost."""
        try:
            self.lap()
        finally:
            _, cost, held = self._open.pop()
        # Allocators keep what the phase has freed, and the next steps' peak would start from there.
        if (self.memory.reserved_bytes or 0) > (held or 0):
            self.meter.release()
            self.meter.reset_peak()
        return cost
