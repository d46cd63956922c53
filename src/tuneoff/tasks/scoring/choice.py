"""Choose a metric from the look of the references, leaving their reasoning aside."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from statistics import median

from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.scoring.labels import listed_labels
from tuneoff.tasks.scoring.number import final_answer, marked_statement
from tuneoff.tasks.scoring.numerals import NUMBER, Number, plain
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.structure import array_members, fields_of, is_json
from tuneoff.tasks.scoring.words import words

LABEL_METRICS = ("exact", "macro-f1")
FEWEST_ROWS_OF_A_CLASS = 3

_SAMPLE_ROWS = 2000
_NEARLY_ALL = 0.9
_MOST_WORDS_FOR_EXACT = 3
_MOST_WORDS_IN_A_LABEL = 8
_MOST_WORDS_FOR_F1 = 100
_FEWEST_WORDS_IN_A_SUMMARY = 8
_LEAST_SHORTENING_IN_A_SUMMARY = 3
_MOST_FIELDS_FOR_JSON = 3
_IMBALANCE = 0.16  # Two classes of 2 to 1 reach it.
_LEADING_ZERO = re.compile(r"0\d+")
_SQL = re.compile(
    r"(?is)(?:```sql\s*)?(?:select\s.*\sfrom|with\s.*\sselect|insert into|delete from|update\s.*\sset)\s"
)
_SOURCE_CODE = re.compile(r"(?m)```|\w\([^()\n]*\)|[;{}]$| --?[a-z]|\s[<>=!]=\s")


def choose_metric(examples: Sequence[Example], *, plain_text: bool) -> tuple[str, str]:
    """A metric's name, and the reason for it as a clause."""
    if plain_text:
        return "loss", "plain text has no answer to compare"
    sample = examples[:: 1 + len(examples) // _SAMPLE_ROWS]
    references = [without_thinking(example.reference).strip() for example in sample]

    def nearly_all(test: Callable[[str], object]) -> bool:
        return sum(bool(test(reference)) for reference in references) >= _NEARLY_ALL * len(references)

    if all(isinstance(example, Chat) and example.turns[-1].calls for example in sample):
        return "exact", "the targets are tool calls"
    if nearly_all(is_json):
        return _for_json(references)
    if _are_listed_labels(references):
        return "set-f1", "the targets are sets of labels"
    if are_labels(references):
        if _imbalance(references) >= _IMBALANCE:
            return "macro-f1", "the targets are labels, some far commoner than others"
        return "exact", "the targets are labels"
    if nearly_all(_is_number):
        return "number", "the targets are numbers"
    if nearly_all(marked_statement):
        if nearly_all(lambda reference: isinstance(final_answer(reference), Number)):
            return "number", "the targets end in a marked number"
        if find_spec("math_verify") and any("\\" in reference for reference in references):
            return "math", "the targets end in a marked expression"
        return "number", "the targets end in a marked answer"
    if nearly_all(_is_short):
        return "exact", "the targets are a few words long"
    if nearly_all(lambda reference: _SQL.match(reference[:1000]) and not reference.endswith(".")):
        return "exact", "the targets are SQL, where one symbol changes the meaning"
    if median(len(reference.split()) for reference in references) > _MOST_WORDS_FOR_F1:
        return "loss", "the targets are long free text, where shared words say little"
    if nearly_all(_SOURCE_CODE.search):
        return "chrf", "the targets are code, where symbols and their order matter"
    if _are_summaries(references, [example.prompt for example in sample]):
        return "rougeL", "the targets look like summaries of their prompts"
    return "f1", "the targets are free text, which seldom matches word for word"


def are_labels(references: Sequence[str]) -> bool:
    """Whether references are short and come from a small set. Many different numbers are amounts."""
    distinct = set(references)
    if len(distinct) > len(references) / 3:
        return False
    if len(distinct) > 20 and all(map(_is_number, distinct)):
        return False
    return all(len(label.split()) <= _MOST_WORDS_IN_A_LABEL and len(label) <= 100 for label in distinct)


def _for_json(references: Sequence[str]) -> tuple[str, str]:
    arrays = [members for each in references if (members := array_members(each)) is not None]
    if len(arrays) == len(references) and _are_sets(arrays):
        return "json-f1", "the targets are sets of labels"
    shapes = Counter(frozenset(path for path, _ in fields_of(each) if path) for each in references)
    usual_fields, rows = shapes.most_common(1)[0]
    if rows < _NEARLY_ALL * len(references) or len(usual_fields) > _MOST_FIELDS_FOR_JSON:
        return "json-f1", "the targets are JSON objects, which can be partly right"
    return "json", "the targets are JSON"


def _are_listed_labels(references: Sequence[str]) -> bool:
    """Whether they list labels between commas. In "Lyon, France" or "Sport, Golf", a part keeps its place."""
    lists = list(map(listed_labels, references))
    places = {place for labels in lists for place in enumerate(labels)}
    moves = len(places) > len({label for _, label in places})
    return moves and _are_sets(lists) and not all(_is_number(label) for _, label in places)


def _are_sets(lists: Sequence[list[str]]) -> bool:
    """Whether they choose among labels. A sequence of tags repeats them, and a ranking has them all."""
    sets = list(map(frozenset, lists))
    members = [label for labels in lists for label in labels]
    return len(members) == sum(map(len, sets)) and len(set(sets)) > 1 and are_labels(members)


def _imbalance(labels: Sequence[str]) -> float:
    """The share of rows that would have to change class for all to be equally large. Strays are no class."""
    sizes = [rows for rows in Counter(labels).values() if rows >= FEWEST_ROWS_OF_A_CLASS]
    return sum(max(0, rows / sum(sizes) - 1 / len(sizes)) for rows in sizes)


def _are_summaries(references: Sequence[str], prompts: Sequence[str]) -> bool:
    """Whether they are sentences, far shorter than their prompts, with a third of their words from them."""
    step = 1 + len(references) // 100
    pairs = [
        (words(each), words(prompt)) for each, prompt in zip(references[::step], prompts[::step], strict=True)
    ]
    length = median(len(summary) for summary, _ in pairs)
    return (
        length >= _FEWEST_WORDS_IN_A_SUMMARY
        and median(len(text) for _, text in pairs) >= _LEAST_SHORTENING_IN_A_SUMMARY * length
        and median(len({*summary} & {*text}) / len({*summary} or {""}) for summary, text in pairs) >= 1 / 3
    )


def _is_number(reference: str) -> bool:
    return not _LEADING_ZERO.fullmatch(reference) and bool(NUMBER.fullmatch(plain(reference).rstrip("%. ")))


def _is_short(reference: str) -> bool:
    # Characters count too, for scripts without spaces.
    return len(reference.split()) <= _MOST_WORDS_FOR_EXACT and len(reference.encode()) <= 60
