"""Work out from a sample which columns are the inputs, the target and the references."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tuneoff.errors import listed
from tuneoff.tasks.columns.choices import Choices, find_choices
from tuneoff.tasks.columns.column import (
    ANSWER_NAMES,
    CHOICE_NAMES,
    CONTEXT_NAMES,
    FACT_NAMES,
    LABEL_NAMES,
    NEARLY_ALL,
    PASSAGE_NAMES,
    PROMPT_NAMES,
    TARGET_NAMES,
    Column,
    likeliest,
    named,
)
from tuneoff.tasks.fields import are_sentences, are_texts, unpack
from tuneoff.tasks.reading import fold

_INPUT_NAMES = (*PROMPT_NAMES, *CONTEXT_NAMES, *CHOICE_NAMES)
_LISTS_OF_ANSWERS = ("answers", "references", "captions", "ideal", "aliases")
_QUESTION_NAMES = ("prompt", "instruction", "question", "query", "problem")
_FEWEST_CLASHES = 3
_CLOSING_CHARACTERS = 10


@dataclass(frozen=True)
class Roles:
    target: Column | None = None
    """None for plain text, and where it cannot be told."""
    asked: Column | None = None
    """The main input, where one stands out."""
    context: list[Column] = field(default_factory=list)
    """The other inputs."""
    choices: Choices | None = None
    references: Column | None = None
    doubt: str | None = None
    """Why the user should be asked, as a clause."""

    @property
    def target_field(self) -> str:
        """The target, as a template names it."""
        assert self.target
        style = self.choices and self.choices.style_of(self.target)
        return f"{{{self.target.name}|{style}}}" if style else f"{{{self.target.name}}}"

    def around(self, question: str, heading: str = "{}: ", gap: str = "\n") -> str:
        """A prompt with the context before the question and the choices after it."""
        context = [f"{heading.format(each.cue)}{{{each.name}}}" for each in self.context]
        return gap.join(filter(None, [*context, question, self.choices.template if self.choices else None]))


def assign_roles(
    columns: Sequence[Column], *, asked: Column | None = None, target: Column | None = None
) -> Roles:
    """Give the columns their roles, around those that are known to be the main input and the target."""
    known = [each.name for each in (asked, target) if each]
    usable = [each for each in columns if each.filled and not each.is_media and "{" not in each.name]
    rest = [each for each in opened(usable, known) if each.name not in known]
    choices = find_choices(rest, has_target=bool(target))
    rest = [each for each in rest if not choices or each not in choices.columns]
    target, doubt = (target, None) if target else _find_target(rest)
    if target is None:
        empty = (
            f"{each.name!r} is empty" for each in columns if not each.filled and each.key in ANSWER_NAMES
        )
        return Roles(asked=_only_text(rest), doubt=doubt or next(empty, None))

    rest = [each for each in rest if each is not target]
    asked = asked or _find_asked(rest)
    rest = [each for each in rest if each is not asked]
    is_whole_prompt = asked and asked.key == "prompt" and choices and all(map(asked.holds, choices.columns))
    if choices and is_whole_prompt and not choices.style_of(target):
        choices = None
    tabular = not asked and not any(each.is_prose or each.is_one_of(_INPUT_NAMES) for each in rest)
    inputs = [each for each in rest if _is_input(each, asked, target, tabular=tabular)]
    order = [each.root for each in (*columns, target)]
    leaks = [each for each in inputs if _may_give_away(each, target, order)]
    context = [each for each in inputs if each not in leaks]
    if not asked and len(context) == 1:
        asked = context.pop()
    if not asked and not context:
        return Roles(asked=target, doubt="no column asks anything" if rest or choices else None)
    doubt = next(_doubts(target, rest, leaks, columns), None)
    target, references = _answers(target, rest)
    return Roles(target, asked, context, choices, references, doubt)


def is_metadata(column: Column, used: Sequence[Column]) -> bool:
    """Whether a column plainly adds nothing to those that are used."""
    if column.is_bookkeeping or any(_restates(column, each) for each in used):
        return True
    if column.is_one_of(_INPUT_NAMES) or column.is_media:
        return False
    return column.is_constant or (column.is_one_of(FACT_NAMES) and not column.is_prose)


def lists_answers(column: Column) -> bool:
    """Whether each item of the column's lists is a whole answer, and not a part of one."""
    if not are_texts(values := list(map(unpack, column.values))):
        return False
    if {column.noun, *fold(column.root).split("_")} & set(_LISTS_OF_ANSWERS):
        return True
    single = sum(len(value or ()) == 1 for value in values) / len(values)
    if single >= 0.5 and column.noun in ("answer", "targets", "outputs"):
        return True
    several = column.noun in ("target", "targets", "tldr", "reference", "outputs")
    return are_sentences(values) and (several or single >= NEARLY_ALL)


def opened(columns: Sequence[Column], keep: Sequence[str] = ()) -> Iterator[Column]:
    """The columns, with the keys of an object in its place where it wraps parts of the task."""
    alone = sum(not each.is_bookkeeping for each in columns) == 1
    for column in columns:
        keys = column.first.keys() if isinstance(column.first, dict) and column.name not in keep else set()
        inner = [column.inner(key) for key in keys if key.replace("-", "_").isidentifier()]
        is_whole = column.is_one_of((*TARGET_NAMES, *CHOICE_NAMES, *CONTEXT_NAMES))
        wraps = not is_whole and any(each.is_one_of(PROMPT_NAMES) for each in inner)
        is_regular = all(isinstance(value, dict) and value.keys() == keys for value in column.values)
        opens = is_regular and len(inner) == len(keys) and not column.is_bookkeeping and (alone or wraps)
        yield from opened(inner, keep) if opens else [column]


def _find_asked(columns: Sequence[Column]) -> Column | None:
    usable = [each for each in columns if not each.is_bookkeeping and each.key not in CONTEXT_NAMES]
    best = likeliest([each for each in usable if not each.is_hindsight], PROMPT_NAMES)
    return best[0] if len(best) == 1 else None


def _find_target(columns: Sequence[Column]) -> tuple[Column | None, str | None]:
    """The target, or else the reason that there is none. Plain text has neither."""
    possible = [each for each in columns if not each.is_hindsight and each.key not in CONTEXT_NAMES]
    rest = [each for each in possible if not each.is_bookkeeping]
    found = likeliest(rest, TARGET_NAMES) or likeliest(possible, TARGET_NAMES)
    if not found:
        inputs = [each for each in columns if each.is_one_of(_INPUT_NAMES) and not each.is_bookkeeping]
        found = _unnamed_targets([each for each in rest if each not in inputs], bool(inputs))
        is_corpus = any(each.key == "url" for each in columns) and bool(named(columns, "text"))
        if len(found) == 1 and found[0].is_one_of(FACT_NAMES if is_corpus else ("language", "lang")):
            return None, f"{found[0].name!r} may be the target, or a fact about plain text"
        if len(found) == 1 and found[0].is_prose and [each.key for each in inputs] == ["title"]:
            found += inputs
    if len(found) > 1:
        return None, f"{listed([repr(each.name) for each in found])} could each be the target"
    if found:
        return found[0], None
    return None, None if _only_text(columns) else "no column looks like a target"


def _unnamed_targets(columns: Sequence[Column], has_inputs: bool) -> list[Column]:
    """The columns that could be the target, among those whose names do not say."""
    columns = [each for each in columns if not (each.is_constant and has_inputs)]
    labels = [each for each in columns if each.is_labels or (each.key in FACT_NAMES and not each.is_prose)]
    others = [each for each in columns if each not in labels and not each.is_one_of(FACT_NAMES)]
    if has_inputs:
        return [*labels, *others]
    # Where no name says which column asks, the first does, or a numbered pair.
    is_pair = all(each.key[-1:].isdigit() for each in others)
    if len(labels) == 1 and (is_pair or len(others) > 2):
        return labels
    return [*labels, *others[1:]] if others or len(labels) > 2 else labels[1:]


def _only_text(columns: Sequence[Column]) -> Column | None:
    """The one column of a file of plain text."""
    texts = [each for each in columns if not each.is_bookkeeping]
    if len(texts) > 1:
        texts = [each for each in texts if each.key != "title" and not is_metadata(each, ())]
    return texts[0] if len(texts) == 1 else None


def _doubts(
    target: Column, others: Sequence[Column], leaks: Sequence[Column], columns: Sequence[Column]
) -> Iterator[str]:
    is_vague = target.is_labels or target.key != target.noun
    for other in others if target.key != "label" else ():
        # A label beside an answer may grade it, and be what is to be learnt.
        is_rival = other.key == "label" or (is_vague and other.is_one_of(LABEL_NAMES))
        if is_rival and not (other.renames(target) or other.is_constant or other.is_hindsight):
            yield f"{target.name!r} and {other.name!r} could each be the target"
    for leak in leaks:
        yield f"{leak.name!r} holds the text of {target.name!r}, and may give it away"
    for column in columns:
        if column.filled and column.is_media:
            yield f"{column.name!r} may be an input, and only text can be used"
        if column.key == "questions" and isinstance(column.first, list):
            yield "a row holds several questions, where each needs a row of its own"


def _is_input(column: Column, asked: Column | None, target: Column, *, tabular: bool) -> bool:
    """Whether a column belongs in the prompt. A `tabular` file has no text, so every fact does."""
    is_measure = tabular and column.is_codes and not column.is_id  # Such as a weight or a year.
    if (column.is_bookkeeping and not is_measure) or (asked and _restates(column, asked)):
        return False
    if column.key in CONTEXT_NAMES:
        return True
    if column.is_hindsight or column.texts == target.texts:
        return False
    if asked and column.holds(asked) and column.holds(target):  # The whole example, written out.
        return False
    describes_target = column.key.startswith(f"{target.key}_")
    if column.is_one_of((*PROMPT_NAMES, *PASSAGE_NAMES, *CHOICE_NAMES)):
        return not (describes_target and target.is_prose and column.holds(target))
    if describes_target or column.renames(target) or column.is_constant:
        return False
    is_subject = column.key == "target" or (column.key, target.noun) == ("topic", "stance")
    if is_subject and target.is_labels and column.is_labels:
        return True
    if column.is_one_of(TARGET_NAMES):
        return False
    if tabular or column.is_prose or column.is_one_of(CONTEXT_NAMES):
        return True
    # Beside labels, other labels were most likely given along with them. Beside free text, they steer it.
    is_second_label = column.is_labels and target.is_labels and not (asked and asked.holds(column))
    if is_second_label or column.is_codes or column.is_one_of(FACT_NAMES):
        return bool(asked and _tells_apart(column, asked, target))
    return True


def _restates(column: Column, other: Column) -> bool:
    """Whether a column is another in a second form: its first wording, its tokens, or a text built on it."""
    if column.key.startswith(("original_", "orig_")) and column.noun in _QUESTION_NAMES:
        return True
    is_named_after = column.key.startswith(f"{other.key}_")
    if column.texts == other.texts or (is_named_after and (column.noun == "tokens" or column.renames(other))):
        return True
    if (column.is_prose or is_named_after or column.is_one_of(_QUESTION_NAMES)) and other.holds(column):
        return True
    return column.key in ("prompt", "text", "input") and other.is_prose and column.holds(other)


def _tells_apart(column: Column, asked: Column, target: Column) -> bool:
    """Whether rows that ask the same have different targets, and this column says why."""

    def clashes(*inputs: Column) -> int:
        keys = list(zip(*(each.texts for each in inputs), strict=True))
        return len(set(zip(keys, target.texts, strict=True))) - len(set(keys))

    decides_alone = clashes(column) == 0
    enough = max(_FEWEST_CLASHES, (1 - NEARLY_ALL) * len(target.texts))
    return not decides_alone and clashes(asked) >= enough and clashes(asked, column) <= clashes(asked) / 10


def _may_give_away(column: Column, target: Column, order: list[str]) -> bool:
    """Whether a column that holds the answer is its working, and not a passage to take it from."""
    if column.is_one_of(_INPUT_NAMES) or not column.holds(target):
        return False
    closing = sum(
        answer in text[-len(answer) - _CLOSING_CHARACTERS :]
        for text, answer in zip(column.texts, target.texts, strict=True)
    )
    return closing >= NEARLY_ALL * len(column.texts) or order.index(column.root) > order.index(target.root)


def _answers(target: Column, others: Sequence[Column]) -> tuple[Column, Column | None]:
    """The target and the references, taken out of the objects that hold them beside offsets and the like."""
    if target.noun in ("answer", "answers") and isinstance(unpack(target.first), list | dict):
        value, aliases = target.inner("value"), target.inner("aliases")
        if value.filled and aliases.filled:
            return value, aliases
        text, spans = target.inner("text"), target.inner("spans")
        if target.noun == "answers" or target.inner("answer_start").filled:
            target = text if text.filled else spans if spans.filled else target
    if lists_answers(target):
        return target, target
    lists = (each for each in others if each.noun in _LISTS_OF_ANSWERS and are_texts(each.values))
    return target, next((each for each in lists if each.holds(target)), None)
