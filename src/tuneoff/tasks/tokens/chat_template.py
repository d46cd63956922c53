"""A model's chat template, and what it does, found by trying it on small chats."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from tuneoff.errors import InputError
from tuneoff.tasks.chats import REASONING_KEYS
from tuneoff.tasks.examples import ToolCall, Turn
from tuneoff.tasks.scoring.reasoning import open_thought, split_thought
from tuneoff.tasks.tokens.encoding import Encoder, any_of, decode

MARK = "Zq7marked7qZ"
"""Text that no template alters and no row holds."""
THINKING_NOTE = "The chat template's thinking is switched on, since the training replies have reasoning."
"""Stored with the tokens, where an export looks for these very words to switch its own template."""

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
# Templates that print today's date would give new tokens, and so new runs, every day.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FIXED_DAY = date(2025, 1, 1)

_INLINE_THOUGHT = re.compile(
    r"(\s*<think>)(.*?)(</think>)(.*)|()(.*?)(</think>(?=\n)|(?<=\n)</think>)(.*)", re.DOTALL
)
# The variables that switch thinking, each with its value for off and for on.
_SWITCHES = {
    "enable_thinking": (False, True),
    "thinking": (False, True),
    "reasoning_effort": ("none", "high"),
}

_USER, _REPLY = Turn("user", "Hello"), Turn("assistant", MARK)
_THOUGHT = "Let me see"
_THINKING = Turn("assistant", f"<think>\n{_THOUGHT}\n</think>\n\n{MARK}")
_CALL = ToolCall("call00001", "look_up", json.dumps({"query": MARK}))
_CALLING = Turn("assistant", "", calls=(_CALL,))
_PARAMETERS = {"type": "object", "properties": {"query": {"type": "string", "description": "What to find"}}}
_FUNCTION = {"name": "look_up", "description": "Find a thing", "parameters": _PARAMETERS}
_TOOL = json.dumps({"type": "function", "function": _FUNCTION})


class TemplateError(InputError):
    """The chat template refused a chat."""


def inline_thought(reply: str) -> tuple[str, ...]:
    """A row's reply as its opening tag, thought, closing tag and answer. Any but the last may be empty."""
    found = _INLINE_THOUGHT.match(reply) if "</think>" in reply else None
    return tuple(part for part in found.groups() if part is not None) if found else ("", "", "", reply)


class ChatTemplate:
    """Renders chats. With `thinking`, a template that does not let the model think by default is told to."""

    def __init__(self, encoder: Encoder, *, thinking: bool = False) -> None:
        self._encoder = encoder
        self._preamble, self._thought_key, self._text_is_thought = "", None, False
        self.is_plain = not encoder.tokenizer.chat_template
        """Whether the model has no template, and ours stands in."""
        if MARK not in self.attempt([_USER, _REPLY]):
            raise InputError(
                "The model's chat template cannot write a question and its reply as text. "
                "Correct the template, or use a model for text."
            )

        if thinking:
            self._preamble = self._thinking_switch()
        self.notes = [THINKING_NOTE] if self._preamble else []
        # Gemma takes a thought only beside a tool call, if at all, so its tags cannot be found by trying.
        is_gemma = "<channel|>" in str(encoder.tokenizer.chat_template)
        self.thought_tags = (
            ("<|channel>thought", "\n<channel|>") if is_gemma else ("<think>", "\n</think>\n\n")
        )
        """What goes around a thought that the template leaves out."""
        self._thought_key = REASONING_KEYS[0] if is_gemma else self._find_thought_key()
        # gpt-oss writes the text beside a call as a thought, and refuses a second one.
        self._text_is_thought = bool(self._thought_key) and not self.attempt(
            [_USER, replace(_THINKING, calls=(_CALL,))], [_TOOL]
        )

        self.keeps_system = MARK in self.attempt([Turn("system", MARK), _USER], prompting=True)
        self.keeps_tools = "look_up" in self.attempt([_USER], [_TOOL], prompting=True)

        ending = self.render([_USER, _REPLY]).partition(MARK)[2]
        gap = self.attempt([_USER, _REPLY, _USER], prompting=True).partition(MARK)[2]
        last = self._token_in(ending)
        if last and last in self.attempt([_USER, _THINKING]).partition(_THOUGHT)[2].partition(MARK)[0]:
            # It ends the thought too, so generation must go on to the next one.
            ending, gap = ending.replace(last, ""), gap.replace(last, "")
            last = self._token_in(ending)
        # Some templates have no end-of-turn token, and a reply ends at the token that opens the next turn.
        earlier = self._token_in(gap.partition(_USER.content)[0])
        self.stops = list(dict.fromkeys([last or earlier or encoder.eos, encoder.eos]))
        """The tokens that end a last reply, the usual one first."""
        self.keeps_calls = self._keeps_calls()
        if self.keeps_calls:
            after_call = self.attempt([_USER, _CALLING], [_TOOL]).partition(MARK)[2]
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
            return {name: self._adapted(source) for name, source in tokenizer.chat_template.items()}
        return self._adapted(tokenizer.chat_template)

    def render(
        self, turns: Sequence[Turn], tools: Sequence[str] = (), *, prompting: bool = False, **variables: Any
    ) -> str:
        tokenizer = self._encoder.tokenizer
        try:
            definitions = [json.loads(tool) for tool in tools] or None
            source = _PLAIN_TEMPLATE if self.is_plain else tokenizer.get_chat_template(tools=definitions)
            text: str = tokenizer.apply_chat_template(
                [self._message(turn) for turn in turns],
                tools=definitions,
                chat_template=self._adapted(source),
                add_generation_prompt=prompting,
                tokenize=False,
                **variables,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(f"the model's chat template refuses it ({error})") from error
        return text

    def attempt(self, turns: Sequence[Turn], tools: Sequence[str] = (), **options: Any) -> str:
        """Render a chat, or return nothing if the template refuses it."""
        try:
            return self.render(turns, tools, **options)
        except TemplateError:
            return ""

    def _adapted(self, source: str) -> str:
        return self._preamble + _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), source)

    def _thinking_switch(self) -> str:
        """A line of Jinja that makes thinking the default, where it is off."""
        default = self.attempt([_USER], prompting=True)
        for name, values in _SWITCHES.items():
            off, on = (self.attempt([_USER], (), prompting=True, **{name: value}) for value in values)
            if on and default == off != on and not open_thought(default):
                return f"{{% set {name} = {name} | default({values[1]!r}) %}}\n"
        return ""

    def _find_thought_key(self) -> str | None:
        """The key of a message that takes its thought, unless `<think>` tags in the content do as well."""
        inline = self.attempt([_USER, _THINKING])
        for key in REASONING_KEYS:
            self._thought_key = key
            keyed = self.attempt([_USER, _THINKING])
            thought, answer = split_thought(keyed.rpartition(_USER.content)[2])
            if _THOUGHT in thought and MARK in answer:
                same_tags = inline.count("</think>") == keyed.count("</think>")
                return None if _THOUGHT in inline and same_tags else key
        return None

    def _keeps_calls(self) -> bool:
        """Whether a call and its result are both written, with no stop token before the call."""
        result = Turn("tool", "Found it", answers=_CALL)
        text = self.attempt([_USER, _CALLING, result, Turn("assistant", "Done")], [_TOOL])
        lead_in, found, rest = text.rpartition(_USER.content)[2].partition(MARK)
        before_reply = self.render([_USER, _REPLY]).rpartition(_USER.content)[2].partition(MARK)[0]
        stop = self.stops[0]
        return bool(found) and result.content in rest and lead_in.count(stop) <= before_reply.count(stop)

    def _token_in(self, text: str) -> str | None:
        """The first special token, or failing that the first token added to the vocabulary."""
        added = self._encoder.tokenizer.get_added_vocab()
        found = self._encoder.special.search(text) or any_of(filter(str.strip, added)).search(text)
        return found[0] if found else None

    def _message(self, turn: Turn) -> dict[str, Any]:
        message: dict[str, Any] = {"role": turn.role, "content": turn.content}
        if self._thought_key and turn.role == "assistant":
            _, thought, closed, answer = inline_thought(turn.content)
            if closed and turn.calls and self._text_is_thought:
                thought, answer = f"{thought.strip()}\n\n{answer.strip()}", ""
            if closed:
                message["content"] = answer.lstrip()
            if thought.strip():
                message[self._thought_key] = thought.strip()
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
