"""Find the replies in a rendered chat, with no help from the template."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tuneoff.tasks.chats import with_system
from tuneoff.tasks.examples import Chat, Turn
from tuneoff.tasks.scoring.reasoning import (
    CLOSING,
    OPENING,
    THOUGHT,
    open_thought,
    split_thought,
    without_thinking,
)
from tuneoff.tasks.tokens.chat_template import MARK, ChatTemplate, TemplateError, inline_thought
from tuneoff.tasks.tokens.encoding import Encoder, any_of
from tuneoff.tasks.tokens.layout import Layout, without_stop

TOOLS_INTRODUCTION = (
    'You may call these tools, by writing {"name": ..., "arguments": ...} between <tool_call> tags:'
)


class ChatLayouts:
    """Lays out chats for one tokenizer, and counts what had to be adapted."""

    def __init__(self, encoder: Encoder, *, thinking: bool) -> None:
        self._encoder = encoder
        self.template = ChatTemplate(encoder, thinking=thinking)
        self._stop = any_of(self.template.stops)
        self._markup = re.compile("|".join(each.pattern for each in (encoder.special, OPENING, CLOSING)))
        self._adapted = Counter[str]()

    @property
    def notes(self) -> list[str]:
        return self.template.notes + [f"{what} ({count:,} chats)." for what, count in self._adapted.items()]

    def lay_out(self, chat: Chat) -> Layout:
        turns, tools = self._adapt(self._escape(chat))
        prompt = self.template.render(turns[:-1], tools, prompting=True)
        last = turns[-1]
        _, thought, closed, answer = inline_thought(last.content)
        if closed and prompt.rstrip().endswith(self.template.thought_tags[1].strip()):
            # The prompt has closed the thought, and a second one must not follow.
            thought, last = "", replace(last, content=answer.lstrip())
        reply, stop = self._last_reply(prompt, (*turns[:-1], last), tools)
        reply = self._complete_thought(reply, thought.strip(), is_open=bool(open_thought(prompt)))
        written = prompt + reply
        if any(part.strip() not in written for turn in turns for part in inline_thought(turn.content)[1::2]):
            self._adapted["The chat template changes or leaves out some text, such as earlier reasoning"] += 1

        # The model will answer as the template spells the reply: with its syntax for calls, for one.
        as_given = without_thinking(reply).strip() == without_thinking(turns[-1].content).strip()
        reference = turns[-1].content if as_given else reply
        return Layout(
            [*self._split_prompt(prompt, turns[:-1], tools), reply + stop],
            self._encoder.unescape(reference).strip(),
            handles_bos=not self.template.is_plain,
        )

    def _last_reply(self, prompt: str, turns: Sequence[Turn], tools: Sequence[str]) -> tuple[str, str]:
        """What the template writes after the prompt, and the stop token that ends it."""
        whole = self.template.render(turns, tools)
        start = self._reply_start(whole, prompt, turns, tools)
        if stop := self._stop.search(whole, start):
            return whole[start : stop.start()], stop[0]
        end = len(whole.rstrip()) if turns[-1].calls else self._locate(whole, turns, -1, tools, False)[1]
        return whole[start:end], self.template.stops[0]

    def _reply_start(self, whole: str, prompt: str, turns: Sequence[Turn], tools: Sequence[str]) -> int:
        """Where the last reply starts in a whole chat, which need not begin as its prompt does."""
        unopened = prompt.removesuffix(open_thought(prompt))
        for head in (prompt, unopened):
            if whole.startswith(head):
                return len(head)
        # Earlier turns were rewritten, so look for the cue that ends the prompt.
        start = self._locate(whole, turns, -1, tools, False)[0]
        cue = unopened[_shared_length(unopened, self.template.attempt(turns[:-1], tools)) :]
        before, found, lead_in = whole[:start].rpartition(cue or MARK)
        return len(before + found) if found and not self.template.ends.search(lead_in) else start

    def _complete_thought(self, reply: str, thought: str, *, is_open: bool) -> str:
        """Put back a thought that the template left out, and close one that the prompt opened."""
        opening, closing = self.template.thought_tags
        missing = "" if not thought or split_thought(reply)[0] else thought
        if not missing and not is_open:
            return reply
        lead_in = reply.partition(thought)[0] if thought and not missing else ""
        if opened := OPENING.search(lead_in) or OPENING.match(reply):
            reply = reply[opened.end() :]
        if not CLOSING.search(reply):
            reply = closing + reply.lstrip()
        return ("" if is_open else f"{opening}\n") + missing + reply

    def _escape(self, chat: Chat) -> Chat:
        escape = self._encoder.escape
        turns = []
        for turn in chat.turns:
            if turn.role == "assistant":
                # The tags around a thought are the model's own, also where they are special tokens.
                opening, thought, closing, answer = inline_thought(turn.content)
                answer = without_stop(escape(answer), self.template.stops, self._encoder)
                content = opening + escape(thought) + closing + answer
            else:
                content = escape(turn.content)
            calls = tuple(replace(call, arguments=escape(call.arguments)) for call in turn.calls)
            turns.append(replace(turn, content=content, calls=calls))
        return Chat(chat.id, tuple(turns), tuple(map(escape, chat.tools)))

    def _adapt(self, chat: Chat) -> tuple[tuple[Turn, ...], tuple[str, ...]]:
        """Write as text whatever the template would drop."""
        template, turns, tools = self.template, chat.turns, chat.tools
        if template.is_plain:
            self._adapted['The model has no chat template, so turns are written "User: ..." and so on'] += 1
        if tools and not template.keeps_tools:
            self._adapted["The chat template drops tool definitions, so they are in the system prompt"] += 1
            turns, tools = with_system(turns, "\n".join([TOOLS_INTRODUCTION, *tools])), ()
        if not template.keeps_calls and any(turn.calls or turn.role == "tool" for turn in turns):
            self._adapted["The chat template drops tool calls, so they are written as text"] += 1
            turns = _merge_neighbours([_as_text(turn) for turn in turns])
        if not template.keeps_system and any(turn.role == "system" for turn in turns):
            self._adapted["The chat template has no system turn, so that text opens the user's turn"] += 1
            as_user = [replace(turn, role="user") if turn.role == "system" else turn for turn in turns]
            turns = _merge_neighbours(as_user)
        return turns, tools

    def _split_prompt(self, prompt: str, turns: Sequence[Turn], tools: Sequence[str]) -> list[str]:
        """Cut a prompt around its earlier replies, as they stand in it: templates may rewrite them."""
        pieces, done = [], 0
        for at, turn in enumerate(turns):
            if not turn.trained:
                continue
            start = end = None
            with suppress(TemplateError):
                head = self.template.render(turns[:at], tools, prompting=True)
                start = len(head) if prompt.startswith(head) else None
            if start is None or not self.template.ends.search(prompt, start):
                start, end = self._locate(prompt, turns, at, tools, True)
            # A thought that is a message of its own may end in the same token as a reply.
            thought = None if OPENING.match(prompt, start) else THOUGHT.match(prompt, start)
            closing = self.template.ends.search(prompt, thought.end() if thought else start)
            end = closing.end() if closing else end
            # A template may join replies that follow each other into one turn.
            if end is not None and end > (start := max(start, done)):
                pieces += [prompt[done:start], prompt[start:end]]
                done = end
        return [*pieces, prompt[done:]]

    def _locate(
        self, text: str, turns: Sequence[Turn], at: int, tools: Sequence[str], prompting: bool
    ) -> tuple[int, int]:
        """Where a reply starts and ends in `text`: the part that changes when the reply does."""
        marked = list(turns)
        marked[at] = Turn("assistant", MARK)
        before, found, after = self.template.render(marked, tools, prompting=prompting).partition(MARK)
        start = _shared_length(before, text)
        if not found or self.template.ends.search(before, start):
            raise TemplateError("its replies cannot be found in what the model's chat template makes of it")
        for token in self._markup.finditer(text):
            if token.start() < start < token.end():
                start = token.start()
        end = len(text) - _shared_length(after[::-1], text[start:][::-1])
        # The space before a reply is part of its first token.
        return start - text.endswith(" ", 0, start), end


def _shared_length(one: str, other: str) -> int:
    """The length of the beginning that two texts have in common."""
    shorter = min(len(one), len(other))
    return next((at for at in range(shorter) if one[at] != other[at]), shorter)


def _as_text(turn: Turn) -> Turn:
    if turn.role == "tool":
        return Turn("user", f"<tool_response>\n{turn.content}\n</tool_response>")
    return Turn(turn.role, turn.text, turn.trained)


def _merge_neighbours(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """Join user turns that follow each other, since many templates insist that speakers alternate."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and merged[-1].role == turn.role == "user":
            turn = Turn("user", f"{merged.pop().content}\n\n{turn.content}")
        merged.append(turn)
    return tuple(merged)
