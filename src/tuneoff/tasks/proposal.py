"""Look at a data file, and propose the settings that would load it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mean

from tuneoff.errors import InputError
from tuneoff.spec.data import HUB_PREFIX, DataSettings, Source, SplitName
from tuneoff.tasks.formats import KNOWN_COLUMNS, PLAIN_TEXT, PROMPT_NAMES, TARGET_NAMES, format_name
from tuneoff.tasks.reading import Request, Row, all_columns, fold, read_rows
from tuneoff.tasks.scoring import are_labels, choose_metric
from tuneoff.tasks.source import load_source

_SAMPLE_ROWS = 1000
_CONTEXT_NAMES = ("context", "passage", "title", "input", "choices", "options")
_BOOKKEEPING = re.compile(r"(?:.*_)?(?:id|idx|index|uuid|url|date|time|timestamp|split)|unnamed.*|")
_TRAIN_IN_A_NAME = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)
_SIBLING_NAMES: dict[SplitName, tuple[str, ...]] = {
    "validation": ("validation", "valid", "val", "dev", "eval"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True)
class Proposal:
    format: str
    columns: tuple[str, ...]
    rows: int
    prompt: str | None
    """A template, or None where the format needs none."""
    target: str | None
    metric: str
    metric_reason: str
    validation: Path | None
    """A file beside this one that holds that split."""
    test: Path | None


def propose(path: Path) -> Proposal:
    source = Source(path=path.as_posix())
    request = Request(source, expected=KNOWN_COLUMNS)
    sample = list(islice(read_rows(request), _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path}: there are no rows. Add some.")
    columns = all_columns(sample)
    name = format_name(columns)
    prompt, target = _guess_templates(sample) if name in (None, PLAIN_TEXT) else (None, None)
    data = DataSettings(train=source, prompt=prompt, target=target)
    loaded = load_source(source, "train", data)
    metric, reason = choose_metric(loaded.examples, plain_text=loaded.format == PLAIN_TEXT)
    return Proposal(
        format=loaded.format,
        columns=tuple(filter(None, columns.names)),
        rows=len(loaded.examples),
        prompt=prompt,
        target=target,
        metric=metric,
        metric_reason=reason,
        validation=_sibling(path, "validation"),
        test=_sibling(path, "test"),
    )


def _guess_templates(sample: Sequence[Row]) -> tuple[str | None, str | None]:
    first = all_columns(sample)
    cells = {
        name: [row.optional_text(name).strip() for row in sample]
        for name in first.names
        if not _BOOKKEEPING.fullmatch(fold(name)) and not re.search("[{}]", name)
    }
    if any(len(set(values)) > 1 and name in values for name, values in cells.items()):
        raise first.error("the file seems to have no header. Add a first row that names the columns.")
    named = {fold(name): name for name in cells}
    full = [name for name, values in cells.items() if all(values)]

    target = _first_named(TARGET_NAMES, named)
    asked = _first_named(PROMPT_NAMES, named)
    others = [name for name in full if name not in (target, asked)]
    if target is None and len(others) > (asked is None):
        labels = [name for name in others if are_labels(cells[name]) and len(set(cells[name])) > 1]
        # Beside `text`, other columns are more often facts about a document than answers to it.
        target = labels[-1] if labels else None if first.has("text") and len(others) > 1 else others[-1]
    if asked is None:
        rest = [name for name in others if name != target]
        asked = max(rest, key=lambda name: mean(map(len, cells[name])), default=None)

    if asked is None or target is None:
        if not (only := asked or target):
            raise first.error("no column has text in every row. Fill in the gaps, or remove those rows.")
        return (None, None) if fold(only) == "text" else ("", f"{{{only}}}")
    context = [named[key] for key in _CONTEXT_NAMES if key in named and named[key] != asked]
    lines = [f"{_cue(name)}: {{{name}}}" for name in context if all(row.has(name) for row in sample)]
    return "\n".join([*lines, f"{{{asked}}}", f"{_cue(target)}:"]), f" {{{target}}}"


def _first_named(likely: Sequence[str], named: dict[str, str]) -> str | None:
    return next((named[name] for name in likely if name in named), None)


def _cue(column: str) -> str:
    return fold(column).replace("_", " ").capitalize()


def _sibling(path: Path, split: SplitName) -> Path | None:
    if (path / "dataset_dict.json").is_file():
        path /= "train"
    if path.as_posix().startswith(HUB_PREFIX) or not _TRAIN_IN_A_NAME.search(path.name):
        return None
    neighbours = {each.name.casefold(): each for each in path.parent.iterdir()}
    names = (_TRAIN_IN_A_NAME.sub(word, path.name).casefold() for word in _SIBLING_NAMES[split])
    return next((neighbours[name] for name in names if name in neighbours), None)
