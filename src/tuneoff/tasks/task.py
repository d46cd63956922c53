"""The `data` section of a study becomes three splits of examples."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any, get_args

from tuneoff.errors import InputError
from tuneoff.spec.data import HUB_PREFIX, DataSettings, Source, SplitName
from tuneoff.tasks.examples import Example
from tuneoff.tasks.formats import PLAIN_TEXT
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import describe_source
from tuneoff.tasks.related import repeats
from tuneoff.tasks.scoring import are_labels, choose_metric
from tuneoff.tasks.source import LoadedSource, load_sources
from tuneoff.tasks.splits import MOST_DEFAULT_ROWS, answer_of, hold_out, sample

SPLITS: tuple[SplitName, ...] = get_args(SplitName)
HELD_OUT: tuple[SplitName, ...] = ("test", "validation")
Splits = dict[SplitName, list[Example]]

_ROWS_CITED = 3
_EARLIER_AND_LATER: list[tuple[SplitName, SplitName]] = [
    ("train", "test"),
    ("train", "validation"),
    ("validation", "test"),
]


@dataclass(frozen=True)
class Task:
    splits: dict[SplitName, Sequence[Example]]
    """Without `data.train`, those that are not given are empty."""
    format: str
    """The format of the training data."""
    columns: dict[str, str]
    """What each column of the training data is used as."""
    prompt_format: PromptFormat
    default_metric: str
    metric_reason: str
    labels: tuple[str, ...]
    """The distinct answers of all sources, where they are labels."""
    digests: dict[SplitName, str]
    """A hash of each split's examples, which is the same for any file that holds them."""
    sources: dict[SplitName, dict[str, Any]]
    """Where each split came from, ready for JSON."""
    notes: tuple[str, ...]
    """What reading guessed, and what it left out."""
    overlaps: tuple[str, ...]
    """How many rows of a given split repeated those of another, and what became of them."""

    def with_splits(self, **splits: Sequence[Example]) -> "Task":
        """The task with other examples in these splits."""
        new = {name: splits[name] for name in SPLITS if name in splits}
        sources = {
            name: self.sources.get(name, self.sources["test"]) | {"rows": len(new[name])} for name in new
        }
        return replace(
            self,
            splits=self.splits | new,
            digests=self.digests | {name: _digest(examples) for name, examples in new.items()},
            sources=self.sources | sources,
        )

    @cached_property
    def rows_digest(self) -> str:
        """A hash of the test rows and their answers, which no prompt changes."""
        rows = [[each.id, each.reference, each.alternatives, each.fields] for each in self.splits["test"]]
        return hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest()

    @cached_property
    def has_bare_labels(self) -> bool:
        """Whether the targets are labels and nothing else, such as reasoning before them."""
        return set(self.labels).issuperset(
            each.reference for each in self.splits["train"] or self.splits["test"]
        )

    @cached_property
    def has_one_line_targets(self) -> bool:
        """Whether no training target has a line break. Without training rows, the test's stand in."""
        return not any("\n" in each.reference for each in self.splits["train"] or self.splits["test"])


def load_task(data: DataSettings) -> Task:
    given, loaded = data.sources, load_sources(data)
    first, train = next(iter(loaded.items()))
    whole = {name: each.examples for name, each in loaded.items()}
    notes = [note for each in loaded.values() for note in each.notes]
    whole, overlaps = _without_overlap(whole, data)
    left_out = {
        name: len(each.examples) - len(whole[name]) + each.rows_left_out for name, each in loaded.items()
    }
    missing = {name: getattr(data.holdout, name) for name in HELD_OUT if data.train and name not in given}
    if missing:
        whole |= hold_out(whole["train"], missing, given["train"].path)
    if "test" in missing:
        notes += _unmet_limit(data.limit.test or 0, len(whole["test"]))
    splits = {
        name: sample(whole.get(name, []), getattr(data.limit, name), every_class=name in missing)
        for name in SPLITS
    }

    origins = {
        name: describe_source(given[name])
        | {"format": each.format, "rows_read": len(each.examples) + each.rows_left_out}
        | {"rows_left_out": left_out[name]}
        for name, each in loaded.items()
    }
    metric, reason = choose_metric(train.examples, plain_text=bool(data.train) and train.format == PLAIN_TEXT)
    return Task(
        splits={name: splits[name] for name in SPLITS},
        format=train.format,
        columns=train.columns,
        prompt_format=train.prompt_format,
        default_metric=metric,
        metric_reason=reason,
        labels=_labels(train.examples, loaded.values()),
        digests={name: _digest(splits[name]) for name in SPLITS},
        sources={
            name: origins.get(name, origins[first])
            | {"rows": len(splits[name]), "rows_before_limit": len(whole[name]), "carved": name in missing}
            for name in SPLITS
            if name in whole
        },
        notes=tuple(dict.fromkeys(_without_folders(note, given.values()) for note in notes)),
        overlaps=tuple(overlaps),
    )


def cite(ids: Sequence[str], split: SplitName) -> str:
    """Rows by count and number, such as "4 test rows (number 12, 40, 41, ...)". Their text stays private."""
    more = ", ..." if len(ids) > _ROWS_CITED else ""
    rows = "row" if len(ids) == 1 else "rows"
    return f"{len(ids):,} {split} {rows} (number {', '.join(ids[:_ROWS_CITED])}{more})"


def _labels(train: Sequence[Example], sources: Iterable[LoadedSource]) -> tuple[str, ...]:
    if not are_labels([answer_of(example) for example in train]):
        return ()
    return tuple(sorted({answer_of(example) for source in sources for example in source.examples}))


def _without_overlap(given: Splits, data: DataSettings) -> tuple[Splits, list[str]]:
    """The given splits, each without the rows that repeat a later one's, and notes that count those.

    Whole sources are compared, so that no `limit` changes what is trained on.
    """
    splits, notes = dict(given), []
    for earlier, later in _EARLIER_AND_LATER:
        if earlier not in given or later not in given:
            continue
        repeated = repeats(splits[earlier], given[later])
        if not (ids := [example.id for example in compress(splits[earlier], repeated)]):
            continue
        if data.overlap == "drop" and not all(repeated):
            splits[earlier] = list(compress(splits[earlier], map(not_, repeated)))
            notes.append(f"Overlap with {later}: left out {cite(ids, earlier)}.")
        elif data.train and data.overlap == "drop" and (earlier, later) == ("train", "test"):
            raise InputError(
                f"{data.train.path}: every training row repeats a test row or shares its group, so none is "
                "left. Remove data.test to hold rows out instead, or set data.overlap to keep."
            )
        else:
            notes.append(f"Overlap with {later}: kept {cite(ids, earlier)}. This flatters the {later} score.")
    return splits, notes


def _unmet_limit(asked: int, held_out: int) -> Iterator[str]:
    # A limit at the default's own ceiling, as `init` writes it, asks for nothing.
    if asked > held_out and asked != MOST_DEFAULT_ROWS["test"]:
        yield (
            f"data.limit.test asks for {asked:,} test rows, but {held_out:,} were held out. "
            "data.holdout gives more, as a share or a count: `holdout: {test: 0.2}`."
        )


def _without_folders(note: str, sources: Iterable[Source]) -> str:
    """Notes are shared in reports and model cards, so they name a file and not where it lies."""
    for path in sorted((source.path for source in sources), key=len, reverse=True):
        note = note if path.startswith(HUB_PREFIX) else note.replace(path, Path(path).name)
    return note


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        fields = [f"{len(field)}:{field}" for field in (example.id, *example.content, *example.alternatives)]
        digest.update(f"{''.join(fields)}\n".encode())
    return digest.hexdigest()
