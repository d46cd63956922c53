"""Look at a data file, and propose the settings that would load it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuneoff.errors import InputError
from tuneoff.spec.data import HUB_PREFIX, DataSettings, Source, SplitName
from tuneoff.tasks.columns.chat import find_chat
from tuneoff.tasks.columns.column import Column, column_of, columns_of, named
from tuneoff.tasks.columns.guess import (
    PLAIN_TEXT,
    Guess,
    guess_templates,
    recognise_templates,
    verdict_column,
)
from tuneoff.tasks.columns.roles import opened
from tuneoff.tasks.formats import KNOWN_COLUMNS
from tuneoff.tasks.reading import Request, Row, read_rows
from tuneoff.tasks.scoring import choose_metric
from tuneoff.tasks.source import load_source, sample_rows
from tuneoff.tasks.templates import names_in, parse_template

_GROUP = re.compile(r"(?:conversation|conv|dialog(?:ue)?|session|thread|doc(?:ument)?|article|patient)_id")
_FEWEST_GROUPS = 20
_MOST_COLUMNS_SHOWN = 40
_MOST_CHARACTERS_SHOWN = 70
_TRAIN_IN_A_NAME = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)
_SIBLING_NAMES: dict[SplitName, tuple[str, ...]] = {
    "validation": ("validation", "valid", "val", "dev", "eval"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True)
class Proposal:
    format: str
    columns: tuple[str, ...]
    roles: dict[str, str]
    """What each column is used as."""
    rows: int
    prompt: str | None
    """A template, or None where the format needs none."""
    target: str | None
    references: str | None
    group: str | None
    metric: str
    metric_reason: str
    validation: Path | None
    """A file beside this one that holds that split."""
    test: Path | None


def propose(path: Path, prompt: str | None = None, target: str | None = None) -> Proposal:
    """Propose what `prompt` and `target` leave open, or raise an error that asks for them."""
    source = Source(path=path.as_posix())
    expected = KNOWN_COLUMNS | names_in(f"{prompt or ''}{target or ''}")
    if not (sample := sample_rows(read_rows(Request(source, expected=expected)))):
        raise InputError(f"{path}: there are no rows. Add some.")
    columns = columns_of(sample)
    guess = _guess(sample, columns, prompt, target)
    if guess.doubt:
        raise _question(path, guess.doubt, columns)
    settings = {"prompt": guess.prompt, "target": guess.target, "references": guess.references}
    settings["group"] = next((each.name for each in columns if _is_group(each)), None)
    loaded = load_source(source, "train", DataSettings.model_validate({"train": source} | settings))
    metric, reason = choose_metric(loaded.examples, plain_text=loaded.format == PLAIN_TEXT)
    return Proposal(
        format=loaded.format,
        columns=tuple(loaded.columns),
        roles=loaded.columns,
        rows=len(loaded.examples),
        metric=metric,
        metric_reason=reason,
        validation=_sibling(path, "validation"),
        test=_sibling(path, "test"),
        **settings,
    )


def _guess(sample: Sequence[Row], columns: Sequence[Column], prompt: str | None, target: str | None) -> Guess:
    """The templates to write into the study, which are none for a recognised format."""
    if prompt is not None and target is not None:
        return Guess(None, prompt, target)
    if target is not None:
        fields = parse_template(target, "--target", sample, []).fields
        if not fields:
            return Guess(doubt="--target names no column")
        answers = [column_of(field, columns) for field in fields]
        # An object that holds the answer is no input, though its other keys may be.
        rest = [
            each
            for each in opened(columns)
            if not any(f"{answer.name}.".startswith(f"{each.name}.") for answer in answers)
        ]
        guess = guess_templates(rest, answers[0])
        return Guess(None, guess.prompt, target, doubt=guess.doubt if guess.prompt is None else None)
    if prompt is not None:
        parse_template(prompt, "--prompt", sample, [])
        guess = recognise_templates(columns, chat=False) or guess_templates(columns)
        if guess.doubt or not guess.target or names_in(guess.target) <= names_in(prompt):
            return Guess(doubt=guess.doubt or "--prompt is given without --target")
        return replace(guess, prompt=prompt)

    if chat := find_chat(columns):
        label = named(columns, "label")
        is_left_over = label and label.name not in chat.roles(columns) and not verdict_column(columns)
        return Guess(doubt="the replies and 'label' could each be the target" if is_left_over else None)
    if known := recognise_templates(columns, chat=False):
        return Guess(doubt=known.doubt)
    if any(len(set(each.texts)) > 1 and each.name in each.texts for each in columns):
        raise sample[0].error("the file seems to have no header. Add a first row that names the columns.")
    guess = guess_templates(columns)
    return Guess() if guess.format else guess


def _is_group(column: Column) -> bool:
    return bool(_GROUP.fullmatch(column.key)) and _FEWEST_GROUPS <= len(set(column.filled)) < len(
        column.filled
    )


def _question(path: Path, doubt: str, columns: Sequence[Column]) -> InputError:
    shown = [leaf for each in columns for leaf in _leaves(each)][:_MOST_COLUMNS_SHOWN]
    usable = [each for each in shown if not each.is_bookkeeping] or shown
    flags = ""
    if usable:
        prompt, target = f"{{{usable[0].name}}}\\n{usable[-1].cue}:", f" {{{usable[-1].name}}}"
        flags = f", as in: --prompt {shlex.quote(prompt)} --target {shlex.quote(target)}"
    values = (" ".join(each.filled[0].split()) if each.filled else "(empty)" for each in shown)
    lines = [
        f"{path}: cannot tell what to learn: {doubt}. The columns, with a value of each:",
        *(f"  {each.name}: {_clipped(value)}" for each, value in zip(shown, values, strict=True)),
        f"Give --prompt and --target, with a column's name in braces{flags}",
    ]
    return InputError("\n".join(lines))


def _leaves(column: Column) -> list[Column]:
    keys = list(column.first) if isinstance(column.first, dict) else []
    return [column.inner(key) for key in keys[:_MOST_COLUMNS_SHOWN]] or [column]


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS_SHOWN else f"{text[:_MOST_CHARACTERS_SHOWN]}..."


def _sibling(path: Path, split: SplitName) -> Path | None:
    if (path / "dataset_dict.json").is_file():
        path /= "train"
    if path.as_posix().startswith(HUB_PREFIX) or not _TRAIN_IN_A_NAME.search(path.name):
        return None
    neighbours = {each.name.casefold(): each for each in path.parent.iterdir()}
    names = (_TRAIN_IN_A_NAME.sub(word, path.name).casefold() for word in _SIBLING_NAMES[split])
    return next((neighbours[name] for name in names if name in neighbours), None)
