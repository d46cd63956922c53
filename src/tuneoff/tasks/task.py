"""The `data` section of a study becomes three splits of examples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, get_args

from tuneoff.errors import InputError
from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.tasks.chats import up_to_last_reply
from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.formats import PLAIN_TEXT, expected_columns, recognise
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Request, all_columns, describe_source, read_rows
from tuneoff.tasks.scoring import choose_metric
from tuneoff.tasks.splits import MOST_CARVED_ROWS, carve, sample

SPLITS: tuple[SplitName, ...] = get_args(SplitName)
_ROWS_TO_RECOGNISE = 100


@dataclass(frozen=True)
class Task:
    splits: dict[SplitName, Sequence[Example]]
    format: str
    """The format of the training data."""
    prompt_format: PromptFormat
    default_metric: str
    metric_reason: str
    digests: dict[SplitName, str]
    """Of the examples alone, so the same for any file that holds them."""
    sources: dict[SplitName, dict[str, Any]]
    """Where each split came from, ready for JSON."""
    notes: tuple[str, ...]
    """What reading guessed or left out."""


@dataclass(frozen=True)
class LoadedSource:
    examples: list[Example]
    format: str
    prompt_format: PromptFormat
    rows_left_out: int
    notes: list[str]


def load_task(data: DataSettings) -> Task:
    given: dict[SplitName, Source] = {name: source for name in SPLITS if (source := getattr(data, name))}
    loaded = {name: load_source(source, name, data) for name, source in given.items()}
    whole = {name: each.examples for name, each in loaded.items()}
    if missing := [name for name in MOST_CARVED_ROWS if name not in given]:
        whole |= carve(whole["train"], missing, data.train.path)
    splits = {name: sample(whole[name], getattr(data.limit, name)) for name in SPLITS}

    origins = {
        name: describe_source(given[name])
        | {"format": each.format, "rows_read": len(each.examples) + each.rows_left_out}
        | {"rows_left_out": each.rows_left_out}
        for name, each in loaded.items()
    }
    train = loaded["train"]
    metric, reason = choose_metric(train.examples, plain_text=train.format == PLAIN_TEXT)
    return Task(
        splits={name: splits[name] for name in SPLITS},
        format=train.format,
        prompt_format=train.prompt_format,
        default_metric=metric,
        metric_reason=reason,
        digests={name: _digest(splits[name]) for name in SPLITS},
        sources={
            name: origins.get(name, origins["train"]) | {"rows": len(splits[name]), "carved": name in missing}
            for name in SPLITS
        },
        notes=tuple(dict.fromkeys(note for each in loaded.values() for note in each.notes)),
    )


def load_source(source: Source, split: SplitName, data: DataSettings) -> LoadedSource:
    request = Request(source, split, expected_columns(data))
    rows = read_rows(request)
    if not (head := list(islice(rows, _ROWS_TO_RECOGNISE))):
        raise InputError(f"{source.path}: there are no rows for the {split} split. Add some.")
    form = recognise(all_columns(head), data, request.notes)

    examples: list[Example] = []
    left_out = unanswered = 0
    for number, row in enumerate(chain(head, rows), start=1):
        example = form.convert(row, str(number))
        if isinstance(example, Chat) and not example.turns[-1].trained:
            example = up_to_last_reply(example)
            unanswered += 1
        if source.max_characters and len(example.prompt) + len(example.target) > source.max_characters:
            left_out += 1
        else:
            examples.append(example)

    if not examples:
        raise InputError(f"{source.path}: every row is over max_characters. Raise it.")
    if left_out:
        request.notes.append(f"{source.path}: left out {left_out:,} rows that are over max_characters.")
    if unanswered:
        request.notes.append(
            f"{source.path}: {unanswered:,} chats go on after their last trained reply, and were cut there."
        )
    return LoadedSource(examples, form.name, form.prompt_format, left_out, request.notes)


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        fields = [f"{len(field)}:{field}" for field in (example.id, *example.content)]
        digest.update(f"{''.join(fields)}\n".encode())
    return digest.hexdigest()
