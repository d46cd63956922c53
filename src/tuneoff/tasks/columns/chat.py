"""Find the columns that make up a chat, and read a row of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuneoff.tasks.chats import (
    SYSTEM_COLUMNS,
    TOOL_COLUMNS,
    Message,
    objects_in,
    read_chat,
    role_of,
    with_system,
)
from tuneoff.tasks.columns.column import PASSAGE_NAMES, PROMPT_NAMES, TARGET_NAMES, Column, likeliest, named
from tuneoff.tasks.columns.roles import lists_answers
from tuneoff.tasks.examples import Chat, Role
from tuneoff.tasks.fields import Field, unpack
from tuneoff.tasks.reading import Row, fold

CHAT_FORMATS = {
    "messages": "openai",
    "conversations": "sharegpt",
    "conversation": "sharegpt",
    "contents": "vertex",
}


@dataclass(frozen=True)
class _Part:
    column: Column
    speaker: Role | None = None
    """Who says the column's text. None where it holds turns."""

    def messages(self, row: Row, answers: Sequence[str] = ()) -> list[Message]:
        value = self.column.field.value(row)
        if self.speaker is None:
            return objects_in(row, value, repr(self.column.name))
        return [{"role": self.speaker, "content": answers[0] if answers else value}]


@dataclass(frozen=True)
class ChatColumns:
    name: str
    replies: _Part
    """The turns whose replies are trained."""
    before: _Part | None = None
    passages: tuple[Column, ...] = ()
    """What the chat is about, where its turns do not quote it."""
    references: Field | None = None

    def read(self, row: Row, example_id: str) -> Chat:
        answers = self.references.texts(row) if self.references else ()
        context = self.before.messages(row) if self.before else []
        return self.with_passages(
            read_chat(row, context, self.replies.messages(row, answers), example_id), row
        )

    def with_passages(self, chat: Chat, row: Row) -> Chat:
        passages = [f"{each.cue}: {text}" for each in self.passages if (text := row.optional_text(each.name))]
        return replace(chat, turns=with_system(chat.turns, "\n".join(passages)))

    def roles(self, columns: Sequence[Column]) -> dict[str, str]:
        beside = [each for each in columns if fold(each.name) in (*SYSTEM_COLUMNS, *TOOL_COLUMNS)]
        inputs = [*beside, *self.passages, *([self.before.column] if self.before else [])]
        return {each.root: "input" for each in inputs} | {self.replies.column.root: "target"}


def find_chat(columns: Sequence[Column]) -> ChatColumns | None:
    """The chat that these columns hold, whole or as a prompt and its reply."""
    nested = [each.inner("messages") for each in columns if isinstance(each.first, dict)]
    usable = [each for each in (*columns, *nested) if each.filled and not each.is_hindsight]
    reply = next(iter(likeliest(usable, TARGET_NAMES)), None)
    known = (each for each in usable if each.key in CHAT_FORMATS and _is_a_list(each))
    with_turns = (each for each in usable if each is not reply and _speakers(each.first))
    history = next(known, None) or next(with_turns, None)
    name = CHAT_FORMATS.get(history.key, "openai") if history else "openai"
    answers = _Part(reply, None if _speakers(reply.first) else "assistant") if reply else None

    if (
        answers
        and "user" in _speakers(answers.column.first)
        and (not history or answers.column.key == "chosen")
    ):
        chat = ChatColumns(name, answers)
    elif history and answers and not any(_speakers(value)[-1:] == ["assistant"] for value in history.values):
        references = answers.column.field if lists_answers(answers.column) else None
        chat = ChatColumns(name, answers, _Part(history), references=references)
    elif history and (history.key in CHAT_FORMATS or not reply):
        chat = ChatColumns(name, _Part(history))
    elif answers and not answers.speaker and (asked := history or named(columns, *PROMPT_NAMES)):
        chat = ChatColumns(name, answers, _Part(asked, None if history else "user"))
    else:
        return None
    turns = (chat.before or chat.replies).column
    passages = [
        each for each in usable if each.key in PASSAGE_NAMES and each.is_prose and not turns.holds(each)
    ]
    return replace(chat, passages=tuple(passages))


def _is_a_list(column: Column) -> bool:
    if column.key == "contents":  # More often the text of a document.
        return bool(_speakers(column.first))
    return column.filled[0].startswith("[")


def _speakers(value: object) -> list[Role]:
    value = unpack(value)
    return [role for each in (value if isinstance(value, list) else [value]) if (role := role_of(each))]
