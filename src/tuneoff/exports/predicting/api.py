"""Read the inputs, answer them, and write the outputs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError
from tuneoff.exports.predicting.output_file import output_file
from tuneoff.exports.predicting.progress import Progress
from tuneoff.exports.predicting.weights import find_weights
from tuneoff.files import StrPath
from tuneoff.spec import DataSettings, Source
from tuneoff.tasks import Example, PromptFormat
from tuneoff.tasks.chats import role_of
from tuneoff.tasks.formats import expected_columns
from tuneoff.tasks.questions import question_of_text, questions_of_rows
from tuneoff.tasks.reading import Request, Row, fold, read_rows
from tuneoff.tasks.reading.memory import rows_of
from tuneoff.tasks.reading.row import check_limits

Input = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def predict(
    folder: StrPath,
    inputs: Input | Iterable[Input] | None = None,
    *,
    file: StrPath | None = None,
    out: StrPath | None = None,
    candidate: str | None = None,
    force: bool = False,
    base: StrPath | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> list[str]:
    """Return an output for each input, from the pick of the study in `folder`, or from a run or an export.

    Args:
        inputs: texts, rows as dicts, chats as lists of messages, a DataFrame or a Dataset. A text is the
            prompt's field if it has only one, and otherwise the whole prompt.
        file: a table of rows to answer instead, in any form that a study's `data` takes.
        out: a .csv, .tsv, .json or .jsonl file for the rows, each with its `output`.
        candidate: answer with this one instead of the pick.
        force: replace `out`, unless it is `file`.
        base: where the base model's folder is now, if it has moved.
        trust_remote_code: let the base model run its own code. A stored folder cannot allow that.
        quiet: show no progress on stderr.
    """
    if (inputs is None) == (file is None):
        raise InputError("Give the texts to answer, or a file of rows with --input, and not both.")
    progress = Progress(quiet=quiet)
    with output_file(Path(out), file, force) if out else nullcontext() as write:
        weights = find_weights(Path(folder), candidate, base, trust_remote_code)
        form = weights.prompt_format
        rows, questions = _given(inputs, form) if file is None else _read(file, form, progress)

        from tuneoff.exports.predicting.generation import generate

        outputs = generate(weights, rows, questions, progress) if rows else []
        if write:
            write(rows, outputs)
    return outputs


def _read(file: StrPath, form: PromptFormat, progress: Progress) -> tuple[list[Row], list[Example]]:
    source = Source(path=str(file))
    named = frozenset(fold(form.field_named(name).column) for name in form.names)
    request = Request(source, "test", named | expected_columns(DataSettings(test=source)))
    if not (rows := list(read_rows(request))):
        raise InputError(f"{file}: there are no rows to answer. Add some under the header.")
    for note in request.notes:
        progress.say(note)
    return rows, questions_of_rows(rows, form)


def _given(inputs: Any, form: PromptFormat) -> tuple[list[Row], list[Example]]:
    if hasattr(inputs, "columns") or hasattr(inputs, "column_names"):
        rows = list(rows_of(inputs, "Input", "test"))
        return rows, questions_of_rows(rows, form) if rows else []
    inputs = [inputs] if isinstance(inputs, str | Mapping) else list(inputs)
    if form.pieces is None and inputs and all(map(role_of, inputs)):  # One chat, and not a list of them.
        inputs = [inputs]
    rows = [_row(f"Input {number}", each, form) for number, each in enumerate(inputs, start=1)]
    questions: list[Example] = []
    for is_text, pairs in groupby(zip(inputs, rows, strict=True), lambda pair: isinstance(pair[0], str)):
        alike = [row for _, row in pairs]
        if is_text:
            questions += [question_of_text(row.as_text(row.values[0]), form) for row in alike]
        else:
            questions += questions_of_rows(alike, form)
    return rows, questions


def _row(place: str, given: Input, form: PromptFormat) -> Row:
    if isinstance(given, str):
        if not given.strip():
            raise InputError(f"{place} is empty. Fill it in or leave it out.")
        given = {form.message_field or "prompt": given}
    elif isinstance(given, list | tuple):
        given = {"messages": list(given)}
    elif not isinstance(given, Mapping):
        raise InputError(
            f"{place} is of type {type(given).__name__}. Give a text, a dict or a list of messages."
        )
    check_limits(place, list(given.values()))
    return Row(place, tuple(map(str, given)), list(given.values()))
