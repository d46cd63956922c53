"""Results for each class of a label task, with its confusion matrix, or for each field of a JSON task."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from tuneoff.compare import Comparison
from tuneoff.errors import InputError
from tuneoff.report.answers import Answers
from tuneoff.report.text import clipped
from tuneoff.store import StudyFolder
from tuneoff.tasks.scoring import Answer, are_labels
from tuneoff.tasks.scoring.breakdown import Tally, class_results, field_results
from tuneoff.tasks.scoring.choice import LABEL_METRICS

UNPARSED = "(unparsed)"
_OTHERS = "(other classes)"
_MOST_PARTS = 100
_MOST_MISTAKES = 10
_MOST_CANDIDATES = 16
_MOST_ANSWERS = 100_000
"""How many are tallied in all, which takes seconds. The pick and the best baseline get a seed regardless."""

Confusion = Counter[tuple[str, str | None]]


@dataclass(frozen=True)
class Part:
    """How one class or field fared."""

    name: str
    support: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Breakdown:
    """One candidate's results. Every figure is a mean over seeds."""

    name: str
    seeds: int
    parts: list[Part]
    """The largest first."""
    left_out: int
    """How many smaller ones there are."""
    columns: list[str]
    """The confusion matrix's. They start with the parts, which are its rows too."""
    cells: list[tuple[int, int, float]]
    """Its row, column and items, wherever there are any. Fields and sets of labels have no matrix."""
    mistakes: list[tuple[str, str, float]]
    """The commonest among all classes: the true one, the answer and the items."""


@dataclass(frozen=True)
class Breakdowns:
    noun: Literal["class", "field"]
    candidates: list[Breakdown]
    """The pick first."""


def break_down(everyone: Sequence[Answers], comparison: Comparison) -> Breakdowns | None:
    """None for a task that has neither labels nor JSON objects."""
    verdict = comparison.verdict
    generated = [each for each in everyone if None not in each.outputs[0]]
    generated.sort(key=lambda each: (each.name != verdict.pick, each.name != verdict.best_baseline))
    if not generated:
        return None
    runs = _MOST_ANSWERS // len(generated[0].ids)
    shown = generated[: min(max(runs, 2), _MOST_CANDIDATES)]
    seeds = max(runs // len(shown), 1)

    if not field_results(next(_by_seed(shown[0], 1))[:: 1 + len(shown[0].ids) // 500]):
        return _of_classes(shown, seeds, comparison)
    tallies = ([field_results(answers) for answers in _by_seed(each, seeds)] for each in shown)
    return Breakdowns("field", [_mean(each.name, found) for each, found in zip(shown, tallies, strict=True)])


def _of_classes(shown: Sequence[Answers], seeds: int, comparison: Comparison) -> Breakdowns | None:
    found, labels = [], _labels(shown, comparison)
    for each in shown:
        results = []
        for answers in _by_seed(each, seeds):
            if not (result := class_results(answers, labels)):
                return None
            results.append(result)
        confusion: Confusion = Counter()
        for result in results:
            confusion.update(result.confusion)
        found.append(_mean(each.name, [result.classes for result in results], confusion))
    # Another scorer may find labels where this strict reading finds none, as in "The answer is yes".
    is_strict = comparison.metric in LABEL_METRICS
    return Breakdowns("class", found) if is_strict or any(part.f1 for part in found[0].parts) else None


def _labels(shown: Sequence[Answers], comparison: Comparison) -> Sequence[str]:
    """The task's labels. Empty leaves it to the references to say whether they are labels."""
    first = shown[0]
    try:
        items = first.folder.read_run_spec().items
        labels = StudyFolder.around(first.folder).read_items(items).labels if items else ()
    except InputError:  # Without `data/`, the scorer's own reading tells real labels from invented ones.
        is_strict = comparison.metric == "macro-f1" or (
            comparison.metric == "exact" and are_labels(first.references)
        )
        parsed = (
            output or ""
            for each in shown
            for outputs, flags in zip(each.outputs, each.parsed, strict=True)
            for output, is_parsed in zip(outputs, flags, strict=True)
            if is_parsed
        )
        labels = tuple(dict.fromkeys(parsed)) if is_strict else ()
    return labels or (first.references[:1] if comparison.metric == "macro-f1" else ())


def _by_seed(answers: Answers, most: int) -> Iterator[list[Answer]]:
    references = [
        (first, *more) for first, more in zip(answers.references, answers.alternatives, strict=True)
    ]
    for outputs in answers.outputs[:most]:
        yield [Answer(output or "", each) for output, each in zip(outputs, references, strict=True)]


def _mean(name: str, by_seed: Sequence[Sequence[Tally]], confusion: Confusion | None = None) -> Breakdown:
    tallies: dict[str, list[Tally]] = {}
    for tally in (tally for seed in by_seed for tally in seed):
        tallies.setdefault(tally.name, []).append(tally)
    kept = list(tallies)[:_MOST_PARTS]
    parts = [
        Part(
            _label(each),
            round(sum(tally.support for tally in tallies[each]) / len(by_seed), 1),
            *(
                round(fmean(getattr(tally, key) for tally in tallies[each]), 4)
                for key in ("precision", "recall", "f1")
            ),
        )
        for each in kept
    ]
    items = {pair: count / len(by_seed) for pair, count in (confusion or Counter()).most_common()}
    mistakes = [
        (_label(true), _label(given), round(count, 2))
        for (true, given), count in items.items()
        if true != given
    ]
    columns, cells = _matrix(kept, items)
    return Breakdown(
        name, len(by_seed), parts, len(tallies) - len(kept), columns, cells, mistakes[:_MOST_MISTAKES]
    )


def _matrix(
    classes: list[str], items: dict[tuple[str, str | None], float]
) -> tuple[list[str], list[tuple[int, int, float]]]:
    places: dict[str | None, int] = {name: at for at, name in enumerate(classes)}
    rows = {pair: count for pair, count in items.items() if pair[0] in places}
    columns = list(map(_label, classes)) if rows else []
    if any(given is not None and given not in places for _, given in rows):
        columns.append(_OTHERS)
    if any(given is None for _, given in rows):
        places[None] = len(columns)
        columns.append(UNPARSED)
    cells: dict[tuple[int, int], float] = {}
    for (true, given), count in rows.items():
        cell = places[true], places.get(given, len(classes))
        cells[cell] = cells.get(cell, 0) + count
    return columns, [(row, column, round(count, 2)) for (row, column), count in sorted(cells.items())]


def _label(name: str | None) -> str:
    return UNPARSED if name is None else clipped(name, 120)
