"""The `exact` and `f1` scorers."""

import re
import unicodedata
from collections import Counter

from tuneoff.tasks.scoring.score import UNPARSED, Score

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED_CHARACTER = re.compile("([\u3040-\u30ff\u3400-\u9fff])")
_ARTICLES = frozenset({"a", "an", "the"})


def normalise(text: str) -> str:
    """Text without differences of Unicode form, letter case, spacing or a closing full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".").rstrip() or folded


def score_exact(output: str, reference: str) -> Score:
    if not output.strip():
        return UNPARSED
    return Score(float(normalise(output) == normalise(reference)))


def score_f1(output: str, reference: str) -> Score:
    given, wanted = _words(output), _words(reference)
    if not given or not wanted:
        return score_exact(output, reference)
    return Score(2 * (given & wanted).total() / (given.total() + wanted.total()))


def _words(text: str) -> Counter[str]:
    # By category, not by \w, which would break Indic and Arabic words at their vowel marks.
    spaced = "".join(" " if unicodedata.category(each)[0] in "PS" else each for each in normalise(text))
    return Counter(word for word in _UNSPACED_CHARACTER.sub(r" \1 ", spaced).split() if word not in _ARTICLES)
