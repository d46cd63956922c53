"""A model's chat template, and what it does, found by trying it on small chats."""

import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from tuneoff.errors import InputError
from tuneoff.tasks.examples import ToolCall, Turn
from tuneoff.tasks.tokens.encoding import Encoder, any_of, decode

MARK = "Zq7marked7qZ"
"""Text that no template alters and no row holds."""

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# Templates that print today's date would give new tokens, and so new runs, every day.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FIXED_DAY = date(2025, 1, 1)

_USER, _REPLY = Turn("user", "Hello"), Turn("assistant", MARK)
_CALL = ToolCall("call00001", "look_up", json.dumps({"query": MARK}))
_CALLING = Turn("assistant", "", calls=(_CALL,))
_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string", "description": "What to find"}}}
_FUNCTION = {"name": "look_up", "description": "Find a thing", "parameters": _PARAMETERS}
_TOOL = json.dumps({"type": "function", "function": _FUNCTION})


class TemplateError(InputError):
    """The chat template refused a chat."""


class ChatTemplate:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.is_plain = not encoder.tokenizer.chat_template
        """Whether the model has no template, and ours stands in."""
        if MARK not in self._attempt([_USER, _REPLY]):
            raise InputError(
                "The model's chat template cannot write a question and its reply as text. "
                "Correct the template, or use a model for text."
            )

        self.keeps_system = MARK in self._attempt([Turn("system", MARK), _USER], prompting=True)
        self.keeps_tools = "look_up" in self._attempt([_USER], [_TOOL], prompting=True)

        last = self._token_in(self.render([_USER, _REPLY]).partition(MARK)[2])
        gap = self._attempt([_USER, _REPLY, _USER], prompting=True).partition(MARK)[2]
        # Some templates have no end-of-turn token, and a reply ends at the token that opens the next turn.
        earlier = self._token_in(gap.partition(_USER.content)[0])
        self.stops = list(dict.fromkeys([last or earlier or encoder.eos, encoder.eos]))
        """The tokens that end a last reply, the usual one first."""
        self.keeps_calls = self._keeps_calls()
        if self.keeps_calls:
            after_call = self._attempt([_USER, _CALLING], [_TOOL]).partition(MARK)[2]
            if not any_of(self.stops).search(after_call):
                self.stops += encoder.special.findall(after_call)[-1:]
        self.ends = any_of([*self.stops, *filter(None, [earlier])])
        """Finds the token that ends an earlier reply."""

    @property
    def source(self) -> str | dict[str, str]:
        """What makes a tokenizer's own `apply_chat_template` write the prompts that training saw."""
        tokenizer = self._encoder.tokenizer
        if self.is_plain:
            # `apply_chat_template` leaves BOS to the template.
            opening = decode(tokenizer, self._encoder.opening)
            return (f"{{{{ {opening!r} }}}}" if opening else "") + _PLAIN_TEMPLATE
        if isinstance(tokenizer.chat_template, dict):
            return {name: _on_fixed_day(source) for name, source in tokenizer.chat_template.items()}
        return _on_fixed_day(tokenizer.chat_template)

    def render(self, turns: Sequence[Turn], tools: Sequence[str] = (), *, prompting: bool = False) -> str:
        tokenizer = self._encoder.tokenizer
        try:
            definitions = [json.loads(tool) for tool in tools] or None
            source = _PLAIN_TEMPLATE if self.is_plain else tokenizer.get_chat_template(tools=definitions)
            text: str = tokenizer.apply_chat_template(
                [_message(turn) for turn in turns],
                tools=definitions,
                chat_template=_on_fixed_day(source),
                add_generation_prompt=prompting,
                tokenize=False,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(f"the model's chat template refuses it ({error})") from error
        return text

    def _keeps_calls(self) -> bool:
        """Whether a call and its result are both written, with no stop token before the call."""
        result = Turn("tool", "Found it", answers=_CALL)
        text = self._attempt([_USER, _CALLING, result, Turn("assistant", "Done")], [_TOOL])
        lead_in, found, rest = text.rpartition(_USER.content)[2].partition(MARK)
        before_reply = self.render([_USER, _REPLY]).rpartition(_USER.content)[2].partition(MARK)[0]
        stop = self.stops[0]
        return bool(found) and result.content in rest and lead_in.count(stop) <= before_reply.count(stop)

    def _attempt(self, turns: Sequence[Turn], tools: Sequence[str] = (), *, prompting: bool = False) -> str:
        try:
            return self.render(turns, tools, prompting=prompting)
        except TemplateError:
            return ""

    def _token_in(self, text: str) -> str | None:
        """The first special token, or failing that the first token added to the vocabulary."""
        added = self._encoder.tokenizer.get_added_vocab()
        found = self._encoder.special.search(text) or any_of(filter(str.strip, added)).search(text)
        return found[0] if found else None


def _on_fixed_day(source: str) -> str:
    return _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), source)


def _message(turn: Turn) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.content}
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.loads(call.arguments)},
            }
            for call in turn.calls
        ]
    if turn.answers:
        message |= {"tool_call_id": turn.answers.id, "name": turn.answers.name}
    return message
