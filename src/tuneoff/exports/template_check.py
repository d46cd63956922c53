"""Does an export's chat template make the tokens that training saw?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tuneoff.exports.check import MismatchError
from tuneoff.exports.prompts import Prompter
from tuneoff.tasks import PromptFormat
from tuneoff.tasks.chats import Message
from tuneoff.tasks.questions import question_of_text, questions_of_rows
from tuneoff.tasks.reading import Row
from tuneoff.tasks.tokens import Encoder, decode
from tuneoff.tasks.tokens.chat_template import MARK, TemplateError

_SYSTEM, _USER = {"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
_FUNCTION = {"name": "weather", "description": "Tell the weather", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "weather", "arguments": {"city": "Oslo"}},
}
_CALL_AND_RESULT = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "Rain", "tool_call_id": _CALL["id"], "name": "weather"},
]
_CHATS: list[dict[str, Any]] = [
    {"messages": [_SYSTEM, _USER, {"role": "assistant", "content": "Good day"}, _USER]},
    {"messages": [_USER, *_CALL_AND_RESULT], "tools": _TOOLS},
]


def check_template(
    tokenizer: Any, prompter: Prompter, form: PromptFormat, stored: Sequence[list[int]]
) -> int:
    """Count the stored prompts that the template makes again. Raises MismatchError if it makes another.

    Only a single message can be read back from its tokens. For other chats, samples stand in.
    """

    def require(wanted: list[int], messages: list[Message], tools: Any = None) -> None:
        if (found := _tokens(tokenizer, messages, tools)) != wanted:
            at = next(at for at in range(len(found) + 1) if found[at : at + 1] != wanted[at : at + 1])
            ours, theirs = (decode(tokenizer, ids[at : at + 8]) for ids in (found, wanted))
            raise MismatchError(
                f"its chat template writes {ours!r} at token {at}, and training saw {theirs!r}"
            )

    require(prompter.tokens(question_of_text(MARK, form)).tolist(), _asking(MARK))
    for chat in _CHATS if form.pieces is None else ():
        (question,) = questions_of_rows([Row("a sample", tuple(chat), list(chat.values()))], form)
        with suppress(TemplateError):  # Training would have refused such a chat.
            require(prompter.tokens(question).tolist(), **chat)
    asked = list(_messages_of(stored, tokenizer, prompter, form))
    for message, prompt in asked:
        require(prompt, _asking(message))
    return len(asked)


def spelled_special_token(form: PromptFormat, encoder: Encoder) -> str | None:
    """A special token that training read as text in the study's own words, as no chat template can."""
    found = encoder.special.search(
        "\n".join([form.system or "", *(form.around_message if form.chat else ())])
    )
    return found[0] if found else None


def _messages_of(
    stored: Sequence[list[int]], tokenizer: Any, prompter: Prompter, form: PromptFormat
) -> Iterator[tuple[str, list[int]]]:
    """Each stored prompt that is one message without special tokens, after that message."""
    head, *_, tail = decode(tokenizer, prompter.tokens(question_of_text(MARK, form))).split(MARK)
    first, *_, last = form.around_message
    for prompt in stored:
        inside = decode(tokenizer, prompt).removeprefix(head).removesuffix(tail)
        message = inside[: max(_length_of_one(inside, form), 0)]
        if prompter.encoder.special.search(message):
            continue
        if prompter.tokens(question_of_text(message, form)).tolist() == prompt:
            # A field that looks like a whole prompt is taken for one, so it is sent in one.
            is_whole = message.startswith(first) and message.endswith(last)
            yield message.join(form.around_message) if is_whole else message, prompt


def _length_of_one(inside: str, form: PromptFormat) -> int:
    """The length of the message in a text that may repeat it, with the prompt's own text between."""
    between = form.around_message[1:-1]
    return (len(inside) - sum(map(len, between))) // (len(between) + 1)


def _asking(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]


def _tokens(tokenizer: Any, messages: list[Message], tools: Any) -> list[int]:
    try:
        return list(
            tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=True, return_dict=False
            )
        )
    except Exception as error:  # A template is a program, and may raise anything.
        raise MismatchError(f"its chat template refuses a chat that training took ({error})") from error
