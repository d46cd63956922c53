"""The `f1` scorer, and what counts as the same text."""

import re
import unicodedata
from collections import Counter
from typing import Any

from tuneoff.tasks.scoring.score import UNPARSED, Score
from tuneoff.tasks.scoring.words import words

# Latin, Chinese and Japanese, Indic, Urdu, Armenian, Ethiopic, Khmer, Burmese and Tibetan.
_FULL_STOPS = tuple(".\u3002\u0964\u06d4\u0589\u1362\u17d4\u104b\u0f0d")
_ARTICLES = frozenset({"a", "an", "the"})
_OPERATOR = re.compile(r"[<>!=]=|[<>=+≤≥≠]|(?<=\s)[*/](?=\s)|(?<![\w-])-(?=\d)")


def normalise(text: str) -> str:
    """Text without differences of Unicode form, letter case, spacing or a closing full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return (folded.endswith(_FULL_STOPS) and folded[:-1].rstrip()) or folded


def score_same_text(output: str, reference: str) -> Score:
    if not output.strip():
        return UNPARSED
    return Score(float(normalise(output) == normalise(reference)))


def score_f1(output: str, reference: str) -> Score:
    given, wanted = _terms(output), _terms(reference)
    return Score(overlap(given, wanted)) if given and wanted else score_same_text(output, reference)


def overlap(given: Counter[Any], wanted: Counter[Any]) -> float:
    """The F1 of two bags. Two empty ones agree."""
    sizes = given.total() + wanted.total()
    return 2 * (given & wanted).total() / sizes if sizes else 1.0


def _terms(text: str) -> Counter[str]:
    return Counter([*(word for word in words(text) if word not in _ARTICLES), *_OPERATOR.findall(text)])
