"""Recognise what a source's columns mean, and turn its rows into examples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tuneoff.spec.data import DataSettings
from tuneoff.tasks.chats import read_chat, with_system
from tuneoff.tasks.examples import Chat, Completion, Example, Turn
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Row
from tuneoff.tasks.templates import Template, names_in, parse_template

PLAIN_TEXT = "text"

_CHAT_COLUMNS = {"messages": "openai", "conversations": "sharegpt", "conversation": "sharegpt"}
# The first format whose columns are all there wins.
_TEMPLATES = {
    "prompt/completion": ("{prompt}", "{completion}"),
    "alpaca": ("### Instruction:\n{instruction}\n\n### Response:\n", "{output}"),
    "question/answer": ("Question: {question}\nAnswer:", " {answer}"),
    "query/response": ("Question: {query}\nAnswer:", " {response}"),
    "text/label": ("{text}\nLabel:", " {label}"),
    PLAIN_TEXT: ("", "{text}"),
}
_WITH_INPUT = Template(
    ("### Instruction:\n", "instruction", "\n\n### Input:\n", "input", "\n\n### Response:\n")
)
_COLUMNS = {name: names_in(prompt + target) for name, (prompt, target) in _TEMPLATES.items()}
# What people call a prompt and a target, the likelier names first.
PROMPT_NAMES = (
    "prompt", "instruction", "question", "query", "problem", "input", "text", "sentence", "utterance",
    "review", "message", "source", "article", "document", "content", "body",
)  # fmt: skip
TARGET_NAMES = (
    "completion", "response", "answer", "output", "target", "solution", "label", "labels", "category",
    "intent", "class", "sentiment", "topic", "summary", "translation", "reply", "tag",
)  # fmt: skip
KNOWN_COLUMNS = frozenset(_CHAT_COLUMNS).union(*_COLUMNS.values(), PROMPT_NAMES, TARGET_NAMES)


@dataclass(frozen=True)
class Format:
    name: str
    convert: Callable[[Row, str], Example]
    """Makes the example for a row, with the given id."""
    prompt_format: PromptFormat


def expected_columns(data: DataSettings) -> frozenset[str]:
    named = names_in(f"{data.prompt or ''}{data.target or ''}")
    return frozenset(named) if data.prompt and data.target else KNOWN_COLUMNS | named


def format_name(row: Row) -> str | None:
    for column, name in _CHAT_COLUMNS.items():
        if _holds_turns(row, column):
            return name
    if all(row.has(column) and isinstance(row.value(column), list) for column in ("prompt", "completion")):
        return "openai"
    return next((name for name, columns in _COLUMNS.items() if all(map(row.has, columns))), None)


def recognise(row: Row, data: DataSettings, notes: list[str]) -> Format:
    """The format of a source with the columns of `row`. The study's templates outrank what is recognised."""
    name = format_name(row)
    templated = data.prompt is not None or data.target is not None
    if name is not None and name not in _TEMPLATES and not templated:
        chat_columns = [(column,) for column in _CHAT_COLUMNS if _holds_turns(row, column)]
        to_chat = partial(_chat, (*chat_columns, ("prompt", "completion"))[0], data)
        return Format(name, to_chat, PromptFormat(chat=True, system=data.system))

    prompt, target = _TEMPLATES.get(name or "", (None, None))
    if name == PLAIN_TEXT and not _means_plain_text(row, data):
        prompt = target = None
    prompt = prompt if data.prompt is None else data.prompt
    target = target if data.target is None else data.target
    columns = ", ".join(filter(None, row.names))[:300]
    if target is None or prompt is None:
        raise row.error(
            f"cannot tell the prompt and target among these columns: {columns}. Set data.prompt and "
            'data.target to templates such as "{column}", or let `tuneoff init` propose them.'
        )
    if name == PLAIN_TEXT and not templated and len(row.names) > 1:
        notes.append(
            f"Only `text` is used of the columns {columns}, as plain text. "
            "To learn one column from another, set data.prompt and data.target."
        )
    templates = (
        parse_template(prompt, "data.prompt", row, notes),
        parse_template(target, "data.target", row, notes),
    )
    if len(templates[1].pieces) == 1:
        raise row.error(f"data.target names no column. Put one of these in braces: {columns}.")
    if data.chat and not prompt:
        raise row.error("data.chat needs a prompt for the user's turn. Set data.prompt.")
    alpaca = name == "alpaca" and data.prompt is None
    if templated or name is None:
        name = "template" if prompt else PLAIN_TEXT
    asked, with_input = (_as_asked(template, data) for template in (templates[0], _WITH_INPUT))
    prompt_format = PromptFormat(
        data.chat,
        data.system,
        asked.pieces,
        pieces_with_input=with_input.pieces if alpaca else None,
        own_system=alpaca and row.has("system"),
    )
    convert = partial(_completion, asked, templates[1], with_input if alpaca else None, data)
    return Format(name, convert, prompt_format)


def _as_asked(prompt: Template, data: DataSettings) -> Template:
    """A built-in template's cues, such as "Answer:", do the job that a chat template does instead."""
    if not data.chat or data.prompt:
        return prompt
    pieces = [piece for column in prompt.pieces[1::2] for piece in ("\n\n", column)]
    return Template(("", *pieces[1:], ""))


def _means_plain_text(row: Row, data: DataSettings) -> bool:
    """Whether a `text` column is what to learn, and not the question that another column answers."""
    if data.target is not None:
        return "text" in names_in(data.target)
    return "text" not in names_in(data.prompt or "") and not any(map(row.has, TARGET_NAMES))


def _holds_turns(row: Row, column: str) -> bool:
    if not row.has(column):
        return False
    value = row.value(column)
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def _chat(columns: tuple[str, ...], data: DataSettings, row: Row, example_id: str) -> Chat:
    chat = read_chat(row, columns, example_id)
    return replace(chat, turns=with_system(chat.turns, data.system))


def _completion(
    prompt: Template,
    target: Template,
    with_input: Template | None,
    data: DataSettings,
    row: Row,
    example_id: str,
) -> Example:
    """Only Alpaca has a template `with_input`, and a system column."""
    if with_input and row.optional_text("input").strip():
        prompt = with_input
    prompt_pieces = prompt.fill(row)
    systems = [data.system, row.optional_text("system") if with_input else None]
    system = "\n\n".join(filter(None, systems))
    example = Completion(example_id, prompt_pieces, target.fill(row))
    if data.chat:
        turns = Turn("user", example.prompt), Turn("assistant", example.reference, trained=True)
        return Chat(example_id, with_system(turns, system))
    if system:
        return replace(example, prompt_pieces=("", f"{system}\n\n", *prompt_pieces))
    return example
