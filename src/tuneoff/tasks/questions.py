"""New inputs as examples that await their answers, in the prompt format of a trained model."""

from collections.abc import Sequence
from dataclasses import replace

from tuneoff.tasks.chats import Message, read_chat, role_of, with_system
from tuneoff.tasks.columns.chat import ChatColumns, find_chat
from tuneoff.tasks.columns.column import PROMPT_NAMES, columns_of
from tuneoff.tasks.examples import Chat, Completion, Example, Filled, Turn
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Row
from tuneoff.tasks.rendered import find_markup
from tuneoff.tasks.source import sample_rows
from tuneoff.tasks.templates import Template

# Only what comes before it is ever tokenised for a model.
_ANSWER = "Answer"
_REPLY = {"role": "assistant", "content": _ANSWER}


def question_of_text(text: str, form: PromptFormat) -> Example:
    """The example for a user's message: the prompt's one field, or else the whole prompt."""
    first, *others = form.around_message
    return _question((first, *(piece for other in others for piece in (text, other))), form)


def questions_of_rows(rows: Sequence[Row], form: PromptFormat) -> list[Example]:
    """The example for each row, read as training read its own. Any answer that a row has is left out."""
    if form.pieces is not None:
        return [_filled(row, form) for row in rows]
    columns = find_chat(columns_of(sample_rows(rows)))
    chats = (_chat_in_columns(row, columns) if columns else _chat_in_text(row) for row in rows)
    return [replace(chat, turns=with_system(chat.turns, form.system)) for chat in chats]


def _filled(row: Row, form: PromptFormat) -> Example:
    assert form.pieces is not None
    if form.is_plain_text or (form.message_field and row.names == ("text",)):
        return question_of_text(row.text("text"), form)
    with_input = form.pieces_with_input if row.optional_text("input").strip() else None
    pieces = with_input or form.pieces
    prompt = Template(pieces, tuple(map(form.field_named, pieces[1::2]))).fill(row)
    return _question(prompt, form, row.optional_text("system") if form.own_system else "")


def _question(prompt: Filled, form: PromptFormat, own_system: str = "") -> Example:
    system = "\n\n".join(filter(None, [form.system, own_system]))
    if form.chat:
        turns = Turn("user", "".join(prompt)), Turn("assistant", _ANSWER, trained=True)
        return Chat("", with_system(turns, system))
    return Completion("", ("", f"{system}\n\n", *prompt) if system else prompt, (_ANSWER,))


def _chat_in_columns(row: Row, columns: ChatColumns) -> Chat:
    context = columns.before.messages(row) if columns.before else []
    chat = _awaiting(row, context, [] if columns.replies.speaker else columns.replies.messages(row))
    return columns.with_passages(chat, row)


def _chat_in_text(row: Row) -> Chat:
    """The chat of a row that holds a question, or a chat that a template has written out."""
    text = row.text(next(filter(row.has, (*PROMPT_NAMES, "text")), "messages"))
    markup = find_markup([text], has_prompts=False)
    return _awaiting(row, [], (markup and markup.messages(text)) or [{"role": "user", "content": text}])


def _awaiting(row: Row, context: list[Message], replies: list[Message]) -> Chat:
    """The chat up to its last reply, or to its end where that is not a reply."""
    earlier = replies[:-1] if replies and role_of(replies[-1]) == "assistant" else replies
    if not any(role_of(message) == "user" for message in (*context, *earlier)):
        raise row.error("the chat has no user's turn to answer. Add one or remove the row.")
    return read_chat(row, context, [*earlier, _REPLY], "")
