"""Read one source of rows as examples."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from random import Random

from tuneoff.errors import InputError
from tuneoff.spec.data import DataSettings, Source, SplitName
from tuneoff.tasks.chats import up_to_last_reply
from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.formats import Format, expected_columns, recognise
from tuneoff.tasks.prompt_format import PromptFormat
from tuneoff.tasks.reading import Request, Row, all_columns, fold, read_rows
from tuneoff.tasks.templates import names_in

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 200_000
_ROWS_OF_A_RARE_COLUMN = 5


@dataclass(frozen=True)
class LoadedSource:
    examples: list[Example]
    reader: Format
    rows_left_out: int
    notes: list[str]

    @property
    def format(self) -> str:
        return self.reader.name

    @property
    def prompt_format(self) -> PromptFormat:
        return self.reader.prompt_format

    @property
    def columns(self) -> dict[str, str]:
        """What each column is used as: input, target, reference, group, metadata or unused."""
        return self.reader.columns


def load_sources(data: DataSettings) -> dict[SplitName, LoadedSource]:
    """Read the splits that are given. The first, as a rule `train`, decides how all are read."""
    loaded: dict[SplitName, LoadedSource] = {}
    for name, source in data.sources.items():
        loaded[name] = load_source(source, name, data, like=next(iter(loaded.values()), None))
    return loaded


def load_source(
    source: Source, split: SplitName, data: DataSettings, like: LoadedSource | None = None
) -> LoadedSource:
    """Read a source. If it has the columns that `like` uses, its rows become prompts in the same way."""
    request = Request(source, split, expected_columns(data))
    rows = read_rows(request)
    if not (head := list(islice(rows, _SAMPLE_ROWS))):
        raise InputError(f"{source.path}: there are no rows for the {split} split. Add some.")
    if like and _reads_alike(like, all_columns(head), data):
        form = like.reader
    else:
        # What a study leaves unsaid is decided from the whole file, which may be sorted or change on the way.
        decided = len(head) < _SAMPLE_ROWS or (data.prompt is not None and data.target is not None)
        sample = sample_rows(head if decided else read_rows(request))
        form = recognise(sample, _for_split(data, split, all_columns(sample)), request.notes)
    if like and form.prompt_format.is_plain_text and not like.prompt_format.is_plain_text:
        raise head[0].error(f"the {split} rows have no targets, unlike the training rows. Name another file.")

    examples: list[Example] = []
    too_long = marked_bad = unanswered = 0
    for number, row in enumerate(chain(head, rows), start=1):
        example = form.convert(row, str(number))
        if isinstance(example, Chat) and not example.turns[-1].trained:
            example = up_to_last_reply(example)
            unanswered += 1
        if example is None:
            marked_bad += 1
        elif source.max_characters and len(example.prompt) + len(example.target) > source.max_characters:
            too_long += 1
        else:
            examples.append(example)

    if not examples:
        cause = "is over max_characters. Raise it" if too_long else "is marked as bad. Add good replies"
        raise InputError(f"{source.path}: every row {cause}.")
    counts = {
        "left out {:,} rows that are over max_characters": too_long,
        "left out {:,} rows whose reply is marked as bad": marked_bad,
        "{:,} chats go on after their last trained reply, and were cut there": unanswered,
    }
    notes = [*request.notes, *(f"{source.path}: {text.format(n)}." for text, n in counts.items() if n)]
    return LoadedSource(examples, form, too_long + marked_bad, list(dict.fromkeys(notes)))


def sample_rows(rows: Iterable[Row]) -> list[Row]:
    """A fixed random sample of a source, and the first few rows that fill each column, in their order."""
    random = Random(0)
    drawn: list[tuple[int, Row]] = []
    firsts: dict[int, Row] = {}
    filled: Counter[str] = Counter()
    for at, row in enumerate(rows):
        if len(drawn) < min(_SAMPLE_ROWS, _SAMPLE_CELLS / (len(filled) + 1)):
            drawn.append((at, row))
        elif (place := random.randrange(at + 1)) < len(drawn):
            drawn[place] = at, row
        for name, value in zip(row.names, row.values, strict=True):
            if filled[name] < _ROWS_OF_A_RARE_COLUMN and value not in (None, "", []):
                filled[name] += 1
                if len(firsts) < _SAMPLE_ROWS:
                    firsts[at] = row
    return [row for _, row in sorted((dict(drawn) | firsts).items())]


def _reads_alike(other: LoadedSource, row: Row, data: DataSettings) -> bool:
    """Whether the row has the columns that the other source uses, and that source has the references."""
    needed = [name for name, role in other.columns.items() if role not in ("metadata", "unused")]
    needed += [other.reader.verdict.column] if other.reader.verdict else []
    lacks_references = data.references and names_in("", data.references).isdisjoint(map(fold, needed))
    return all(map(row.has, needed)) and not lacks_references


def _for_split(data: DataSettings, split: SplitName, row: Row) -> DataSettings:
    """The settings without a field that this split lacks and does not need."""
    spare = ["group"] if split != "train" else ["references"] if data.test and data.target else []
    lacking = [key for key in spare if not any(map(row.has, names_in("", getattr(data, key))))]
    return data.model_copy(update=dict.fromkeys(lacking))
