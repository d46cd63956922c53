"""A notebook's progress: one output that is redrawn in place. It needs no widgets."""

from collections import deque
from collections.abc import Mapping
from html import escape
from importlib import import_module
from typing import Any

from tuneoff.report import printable

_MOST_ENDED_LINES = 12


class NotebookPanel:
    """The latest jobs that have ended, above those under way."""

    def __init__(self) -> None:
        self._ended: deque[str] = deque(maxlen=_MOST_ENDED_LINES)
        self._handle: Any = None

    def add(self, line: str) -> None:
        """Show a line for a job that has ended."""
        self._ended.append(line)
        self.show({})

    def show(self, under_way: Mapping[str, float | None], footer: str = "") -> None:
        """Redraw, with a bar for each line that is under way. It is at a share, or None for an unknown."""
        if not (self._handle or self._ended or under_way):
            return
        lines = [(line, "") for line in self._ended]
        for line, share in under_way.items():
            lines.append((line, "<progress></progress> " if share is None else _bar(share)))
        lines += [(footer, "")] if footer else []
        html = "".join(f"<div>{bar}{escape(printable(line))}</div>" for line, bar in lines)
        bundle = {
            "text/plain": "\n".join(printable(line) for line, _ in lines),
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>',
        }
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = import_module("IPython.display").display(bundle, raw=True, display_id=True)


def _bar(share: float) -> str:
    return f'<progress value="{share:.3f}"></progress> '
