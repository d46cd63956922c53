"""Settle how a source's rows become examples, and what each of its columns is used as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tuneoff.errors import listed
from tuneoff.spec.data import DataSettings
from tuneoff.tasks.chats import read_chat, with_system
from tuneoff.tasks.columns.chat import CHAT_FORMATS, ChatColumns, find_chat
from tuneoff.tasks.columns.column import (
    ANSWER_NAMES,
    CHOICE_NAMES,
    PASSAGE_NAMES,
    PROMPT_NAMES,
    Column,
    column_of,
    columns_of,
    named,
)
from tuneoff.tasks.columns.guess import (
    PLAIN_TEXT,
    Guess,
    guess_templates,
    recognise_templates,
    verdict_column,
)
from tuneoff.tasks.columns.roles import is_metadata, lists_answers
from tuneoff.tasks.examples import Chat, Completion, Example, Filled, Turn
from tuneoff.tasks.fields import Field
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Row, all_columns, fold
from tuneoff.tasks.rendered import Markup, find_markup
from tuneoff.tasks.templates import Template, names_in, parse_field, parse_template

__all__ = ["KNOWN_COLUMNS", "PLAIN_TEXT", "Format", "expected_columns", "recognise"]

# These also turn up as keys beside the rows of a JSON document, so they are no sign of a row.
_NOT_TELLING = (
    "comment",
    "tokens",
    "goal",
    "dialogue",
    "entities",
    "captions",
    "references",
    "outputs",
    "user",
)
KNOWN_COLUMNS = frozenset((*CHAT_FORMATS, *PROMPT_NAMES, *ANSWER_NAMES)).difference(_NOT_TELLING)
NO_ANSWER = "unanswerable"


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Row, str], Example]
    prompt_format: PromptFormat
    columns: dict[str, str]
    """What each column is used as."""
    references: Field | None = None
    group: Field | None = None
    verdict: Field | None = None
    """The column that marks a reply as good or bad."""

    def convert(self, row: Row, example_id: str) -> Example | None:
        """The example for a row, or None if its reply is marked as bad."""
        if self.verdict and self.verdict.text(row).strip().lower() in ("false", "0"):
            return None
        example = replace(self.read(row, example_id), row=row)
        if self.references:
            others = (text for text in self.references.texts(row) if text != example.reference)
            example = replace(example, alternatives=tuple(others))
        if self.group:
            example = replace(example, group=self.group.text(row).strip() or None)
        return example


def expected_columns(data: DataSettings) -> frozenset[str]:
    """The names that tell a header from a title above it."""
    named = names_in(f"{data.prompt or ''}{data.target or ''}", data.references, data.group)
    return frozenset(named) if data.prompt and data.target else KNOWN_COLUMNS | named


def recognise(sample: Sequence[Row], data: DataSettings, notes: list[str]) -> Format:
    """The format of a source with this sample of rows. The study's templates outrank what is recognised."""
    columns = columns_of(sample)
    chat = find_chat(columns) if data.prompt is None and data.target is None else None
    form = _of_chats(chat, columns, data) if chat else _of_templates(sample, columns, data, notes)
    roles = form.columns
    if data.references:
        form = replace(form, references=parse_field(data.references, "data.references", sample))
    if data.group:
        form = replace(form, group=parse_field(data.group, "data.group", sample))
    verdict = verdict_column(columns)
    has_replies = chat or roles.get(_spelling("completion", columns)) == "target"
    if verdict and verdict.name not in roles and has_replies:
        form = replace(form, verdict=verdict.field)
    for role, field in (("reference", form.references), ("group", form.group), ("metadata", form.verdict)):
        roles = ({_spelling(field.column, columns): role} if field else {}) | roles
    return replace(form, columns=_account_for(columns, roles, data, notes))


def _account_for(
    columns: Sequence[Column], roles: dict[str, str], data: DataSettings, notes: list[str]
) -> dict[str, str]:
    """Every column's role. Those that have none, and are not plainly metadata, are reported."""
    used = [each for each in columns if roles.get(each.name) in ("input", "target")]
    unused = [each for each in columns if each.name not in roles and not is_metadata(each, used)]
    rejected = [each for each in unused if "rejected" in each.key or "non_preferred" in each.key]
    if rejected:
        notes.append(f"The chosen replies are trained, and {rejected[0].name!r} is not used.")
    # Whoever writes a prompt means to leave out what it does not name, but seldom a passage or the choices.
    if surprising := [
        repr(each.name)
        for each in unused
        if each not in rejected and (data.prompt is None or each.is_one_of((*PASSAGE_NAMES, *CHOICE_NAMES)))
    ]:
        notes.append(f"The model is not given {listed(surprising)}. If it should be, set data.prompt.")
    return {each.name: roles.get(each.name, "unused" if each in unused else "metadata") for each in columns}


def _spelling(name: str, columns: Sequence[Column]) -> str:
    return next((each.name for each in columns if fold(each.name) == fold(name)), name)


def _of_chats(chat: ChatColumns, columns: Sequence[Column], data: DataSettings) -> Format:
    read = partial(_with_system, chat.read, data.system)
    return Format(chat.name, read, PromptFormat(True, data.system), chat.roles(columns), chat.references)


def _with_system(read: Callable[[Row, str], Chat], system: str | None, row: Row, example_id: str) -> Chat:
    chat = read(row, example_id)
    return replace(chat, turns=with_system(chat.turns, system))


@dataclass(frozen=True)
class _Templates:
    prompt: Template
    target: Template
    references: Field | None
    with_input: Template | None
    """What Alpaca uses for a row that has an `input`."""

    def fill(self, row: Row) -> tuple[Filled, Filled]:
        prompt = self.with_input if self.with_input and row.optional_text("input").strip() else self.prompt
        answers = [self._answer(each, row) for each in self.target.fields]
        return prompt.fill(row), self.target.fill_with(answers, row)

    def _answer(self, field: Field, row: Row) -> str:
        answers = self.references
        if not answers or (fold(field.column), field.path) != (fold(answers.column), answers.path):
            return field.text(row)
        # SQuAD 2.0 gives an empty list of answers to a question that its passage does not answer.
        has_none = fold(field.column) == "answers" and field.value(row) == []
        return NO_ANSWER if has_none else next(iter(answers.texts(row)), "")


def _of_templates(
    sample: Sequence[Row], columns: Sequence[Column], data: DataSettings, notes: list[str]
) -> Format:
    guess = _fill_in(sample, columns, data)
    assert guess.prompt is not None
    assert guess.target is not None
    prompt = parse_template(guess.prompt, "data.prompt", sample, notes)
    target = parse_template(guess.target, "data.target", sample, notes)
    if not target.fields:
        raise sample[0].error(f"data.target names no column. Put one of these in braces: {_names(columns)}.")
    longer = guess.prompt_with_input
    with_input = parse_template(longer, "data.prompt", sample, []) if longer else None
    references = parse_field(guess.references, "data.references", sample) if guess.references else None
    templates = _Templates(prompt, target, references or _listed_answers(target, columns), with_input)

    inputs = [field.column for field in (with_input or prompt).fields] + ["system"] * guess.own_system
    roles = {_spelling(name, columns): "input" for name in inputs}
    roles |= {_spelling(field.column, columns): "target" for field in target.fields}
    if markup := _markup_of(templates, sample):
        read = partial(_with_system, partial(_rendered_chat, markup, templates), data.system)
        return Format("rendered chats", read, PromptFormat(True, data.system), roles, templates.references)
    if data.chat and not guess.prompt:
        raise sample[0].error("data.chat needs a prompt for the user's turn. Set data.prompt.")

    fields = zip((with_input or prompt).pieces[1::2], (with_input or prompt).fields, strict=True)
    prompt_format = PromptFormat(
        data.chat,
        data.system,
        prompt.pieces,
        pieces_with_input=with_input.pieces if with_input else None,
        own_system=guess.own_system,
        fields={name: field for name, field in fields if field != Field(name)},
    )
    name = guess.format or ("template" if guess.prompt else PLAIN_TEXT)
    read_completion = partial(_completion, templates, prompt_format)
    return Format(name, read_completion, prompt_format, roles, templates.references)


def _fill_in(sample: Sequence[Row], columns: Sequence[Column], data: DataSettings) -> Guess:
    """The study's templates, with those of the recognised format for what it leaves out."""
    prompt, target = data.prompt, data.target
    if prompt is not None and target is not None:
        return Guess(None, prompt, target, data.references)
    answers = names_in(target or "", data.references)
    guess = recognise_templates(columns, chat=data.chat, withheld=answers) or _plain_text(columns, data)
    if prompt is not None:
        guess = replace(guess, format=None, prompt=prompt, prompt_with_input=None, own_system=False)
    if target is not None:
        guess = replace(guess, format=None, target=target, references=None)
    elif data.references and guess.prompt is not None:
        space = "" if guess.prompt[-1:].isspace() or not guess.prompt else " "
        guess = replace(guess, target=f"{space}{{{data.references.strip('{}')}}}")
    if guess.prompt is None or guess.target is None:
        raise all_columns(sample).error(
            f"cannot tell the prompt and target among these columns: {_names(columns)}. Set data.prompt and "
            'data.target to templates such as "{column}", or let `tuneoff init` propose them.'
        )
    return replace(guess, references=data.references or guess.references)


def _plain_text(columns: Sequence[Column], data: DataSettings) -> Guess:
    """The templates of plain text, if a `text` column is what to learn and no other column answers it."""
    if data.target is not None:
        is_meant = "text" in names_in(data.target)
    else:
        facts = [each for each in columns if each.key not in ANSWER_NAMES and is_metadata(each, ())]
        guess = guess_templates([each for each in columns if each not in facts])
        is_meant = guess.format == PLAIN_TEXT and "text" not in names_in(data.prompt or "")
    return Guess(PLAIN_TEXT, "", "{text}") if is_meant and named(columns, "text") else Guess()


def _listed_answers(target: Template, columns: Sequence[Column]) -> Field | None:
    """The target's one field, if it lists whole answers that would otherwise be run together."""
    field = target.fields[0]
    if len(target.fields) > 1 or "|" in target.pieces[1] or field.style not in ("joined", "lines"):
        return None
    return field if lists_answers(column_of(field, columns)) else None


def _names(columns: Sequence[Column]) -> str:
    return ", ".join(each.name for each in columns)[:300]


def _markup_of(templates: _Templates, sample: Sequence[Row]) -> Markup | None:
    if templates.prompt.has_own_text or templates.target.has_own_text:
        return None
    fields = [replace(each, optional=True) for each in (*templates.prompt.fields, *templates.target.fields)]
    texts = ["".join(field.text(row) for field in fields) for row in sample]
    return find_markup(texts, has_prompts=bool(templates.prompt.fields))


def _rendered_chat(markup: Markup, templates: _Templates, row: Row, example_id: str) -> Chat:
    prompt, target = map("".join, templates.fill(row))
    if (messages := markup.messages(prompt + target)) is None:
        raise row.error("unlike the others, this row is not a whole chat. Correct or remove it.")
    trained_from = -1 if prompt else 0
    return read_chat(row, messages[:trained_from], messages[trained_from:], example_id)


def _completion(templates: _Templates, form: PromptFormat, row: Row, example_id: str) -> Example:
    systems = [form.system, row.optional_text("system") if form.own_system else None]
    system = "\n\n".join(filter(None, systems))
    example = Completion(example_id, *templates.fill(row))
    if form.chat:
        turns = Turn("user", example.prompt), Turn("assistant", example.reference, trained=True)
        return Chat(example_id, with_system(turns, system))
    if system:
        return replace(example, prompt_pieces=("", f"{system}\n\n", *example.prompt_pieces))
    return example
