"""Find the replies in a rendered chat, with no help from the template."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tuneoff.tasks.chats import with_system
from tuneoff.tasks.examples import Chat, Turn
from tuneoff.tasks.scoring import without_thinking
from tuneoff.tasks.tokens.chat_template import MARK, ChatTemplate, TemplateError
from tuneoff.tasks.tokens.encoding import Encoder, any_of
from tuneoff.tasks.tokens.layout import Layout, without_stop

_TOOLS_INTRODUCTION = (
    'You may call these tools, by writing {"name": ..., "arguments": ...} between <tool_call> tags:'
)


class ChatLayouts:
    """Lays out chats for one tokenizer, and counts what had to be adapted."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.template = ChatTemplate(encoder)
        self._stop = any_of(self.template.stops)
        self._adapted = Counter[str]()

    @property
    def notes(self) -> list[str]:
        return [f"{what} ({count:,} chats)." for what, count in self._adapted.items()]

    def lay_out(self, chat: Chat) -> Layout:
        turns, tools = self._adapt(self._escape(chat))
        prompt = self.template.render(turns[:-1], tools, prompting=True)
        whole = self.template.render(turns, tools)
        start = len(prompt) if whole.startswith(prompt) else self._locate(whole, turns, -1, tools, False)[0]
        stop = self._stop.search(whole, start)
        if stop:
            reply = whole[start : stop.start()]
        elif turns[-1].calls:
            reply = whole[start:].rstrip()
        else:
            reply = whole[start : self._locate(whole, turns, -1, tools, False)[1]]
        target = reply + (stop[0] if stop else self.template.stops[0])
        written = prompt + target
        if any(turn.content.strip() not in written for turn in turns):
            self._adapted["The chat template changes or leaves out some text, such as earlier reasoning"] += 1

        # The model will answer as the template spells the reply: with its syntax for calls, for one.
        as_given = without_thinking(reply).strip() == without_thinking(turns[-1].content).strip()
        reference = turns[-1].content if as_given else reply
        return Layout(
            [*self._split_prompt(prompt, turns[:-1], tools), target],
            self._encoder.unescape(reference).strip(),
            opens_itself=not self.template.is_plain,
        )

    def _escape(self, chat: Chat) -> Chat:
        escape = self._encoder.escape
        turns = []
        for turn in chat.turns:
            content = escape(turn.content)
            if turn.role == "assistant":
                content = without_stop(content, self.template.stops, self._encoder)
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
            turns, tools = with_system(turns, "\n".join([_TOOLS_INTRODUCTION, *tools])), ()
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
            closing = self.template.ends.search(prompt, start)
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
        for token in self._encoder.special.finditer(text):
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
