"""Tell a model's reasoning from its answer, in the forms that chat templates give them."""

import re

_OPENS = r"<think>|\[THINK\]|<\|channel>thought|<seed:think>|<\|START_THINKING\|>"
_CLOSES = r"</think>|\[/THINK\]|<channel\|>|</seed:think>|<\|END_THINKING\|>"
# Others, gpt-oss among them, write the reasoning and the answer as messages of their own.
_OPENS_MESSAGE = r"<\|channel\|>analysis<\|message\|>|to=self<\|message\|>|<\|content_thinking\|>"
_CLOSES_MESSAGE = r"<\|(?:end|eom|end_message)\|>"
_NEXT_MESSAGE = r"<\|start\|>assistant|<\|message_model\|>"

OPENING, CLOSING = re.compile(_OPENS), re.compile(_CLOSES)
THOUGHT = re.compile(
    rf"(?:{_OPENS}|{_OPENS_MESSAGE})(.*?)(?:{_CLOSES}|{_CLOSES_MESSAGE}(?:{_NEXT_MESSAGE})?|\Z)", re.DOTALL
)
"""A thought, with its markup. One that is never closed runs to the end of the text."""
_OPEN_AT_END = re.compile(rf"(?:{_OPENS})\s*\Z")
_ANSWER_START = re.compile(
    r"(?:<\|channel\|>final(?: ?<\|constrain\|>\w+)?|to=user)<\|message\|>"
    r"|<\|(?:content_text|START_RESPONSE)\|>"
)
_ANSWER_END = re.compile(rf"(?:{_CLOSES_MESSAGE}|<\|(?:return|END_RESPONSE)\|>)\s*\Z")


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning and the answer, without their markup. The thought may have been opened by the prompt."""
    *closed, rest = CLOSING.split(text)
    parts = THOUGHT.split(rest)
    thought = "\n".join([*(OPENING.sub("", each) for each in closed), *parts[1::2]])
    return thought.strip(), _ANSWER_END.sub("", _ANSWER_START.split("".join(parts[::2]))[-1])


def without_thinking(text: str) -> str:
    """The answer alone. It is empty if the model never finished its thought."""
    return split_thought(text)[1]


def with_think_tags(text: str) -> str:
    """A text with any other markup of reasoning rewritten to `<think>` tags, as data files have it."""
    if "think>" in text:
        return text
    thought, answer = split_thought(text)
    return f"<think>\n{thought}\n</think>\n\n{answer}" if thought else answer


def open_thought(prompt: str) -> str:
    """The end of a prompt that opens a thought for the model, or nothing."""
    found = _OPEN_AT_END.search(prompt[-100:])
    return found[0] if found else ""
