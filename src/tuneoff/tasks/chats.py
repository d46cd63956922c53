"""Read conversations in the forms of OpenAI, ShareGPT, Anthropic, Bedrock and Vertex."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tuneoff.errors import suggest
from tuneoff.tasks.content_parts import read_content
from tuneoff.tasks.examples import Chat, Role, ToolCall, Turn
from tuneoff.tasks.reading import Row, fold, parse_cell

MAX_TURNS = 2000
SYSTEM_COLUMNS = ("system", "system_instruction", "systeminstruction")
TOOL_COLUMNS = ("tools", "functions", "toolconfig")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

Message = dict[str, Any]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "tool": "tool",
    "function": "tool",
    "observation": "tool",
    "ipython": "tool",
}
_TOOL_NAME = re.compile(r'[^"\\\x00-\x1f]+')


def read_chat(row: Row, context: list[Message], replies: list[Message], example_id: str) -> Chat:
    """The chat of these messages, of which the assistant's among `replies` are trained."""
    if len(context) + len(replies) > MAX_TURNS:
        raise row.error(f"the chat has more than the limit of {MAX_TURNS:,} turns. Split it.")
    reader = _TurnReader(row)
    turns = tuple(
        turn
        for messages, trainable in ((context, False), (replies, True))
        for message in messages
        for turn in reader.read(message, trainable)
    )
    if not any(turn.trained for turn in turns[1:]):
        raise row.error("the chat has no reply to train on. Add an assistant's turn or remove the row.")
    return Chat(example_id, with_system(turns, _system(row)), tuple(map(row.as_text, _tools(row))))


def role_of(message: Any) -> Role | None:
    """The role of a message, or None for any other value."""
    if not isinstance(message, dict):
        return None
    return next(
        (_ROLES.get(fold(str(message[key]))) for key in message if fold(key) in ("role", "from")), None
    )


def with_system(turns: tuple[Turn, ...], system: str | None) -> tuple[Turn, ...]:
    """Put a system prompt first, in the chat's own system turn if it has one."""
    if not system or turns[0] == Turn("system", system):
        return turns
    if turns[0].role == "system":
        return Turn("system", f"{system}\n\n{turns[0].content}"), *turns[1:]
    return Turn("system", system), *turns


def with_reasoning(reply: str, reasoning: str) -> str:
    """Put the reasoning before a reply, in the one form that each chat template's own is made from."""
    if not reasoning.strip() or "</think>" in reply:
        return reply
    reasoning = reasoning.strip().removeprefix("<think>").removesuffix("</think>").strip()
    return f"<think>\n{reasoning}\n</think>\n\n{reply}"


def up_to_last_reply(chat: Chat) -> Chat:
    last = max(at for at, turn in enumerate(chat.turns) if turn.trained)
    return replace(chat, turns=chat.turns[: last + 1])


def objects_in(row: Row, value: Any, what: str) -> list[dict[str, Any]]:
    """A list of objects, which may be missing, be a single one, or be packed in a string."""
    if isinstance(value, str) and value.strip():
        value = parse_cell(row, value, what)
    items = [value] if isinstance(value, dict) else value or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise row.error(f"{what} must be a list of objects.")
    return items


def _system(row: Row) -> str:
    given = next((row.value(column) for column in SYSTEM_COLUMNS if row.has(column)), None)
    return read_content(row, given.get("parts", given) if isinstance(given, dict) else given).text


def _tools(row: Row) -> Iterator[dict[str, Any]]:
    """The row's tool definitions, in OpenAI's form."""
    for column in filter(row.has, TOOL_COLUMNS):
        for given in objects_in(row, row.value(column), repr(column)):
            lists = (given.get(key) for key in ("tools", "functionDeclarations", "function_declarations"))
            for tool in objects_in(row, next(filter(None, lists), given), repr(column)):
                yield tool if "function" in tool else {"type": "function", "function": _function(tool)}


def _function(tool: dict[str, Any]) -> Any:
    match tool:
        case {"toolSpec": {"inputSchema": {"json": schema}, **rest}} | {"input_schema": schema, **rest}:
            return rest | {"parameters": schema}
    return tool


class _TurnReader:
    """Reads the turns of one chat in order, and pairs each tool's result with its call."""

    def __init__(self, row: Row) -> None:
        self._row = row
        self._calls_seen = 0
        self._unanswered: list[tuple[Any, ToolCall]] = []

    def read(self, given: Message, trainable: bool) -> Iterator[Turn]:
        """The turns of one message: several where a user's message carries tools' results."""
        row = self._row
        message = {fold(key): value for key, value in given.items() if value is not None}
        speaker = fold(row.as_text(message.get("role", message.get("from"))))
        if speaker not in _ROLES:
            raise row.error(f"a turn has the unknown role {speaker!r}. {suggest(speaker, _ROLES)}")
        role = _ROLES[speaker]
        said = next((message[key] for key in ("content", "value", "parts", "text") if key in message), None)
        if speaker == "function_call":
            message["tool_calls"], said = said, None
        if role == "assistant":
            yield self._reply(message, said, trainable)
            return
        content = read_content(row, said, from_tool=role == "tool")
        for call_id, returned in content.results:
            yield Turn("tool", returned, answers=self._answered(call_id))
        if content.results and not content.text.strip():
            return
        if said is None or (role == "user" and not content.text.strip()):
            raise row.error(f"a {speaker} turn has no content. Fill it in or remove the turn.")
        answers = self._answered(message.get("tool_call_id")) if role == "tool" else None
        yield Turn(role, content.text, answers=answers)

    def _reply(self, message: Message, said: Any, trainable: bool) -> Turn:
        row, weight = self._row, message.get("weight")
        if weight not in (None, 0, 1):
            raise row.error(f"a turn has the weight {weight!r}. Use 0 to skip a reply and 1 to train on it.")
        content = read_content(row, said)
        calls = [message.get("tool_calls") or message.get("function_call"), *content.calls]
        turn = Turn(
            "assistant",
            content.text,
            trained=trainable and weight != 0,
            calls=tuple(self._call(call) for each in calls for call in objects_in(row, each, "a tool call")),
        )
        if turn.trained and not turn.text.strip():
            raise row.error("a reply is empty. Fill it in or remove the row.")
        beside = next(
            (read_content(row, message[key]).text for key in REASONING_KEYS if message.get(key)), ""
        )
        return replace(turn, content=with_reasoning(turn.content, beside or "\n".join(content.reasoning)))

    def _call(self, given: dict[str, Any]) -> ToolCall:
        row, function = self._row, given.get("function", given)
        if not isinstance(function, dict) or not _TOOL_NAME.fullmatch(row.as_text(function.get("name"))):
            raise row.error("a tool call has no usable `name`. Give it the name of its function.")
        arguments = function.get("arguments") or function.get("input") or function.get("args") or {}
        if isinstance(arguments, str):
            arguments = parse_cell(row, arguments, "a tool call's `arguments`")
        if not isinstance(arguments, dict):
            raise row.error("a tool call's `arguments` must be a JSON object.")
        # A file's ids are random, so no model could learn them, and Mistral's insists on nine characters.
        self._calls_seen += 1
        call = ToolCall(f"call{self._calls_seen:05}", row.as_text(function["name"]), row.as_text(arguments))
        self._unanswered.append((given.get("id", given.get("toolUseId")), call))
        return call

    def _answered(self, given_id: Any) -> ToolCall | None:
        at = next((at for at, (known, _) in enumerate(self._unanswered) if known == given_id), 0)
        return self._unanswered.pop(at)[1] if self._unanswered else None
