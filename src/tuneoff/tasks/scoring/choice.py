"""Choose a metric from the look of the references, leaving their reasoning aside."""

import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from statistics import median

from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.scoring.number import final_answer, marked_statement
from tuneoff.tasks.scoring.numerals import NUMBER, Number, plain
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.structure import is_json

_SAMPLE_ROWS = 2000
_NEARLY_ALL = 0.9
_MOST_WORDS_FOR_EXACT = 3
_MOST_WORDS_IN_A_LABEL = 8
_MOST_WORDS_FOR_F1 = 100
_CODE = re.compile(r"0\d+")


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
        return "json", "the targets are JSON"
    if are_labels(references):
        return "exact", "the targets are labels"
    if nearly_all(_is_number):
        return "number", "the targets are numbers"
    if nearly_all(marked_statement):
        if nearly_all(lambda reference: isinstance(final_answer(reference), Number)):
            return "number", "the targets end in a marked number"
        if find_spec("math_verify") and any("\\" in reference for reference in references):
            return "math", "the targets end in a marked expression"
        return "number", "the targets end in a marked answer"
    words = median(len(reference.split()) for reference in references)
    if nearly_all(_is_short):
        return "exact", "the targets are a few words long"
    if words <= _MOST_WORDS_FOR_F1:
        return "f1", "the targets are free text, which seldom matches word for word"
    return "loss", "the targets are long free text, where shared words say little"


def are_labels(references: Sequence[str]) -> bool:
    """Whether references are short and come from a small set. Many different numbers are amounts."""
    distinct = set(references)
    if len(distinct) > len(references) / 3:
        return False
    if len(distinct) > 20 and all(map(_is_number, distinct)):
        return False
    return all(len(label.split()) <= _MOST_WORDS_IN_A_LABEL and len(label) <= 100 for label in distinct)


def _is_number(reference: str) -> bool:
    return not _CODE.fullmatch(reference) and bool(NUMBER.fullmatch(plain(reference).rstrip("%. ")))


def _is_short(reference: str) -> bool:
    # Characters count too, for scripts without spaces.
    return len(reference.split()) <= _MOST_WORDS_FOR_EXACT and len(reference.encode()) <= 60
