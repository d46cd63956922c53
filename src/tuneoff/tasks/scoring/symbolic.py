"""The `math` scorer: symbolic equality, by math-verify."""

import re
import signal
import threading
from typing import Any

from tuneoff.errors import TuneoffError, import_extra
from tuneoff.tasks.scoring.number import before_next_question, marked_statement
from tuneoff.tasks.scoring.score import UNPARSED, Score

_PROSE = re.compile(r"(?:^|\s)[A-Za-z]{3,}(?:[\s,]|$)")


def score_math(output: str, reference: str) -> Score:
    math_verify = import_extra("math_verify", "math")
    if threading.current_thread() is not threading.main_thread():
        raise TuneoffError("The math scorer works only on the main thread, as its time limits use signals.")
    given = _parse(math_verify, output)
    if not given:
        return UNPARSED
    expected = _parse(math_verify, reference)
    return Score(float(math_verify.verify(expected, given, timeout_seconds=_timeout_seconds())))


def _parse(math_verify: Any, text: str) -> Any:
    """Parse a text's final answer. math-verify needs delimiters around LaTeX, and does not know `####`."""
    text = before_next_question(text)
    statement = (marked_statement(text) or text).strip().removesuffix(".")
    delimited = any(mark in statement.replace("\\$", "") for mark in ("$", "\\(", "\\["))
    if not delimited and statement and not _PROSE.search(statement):
        statement = f"${statement}$"
    return math_verify.parse(statement, parsing_timeout=_timeout_seconds())


def _timeout_seconds() -> int | None:
    """The time limit for one step. On Windows math-verify would fail to set one, and score 0."""
    return 5 if hasattr(signal, "SIGALRM") else None
