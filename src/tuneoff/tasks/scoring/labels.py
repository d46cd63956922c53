"""The scorers of labels: `exact`, `macro-f1` and `set-f1`."""

import re
from collections import Counter
from collections.abc import Sequence

from tuneoff.tasks.scoring.score import UNPARSED, Answer, Score, best
from tuneoff.tasks.scoring.structure import array_members
from tuneoff.tasks.scoring.text import normalise, overlap, score_same_text

_SEPARATOR = re.compile("[,;|\n\uff0c\uff1b\u3001\u060c]")


def exact_scores(answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    """Where the task has labels, an output that is none of them is unparsed."""
    real = set(map(normalise, _with_references(labels, answers))) if labels else None
    return [
        best(score_same_text(answer.output, reference) for reference in answer.references)
        if real is None or normalise(answer.output) in real
        else UNPARSED
        for answer in answers
    ]


def macro_f1_scores(answers: Sequence[Answer], labels: Sequence[str]) -> list[Score]:
    """An item's score is 1 for the right label, and its statistics are its true and its predicted labels.

    Where every reference is a JSON array, an item has all of its members as labels.
    """
    texts = _with_references(labels, answers)
    read = _array_of_labels if all(array_members(text) is not None for text in texts) else _one_label
    classes = {text: read(text) or [] for text in texts}
    real = {label for each in classes.values() for label in each}

    def score(answer: Answer) -> Score:
        given = read(answer.output)
        predicted = [label for label in given or () if label in real]
        # Of several references, the one that is nearest counts.
        true = max(map(classes.__getitem__, answer.references), key=lambda each: _agreement(given, each))
        return Score(_agreement(given, true), predicted == given or bool(predicted), [true, predicted])

    return list(map(score, answers))


def score_set_f1(output: str, reference: str) -> Score:
    if not output.strip():
        return UNPARSED
    return Score(_agreement(listed_labels(output), listed_labels(reference)))


def listed_labels(text: str) -> list[str]:
    """The members of a JSON array, or the parts of a text between commas and the like, normalised."""
    members = array_members(text)
    return list(filter(None, map(normalise, _SEPARATOR.split(text) if members is None else members)))


def _agreement(given: list[str] | None, wanted: list[str]) -> float:
    return 0.0 if given is None else overlap(Counter(set(given)), Counter(set(wanted)))


def _one_label(text: str) -> list[str] | None:
    return [normalise(text)] if text.strip() else None


def _array_of_labels(text: str) -> list[str] | None:
    members = array_members(text, in_prose=True)
    return None if members is None else sorted(set(map(normalise, members)))


def _with_references(labels: Sequence[str], answers: Sequence[Answer]) -> set[str]:
    return {*labels, *(reference for answer in answers for reference in answer.references)}
