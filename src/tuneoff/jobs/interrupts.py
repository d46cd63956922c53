"""Ctrl-C and SIGTERM, held back until the training can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    asked = False

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within the block a signal only sets `asked`."""
        # Only the main thread gets signals, and only it may say how.
        signals = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        handlers = {number: signal.signal(number, self._ask) for number in signals}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _ask(self, *_: object) -> None:
        self.asked = True
