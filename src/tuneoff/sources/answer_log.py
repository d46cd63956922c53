"""An endpoint's answers, stored as they arrive so that none is paid for twice."""

import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock

from tuneoff.sources.replies import Reply
from tuneoff.store.versioned import Record


class Answer(Record):
    request: str
    """The digest of what was asked."""
    reply: Reply
    seconds: float
    """Since the answer before it, so that they add up to the time spent, however many were asked at once."""


class AnswerLog:
    """A file that only grows, with a line for each answer. Without a path, they stay in memory."""

    def __init__(self, path: Path | None) -> None:
        self.answers: dict[str, Answer] = {}
        self._path, self._lock = path, Lock()
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError):  # What a kill cut short is asked again.
                answer = Answer.model_validate_json(line)
                self.answers[answer.request] = answer
        self.start_clock()

    def start_clock(self) -> None:
        self._last_at = time.perf_counter()

    def add(self, request: str, reply: Reply) -> None:
        with self._lock:
            answer = Answer(request=request, reply=reply, seconds=time.perf_counter() - self._last_at)
            self.start_clock()
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a+b") as file:
                    file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                    is_torn = file.read(1) not in (b"", b"\n")
                    file.write(
                        b"\n" * is_torn + f"{answer.model_dump_json(exclude_defaults=True)}\n".encode()
                    )
            self.answers[request] = answer
