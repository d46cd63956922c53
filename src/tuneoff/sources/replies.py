"""What counts as an answer in a server's response."""

import json
from typing import Any

from tuneoff.errors import InputError
from tuneoff.files import value_at
from tuneoff.store.versioned import Record
from tuneoff.tasks.examples import ToolCall, Turn
from tuneoff.tasks.scoring.reasoning import without_thinking

_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class Reply(Record):
    text: str
    cut_off: bool = False
    still_thinking: bool = False
    """Whether the length limit or a stop string ended it before the answer began."""


class UnansweredError(InputError):
    """A request got no answer, which is not a wrong one."""

    def __init__(self, cause: str, *, is_lasting: bool = False, ends_all: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting
        """Whether the same request would always fail."""
        self.ends_all = ends_all
        """Whether other requests would fail too, for now."""


def read_reply(response: Any) -> Reply | None:
    """What the model wrote, which may be nothing or a refusal. None if the server did not get that far."""
    choices = value_at(response, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    finish, message = value_at(choice, "finish_reason"), value_at(choice, "message")
    if finish in _BROKEN_OFF or value_at(choice, "error"):
        return None
    content = value_at(choice, "text") if message is None else value_at(message, "content")
    said = _text(content) or _text(value_at(message, "refusal"))
    text = Turn("assistant", said, calls=_calls(value_at(message, "tool_calls"))).text

    has_thought = bool(
        value_at(message, "reasoning_content")
        or value_at(message, "reasoning")
        or value_at(response, "usage", "completion_tokens_details", "reasoning_tokens")
    )
    # A null with no sign that the model ran is how gateways report a fault behind them.
    has_run = content is not None or has_thought or value_at(response, "usage", "completion_tokens")
    if not (text or finish in ("length", "content_filter") or (finish and has_run)):
        return None
    is_blank = finish != "content_filter" and not without_thinking(text).strip()
    # Some vendors hide all signs of reasoning, but for the tokens that it used up.
    has_thought = has_thought or bool(text.strip()) or (finish == "length" and not text)
    return Reply(
        text=text.encode(errors="replace").decode(),  # A length limit can split an emoji.
        cut_off=finish == "length",
        still_thinking=is_blank and has_thought,
    )


def _text(content: Any) -> str:
    """A message's content, which is text or a list of parts."""
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if value_at(part, "type") == "text")
    return content if isinstance(content, str) else ""


def _calls(given: Any) -> tuple[ToolCall, ...]:
    functions = [value_at(call, "function") for call in given] if isinstance(given, list) else []
    return tuple(
        ToolCall("", _text(value_at(function, "name")), _arguments(value_at(function, "arguments")))
        for function in functions
    )


def _arguments(given: Any) -> str:
    """A call's arguments, spelled as references have them. Broken JSON is the model's mistake, and stays."""
    try:
        return json.dumps(
            json.loads(given) if given and isinstance(given, str) else given or {}, ensure_ascii=False
        )
    except (ValueError, RecursionError):
        return str(given)
