"""Read one source of rows as examples."""

from dataclasses import dataclass, field
from itertools import chain, islice

from tuneoff.errors import InputError
from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.tasks.chats import up_to_last_reply
from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.formats import expected_columns, recognise
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Request, all_columns, read_rows

_ROWS_TO_RECOGNISE = 100


@dataclass(frozen=True)
class LoadedSource:
    examples: list[Example]
    format: str
    prompt_format: PromptFormat
    rows_left_out: int
    notes: list[str]
    columns: dict[str, str] = field(default_factory=dict)
    """What each column is used as: input, target, reference, group or metadata."""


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
