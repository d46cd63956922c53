"""Write the templates for a sample's columns: those of a format that is recognised, or else new ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tuneoff.tasks.columns.column import TARGET_NAMES, Column, named
from tuneoff.tasks.columns.roles import Roles, assign_roles
from tuneoff.tasks.fields import write
from tuneoff.tasks.reading import fold
from tuneoff.tasks.rendered import find_markup

PLAIN_TEXT = "text"


@dataclass(frozen=True)
class _Known:
    name: str
    asked: str
    target: str
    question: str
    cue: str = ""
    """What closes the prompt."""


_INSTRUCTION, _RESPONSE = "### Instruction:\n{instruction}", "\n\n### Response:\n"
# The first format whose columns are both there wins.
_KNOWN = (
    _Known("prompt/completion", "prompt", "completion", "{prompt}"),
    _Known("alpaca", "instruction", "output", _INSTRUCTION, _RESPONSE),
    _Known("question/answer", "question", "answer", "Question: {question}", "\nAnswer:"),
    _Known("query/response", "query", "response", "Question: {query}", "\nAnswer:"),
    _Known("text/label", "text", "label", "{text}", "\nLabel:"),
    _Known("question/answers", "question", "answers", "Question: {question}", "\nAnswer:"),
    _Known("preference", "prompt", "chosen", "{prompt}"),
    _Known("preference", "question", "chosen", "Question: {question}", "\nAnswer:"),
    _Known("preference", "instruction", "chosen", _INSTRUCTION, _RESPONSE),
    _Known("preference", "input", "chosen", "{input}", "\nAnswer:"),
)


@dataclass(frozen=True)
class Guess:
    format: str | None = None
    """The name of a recognised format, which needs no templates in a study."""
    prompt: str | None = None
    target: str | None = None
    references: str | None = None
    prompt_with_input: str | None = None
    """What Alpaca uses instead for a row that has an `input`."""
    own_system: bool = False
    """Whether a row's `system` column is its system prompt."""
    doubt: str | None = None
    """Why the user should be asked, as a clause."""


def recognise_templates(
    columns: Sequence[Column], *, chat: bool, withheld: Collection[str] = ()
) -> Guess | None:
    """The templates of the first format that fits, whose prompt has all inputs but those `withheld`."""
    has_answers = any(each.filled and each.key in TARGET_NAMES for each in columns)
    # An empty column gives way to another that has the answers. Otherwise, reading names it as empty.
    present = {fold(each.name): each for each in columns if each.filled or not has_answers}
    for known in _KNOWN:
        asked, target = present.get(known.asked), present.get(known.target)
        if asked and target:
            shown = [each for each in columns if fold(each.name) not in withheld or each in (asked, target)]
            return _in_format(known, shown, asked, target, chat)
    chosen = named(columns, "chosen")
    if chosen and find_markup(chosen.filled, has_prompts=False):
        return Guess("preference", "", "{chosen}")
    return None


def guess_templates(columns: Sequence[Column], target: Column | None = None) -> Guess:
    """Templates for columns in no known format, from their names and values."""
    roles = assign_roles(columns, target=target)
    if roles.target is None:
        if roles.doubt or not roles.asked:
            return Guess(doubt=roles.doubt)
        is_text = roles.asked is named(columns, "text")
        return Guess(PLAIN_TEXT if is_text else None, "", f"{{{roles.asked.name}}}")
    if _is_rendered(roles):
        return Guess(None, roles.around(_braced(roles.asked)), roles.target_field)
    # The texts of `answers.text` are answers, while `translation.de` is German.
    cue = (
        "Answer" if roles.choices or roles.target.root.lower() in ("answer", "answers") else roles.target.cue
    )
    prompt = f"{roles.around(_braced(roles.asked))}\n{cue}:"
    return Guess(None, prompt, f" {roles.target_field}", _name(roles.references), doubt=roles.doubt)


def _in_format(known: _Known, columns: Sequence[Column], asked: Column, target: Column, chat: bool) -> Guess:
    is_alpaca = known.question == _INSTRUCTION
    own = [named(columns, "input"), named(columns, "system")] if is_alpaca else []
    if is_alpaca and any(fold(each.name) == "input" for each in columns):
        own.append(named(columns, "text"))  # The other three, written out as one.
    own += [verdict_column(columns)] if known.target == "completion" else []
    roles = assign_roles([each for each in columns if each not in own], asked=asked, target=target)
    question, cue = known.question, known.cue
    if chat or _is_rendered(roles):  # A chat template does the job of cues such as "Answer:".
        question, cue = f"{{{known.asked}}}", ""
    elif not cue and (roles.choices or (known.target == "chosen" and _runs_on(asked, target))):
        cue = "\n"

    def prompt(question: str) -> str:
        return (roles.around(question, "### {}:\n", "\n\n") if is_alpaca else roles.around(question)) + cue

    with_input = question + ("\n\n{input}" if chat else "\n\n### Input:\n{input}")
    space = " " if known.cue.endswith(":") and not _is_rendered(roles) else ""
    return Guess(
        known.name,
        prompt(question),
        space + roles.target_field,
        _name(roles.references),
        prompt_with_input=prompt(with_input) if is_alpaca and named(columns, "input") else None,
        own_system=is_alpaca and bool(named(columns, "system")),
        doubt=roles.doubt,
    )


def verdict_column(columns: Sequence[Column]) -> Column | None:
    """The column that marks each reply as good or bad, as the data of KTO has."""
    column = named(columns, "label", "kto_tag")
    # Beside a whole chat, 0 and 1 are more likely its class.
    verdicts = {"true", "false", *(("0", "1") if named(columns, "completion", "kto_tag") else ())}
    return column if column and {text.lower() for text in column.filled} <= verdicts else None


def _is_rendered(roles: Roles) -> bool:
    """Whether the prompts are chats in a template's markup that stop where the target begins."""
    if not roles.asked or not roles.target or roles.context or roles.choices:
        return False
    prompts, answers = (list(map(write, each.values)) for each in (roles.asked, roles.target))
    markup = find_markup(list(map("".join, zip(prompts, answers, strict=True))), has_prompts=True)
    turns = markup.messages(prompts[0]) if markup else None
    return bool(markup) and (not turns or turns[-1]["content"] in ("", "<think>"))


def _runs_on(asked: Column, target: Column) -> bool:
    return not str(asked.first)[-1:].isspace() and not str(target.first)[:1].isspace()


def _braced(column: Column | None) -> str:
    return f"{{{column.name}}}" if column else ""


def _name(column: Column | None) -> str | None:
    return column.name if column else None
