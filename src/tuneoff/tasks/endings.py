"""Where an output ends. Every source follows this one rule, whether its text is generated or given."""

import json
import re

from tuneoff.spec.sources import GenerateSpec
from tuneoff.tasks.scoring.reasoning import CLOSING, OPENING, THOUGHT, without_thinking

LINE_BREAK = re.compile(r"[\r\n]")
_LINE = re.compile(rf"(?:{THOUGHT.pattern}|[^\r\n])++", re.DOTALL)
"""A line, with the whole of any thought that opens in it."""
_FENCE = re.compile(r"`{3,}|~{3,}(?=[\w+-]*[\r\n])")
_BRACKET = re.compile(r"[{\[]")
_JSON = json.JSONDecoder(parse_int=str)
_MOST_BRACKETS_TRIED = 50


def cut_output(text: str, settings: GenerateSpec) -> str:
    """The text before the first stop string and, under `one_line`, before the line break after its answer."""
    text = text[: min((text.index(stop) for stop in settings.stop if stop in text), default=None)]
    return text[: _answer_end(text + "\n")] if settings.one_line else text


def has_ended_its_line(text: str) -> bool:
    """Whether a text that is still being written holds the line break after its answer."""
    whole_lines = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    return _answer_end(whole_lines) is not None


def _answer_end(lines: str) -> int | None:
    """Where the line break after the answer is, or None if the answer goes on beyond these whole lines."""
    closing = CLOSING.search(lines)
    opened_by_prompt = closing and not OPENING.search(lines, 0, closing.start())
    for line in _LINE.finditer(lines, closing.end() if closing and opened_by_prompt else 0):
        if answer := without_thinking(line[0]).strip():
            start = lines.rfind(answer, *line.span())  # Not found if a thought interrupts the answer.
            last = line.end() if start < 0 else max(line.end(), _block_end(lines, start, line.end()))
            line_break = LINE_BREAK.search(lines, last)
            return line_break.start() if line_break else None
    return None


def _block_end(lines: str, start: int, line_end: int) -> int:
    """Where a code fence or JSON that opens in the answer's first line ends, or else where that line does."""
    if fence := _FENCE.match(lines, start):
        closing = lines.find(fence[0], fence.end())
        return closing if closing >= 0 else len(lines)
    position = start
    for _ in range(_MOST_BRACKETS_TRIED):
        if not (bracket := _BRACKET.search(lines, position, line_end)):
            break
        try:
            position = _JSON.raw_decode(lines, bracket.start())[1]
        except json.JSONDecodeError as fault:
            # Broken JSON is kept up to its fault. A line that only ends in a bracket, as code does, is none.
            is_json = bracket.start() == start or fault.pos == len(lines)
            position = fault.pos if is_json else min(fault.pos, line_end)
        except RecursionError:
            break
    return max(position, line_end)
