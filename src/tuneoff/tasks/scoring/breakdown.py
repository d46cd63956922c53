"""Results for each class and for each JSON field, from outputs and references alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tuneoff.tasks.scoring.choice import are_labels
from tuneoff.tasks.scoring.labels import macro_f1_scores
from tuneoff.tasks.scoring.reasoning import without_thinking
from tuneoff.tasks.scoring.score import Answer
from tuneoff.tasks.scoring.structure import array_members, fields_of, is_json
from tuneoff.tasks.scoring.text import normalise, overlap


@dataclass(frozen=True)
class Tally:
    """How one class or one field fared. As in scikit-learn, a share of nothing is 0."""

    name: str
    support: int
    """How often the references have it."""
    predicted: int
    correct: int

    @property
    def precision(self) -> float:
        return self.correct / (self.predicted or 1)

    @property
    def recall(self) -> float:
        return self.correct / (self.support or 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / (self.support + self.predicted)


@dataclass(frozen=True)
class ClassResults:
    classes: list[Tally]
    """The largest first. The mean of their F1 is the macro-F1."""
    confusion: Counter[tuple[str, str | None]]
    """Items by their true and their predicted class, None for unparsed. Empty for sets of labels."""


def class_results(answers: Sequence[Answer], labels: Sequence[str] = ()) -> ClassResults | None:
    """The results for each class, or None if no `labels` are given and the references look like none."""
    answers = [answer.without_thinking() for answer in answers]
    references = [answer.references[0].strip() for answer in answers]
    arrays = [members for each in references if (members := array_members(each)) is not None]
    are_sets = len(arrays) == len(references)
    spelled = [label for each in arrays for label in each] if are_sets else references
    if not spelled or any(map(is_json, set(spelled))) or not (labels or are_labels(spelled)):
        return None
    labels = [without_thinking(label).strip() for label in labels]
    spellings = {normalise(label): label for label in dict.fromkeys([*labels, *spelled[::-1]])}
    pairs = [
        [[spellings.get(label, label) for label in side] for side in score.statistics]
        for score in macro_f1_scores(answers, labels)
    ]
    return ClassResults(
        _tallies(
            (label for true, _ in pairs for label in true),
            (label for _, predicted in pairs for label in predicted),
            (label for true, predicted in pairs for label in predicted if label in true),
        ),
        Counter((true[0], next(iter(given), None)) for true, given in pairs if true and not are_sets),
    )


def field_results(answers: Sequence[Answer]) -> list[Tally]:
    """The results for each field, the commonest first. Empty unless most references are JSON objects."""
    answers = [answer.without_thinking() for answer in answers]
    references = [answer.references[0].strip() for answer in answers]
    if 2 * sum(is_json(each) and not each.startswith("[") for each in references) <= len(answers):
        return []
    pairs = []
    for answer in answers:
        given = fields_of(answer.output)
        pairs.append((max(map(fields_of, answer.references), key=lambda each: overlap(given, each)), given))
    return _tallies(
        (".".join(path) for wanted, _ in pairs for path, _ in wanted.elements() if path),
        (".".join(path) for _, given in pairs for path, _ in given.elements() if path),
        (".".join(path) for wanted, given in pairs for path, _ in (wanted & given).elements() if path),
    )


def _tallies(wanted: Iterable[str], given: Iterable[str], agreed: Iterable[str]) -> list[Tally]:
    support, predicted, correct = Counter(wanted), Counter(given), Counter(agreed)
    names = sorted(support | predicted, key=lambda name: (-support[name], name))
    return [Tally(name, support[name], predicted[name], correct[name]) for name in names]
