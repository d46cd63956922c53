"""ROUGE, by rouge-score, and BLEU and chrF, by sacrebleu. The references decide how text is split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from tuneoff.tasks.scoring.score import UNPARSED, Answer, Score
from tuneoff.tasks.scoring.words import HAN, KANA, UNSPACED_LETTERS, words

_ENGLISH_WORDS = re.compile(r"\b(?:the|of|and|to|is|are|for|that|this|with|from|by|it|we)\b", re.IGNORECASE)
_FEWEST_ENGLISH_WORDS = 0.08
_MOST_ACCENTS_IN_ENGLISH = 0.003
# An English text may quote a name in another script, and a Chinese one may be half product names.
_FEWEST_UNSPACED_CHARACTERS_PER_WORD = 0.25
_FEWEST_KANA_IN_JAPANESE = 0.1


def rouge_scores(kind: str, answers: Sequence[Answer], _: Sequence[str]) -> list[Score]:
    """English is split and stemmed by rouge-score, which would drop the letters of other languages."""
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    stems = cache(DefaultTokenizer(use_stemmer=True).tokenize)  # Stemming takes most of the time.
    is_english = _is_english(_all_references(answers))
    of_words = RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=list))

    def english_words(text: str) -> list[str]:
        return [stem for word in text.split() for stem in stems(word)]

    def f_measure(wanted: list[str], given: list[str]) -> float:
        return _rouge_l(wanted, given) if kind == "rougeL" else of_words.score(wanted, given)[kind].fmeasure

    def score(answer: Answer) -> Score:
        split = english_words if is_english and _non_ascii_share(" ".join(answer.references)) < 0.5 else words
        given = split(answer.output)
        return Score(max(f_measure(split(reference), given) for reference in answer.references))

    return [score(answer) if answer.output.strip() else UNPARSED for answer in answers]


def _rouge_l(wanted: list[str], given: list[str]) -> float:
    """The F-measure of their longest common subsequence, by the bit-parallel algorithm.

    rouge-score fills a table with a cell for each pair of words, which takes gigabytes for two long texts.
    """
    shorter, longer = sorted((wanted, given), key=len)
    places: defaultdict[str, int] = defaultdict(int)
    for place, word in enumerate(shorter):
        places[word] |= 1 << place
    unmatched = everything = (1 << len(shorter)) - 1
    for word in longer:
        matches = unmatched & places[word]
        unmatched = ((unmatched + matches) | (unmatched - matches)) & everything
    common = len(shorter) - unmatched.bit_count()
    return 2 * common / (len(wanted) + len(given)) if common else 0.0


def bleu_scores(answers: Sequence[Answer], _: Sequence[str]) -> list[Score]:
    from sacrebleu import BLEU

    tokenizer = _bleu_tokenizer(_all_references(answers))
    return _with_counts(BLEU(tokenize=tokenizer, effective_order=True), answers)


def chrf_scores(answers: Sequence[Answer], _: Sequence[str]) -> list[Score]:
    from sacrebleu import CHRF

    return _with_counts(CHRF(), answers)


def _with_counts(metric: Any, answers: Sequence[Answer]) -> list[Score]:
    """Each sentence's score with its counts, from the two halves of sacrebleu's own `sentence_score`."""
    scores = []
    for answer in answers:
        (counts,) = metric._extract_corpus_statistics([answer.output], [[each] for each in answer.references])
        score = metric._compute_score_from_stats(counts).score / 100
        scores.append(Score(round(score, 12), bool(answer.output.strip()), counts))
    return scores


def _bleu_tokenizer(text: str) -> str:
    """sacrebleu's name for it. Japanese goes by characters, as its words would need a dictionary."""
    han, kana, letters = (re.subn(f"[{script}]", "", text)[1] for script in (HAN, KANA, UNSPACED_LETTERS))
    if han + kana + letters <= _FEWEST_UNSPACED_CHARACTERS_PER_WORD * len(text.split()):
        return "13a"
    return "char" if letters > han or kana > _FEWEST_KANA_IN_JAPANESE * han else "zh"


def _is_english(text: str) -> bool:
    has_english_words = len(_ENGLISH_WORDS.findall(text)) >= _FEWEST_ENGLISH_WORDS * len(text.split())
    return _non_ascii_share(text) <= (0.2 if has_english_words else _MOST_ACCENTS_IN_ENGLISH)


def _non_ascii_share(text: str) -> float:
    """The share of its letters that lie outside ASCII."""
    letters = "".join(filter(str.isalpha, text))
    return 1 - len(letters.encode("ascii", "ignore")) / len(letters) if letters else 0.0


def _all_references(answers: Sequence[Answer]) -> str:
    return " ".join(reference for answer in answers for reference in answer.references)
