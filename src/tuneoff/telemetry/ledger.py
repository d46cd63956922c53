"""Cutting a run into stretches, and charging each to the steps or to the phases that are open."""

from collections.abc import Callable

from tuneoff.telemetry.costs import UNMEASURED, PhaseCost, in_sequence
from tuneoff.telemetry.meters import Memory, Meter


class Ledger:
    """Time outside any phase belongs to the step that ends it, so time after the last step is nobody's."""

    def __init__(self, meter: Meter, clock: Callable[[], float]) -> None:
        self.phases: dict[str, PhaseCost] = {}
        self.window = UNMEASURED
        self.memory = Memory(None, None, None)
        # When the latest step ended, or None if none has since the last cut. The Recorder sets it.
        self.step_ended: float | None = None
        self._meter = meter
        self._clock = clock
        self._open: list[tuple[str, PhaseCost, int | None]] = []
        self._next_step = UNMEASURED
        meter.synchronize()
        meter.reset_peak()
        self._joules = meter.energy_joules()
        self._started = clock()

    def cut(self) -> None:
        """Wait for the device, and charge the stretch since the last cut."""
        called = self._clock()
        self._meter.synchronize()
        ended = self._clock()
        self.memory = self._meter.memory()
        self._meter.reset_peak()
        joules = self._meter.energy_joules()
        spent = None if joules is None or self._joules is None else joules - self._joules
        stretch = PhaseCost(ended - self._started, self.memory.peak_bytes, spent)

        if self._open:
            self._open = [(name, in_sequence(cost, stretch), held) for name, cost, held in self._open]
        if self.step_ended is not None:
            # The wait for the device was for these steps' work. What the host did after them was not.
            after = called - self.step_ended
            steps = PhaseCost(ended - self._started - after, self.memory.peak_bytes, spent)
            self.window = in_sequence(self.window, in_sequence(self._next_step, steps))
            self._next_step = PhaseCost(after)
        elif not self._open:
            self._next_step = in_sequence(self._next_step, stretch)
        self._started, self._joules, self.step_ended = ended, joules, None

    def skip(self) -> None:
        """Charge nobody for the time since the last cut, which went into logging."""
        self._started = self._clock()

    def reset_peak(self) -> None:
        """Forget how much memory was held since the last cut."""
        self._meter.reset_peak()

    def take_window(self) -> PhaseCost:
        """The cost of the steps since this was last called."""
        self.cut()
        cost, self.window = self.window, UNMEASURED
        return cost

    def enter(self, name: str) -> None:
        self.cut()
        self._open.append((name, UNMEASURED, self.memory.reserved_bytes))

    def leave(self) -> PhaseCost:
        """End the innermost phase, and return what this visit to it cost."""
        try:
            self.cut()
        finally:
            name, cost, held = self._open.pop()
            if all(name != outer for outer, _, _ in self._open):
                self.phases[name] = in_sequence(self.phases.get(name, UNMEASURED), cost)
        # Allocators keep what the phase has freed, and the next steps' peak would start from there.
        if (self.memory.reserved_bytes or 0) > (held or 0):
            self._meter.release()
            self._meter.reset_peak()
        return cost

    def phases_so_far(self) -> dict[str, PhaseCost]:
        """`phases`, with those that are still open counted up to the last cut."""
        outermost = {name: cost for name, cost, _ in reversed(self._open)}
        return self.phases | {
            name: in_sequence(self.phases.get(name, UNMEASURED), cost) for name, cost in outermost.items()
        }
