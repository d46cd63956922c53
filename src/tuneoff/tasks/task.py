"""The `data` section of a study becomes three splits of examples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.tasks.examples import Example
from tuneoff.tasks.formats import PLAIN_TEXT
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import describe_source
from tuneoff.tasks.scoring import choose_metric
from tuneoff.tasks.source import load_source
from tuneoff.tasks.splits import MOST_CARVED_ROWS, hold_out, sample

SPLITS: tuple[SplitName, ...] = get_args(SplitName)


@dataclass(frozen=True)
class Task:
    splits: dict[SplitName, Sequence[Example]]
    format: str
    """The format of the training data."""
    columns: dict[str, str]
    """What each column of the training data is used as."""
    prompt_format: PromptFormat
    default_metric: str
    metric_reason: str
    digests: dict[SplitName, str]
    """Of the examples alone, so the same for any file that holds them."""
    sources: dict[SplitName, dict[str, Any]]
    """Where each split came from, ready for JSON."""
    notes: tuple[str, ...]
    """What reading guessed or left out."""


def load_task(data: DataSettings) -> Task:
    given: dict[SplitName, Source] = {name: source for name in SPLITS if (source := getattr(data, name))}
    loaded = {name: load_source(source, name, data) for name, source in given.items()}
    whole = {name: each.examples for name, each in loaded.items()}
    if missing := [name for name in MOST_CARVED_ROWS if name not in given]:
        whole |= hold_out(whole["train"], missing, data.train.path)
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
        columns=train.columns,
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


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        fields = [f"{len(field)}:{field}" for field in (example.id, *example.content)]
        digest.update(f"{''.join(fields)}\n".encode())
    return digest.hexdigest()
