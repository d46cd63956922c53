"""Pair the rows of a file of outputs with the test examples."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tuneoff.errors import InputError, listed
from tuneoff.spec import DataSettings, Source
from tuneoff.spec.data import SplitName
from tuneoff.tasks import Example, Task
from tuneoff.tasks.formats import expected_columns
from tuneoff.tasks.reading import Request, Row, all_columns, fold, read_rows

Columns = dict[str, list[str]]
"""Each test example's value in some columns, as `_plain` spells it."""

_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0*)?")
_MOST_NAMED = 6
_LONGEST_ID = 40


def read_outputs(file: Source, task: Task, data: DataSettings) -> list[str]:
    """The file's output for each test example. Raises InputError unless it is clear which is whose."""
    rows = list(read_rows(Request(file, "test", frozenset({"id", "output"}), keep_blank=True)))
    if not rows:
        raise InputError(f"{file.path}: there are no rows. Give a column `output`, with the answers.")
    header = all_columns(rows)
    if not header.has("output"):
        raise header.error(
            f"no column `output` among {listed([repr(name) for name in header.names], _MOST_NAMED)}. "
            "Name the one that is: `outputs: {path: FILE, columns: {output: COLUMN}}`."
        )
    if all(row.value("output") is None for row in rows):
        raise header.error("every `output` is null, as in a run that measured the loss. Name another file.")

    test = task.splits["test"]
    known = _telling_columns(header, test, task)
    is_the_test_file = file.path == task.sources["test"]["path"] and file.sheet is None
    if header.has("id") and not is_the_test_file:
        paired = _by_id(file, _of_test_split(rows, test), task, data, known)
    else:
        paired = _by_place(file, rows, task, known)
    _refuse_non_answers(file, header, paired, test)
    return [row.text("output") for row in paired]


def _refuse_non_answers(file: Source, header: Row, paired: list[Row], test: Sequence[Example]) -> None:
    """Raise if `output` holds the failure of a request, or the targets beside a column of answers."""
    for row in paired:
        if row.value("output") is None and row.optional_text("error") not in ("", "false"):
            raise row.error(
                "`output` is null and there is an `error`, which is no wrong answer. Ask again, or write an "
                'empty output, "", to have it count as one.'
            )
    own = {fold(name) for example in test for name in example.fields}
    added = [name for name in header.names if fold(name) not in (*own, "id", "")]
    is_a_copy = "output" in own and all(map(header.has, own)) and "output" not in map(fold, file.columns)
    if is_a_copy and added and [_plain(row.text("output")) for row in paired] == _column(test, "output"):
        raise header.error(
            f"`output` only repeats the test file's. If the answers are in {added[0]!r}, say so: "
            "`outputs: {path: FILE, columns: {output: COLUMN}}`."
        )


def _of_test_split(rows: list[Row], test: Sequence[Example]) -> list[Row]:
    """The rows without those of other splits, which a run's `predictions.jsonl` may hold."""
    others = {"train", "validation"}.difference(_column(test, "split"))
    kept = [row for row in rows if row.optional_text("split") not in others]
    return kept if any(row.optional_text("split") == "test" for row in kept) else rows


def _by_id(file: Source, rows: list[Row], task: Task, data: DataSettings, known: Columns) -> list[Row]:
    """Pair by row number or by the test file's own ids: whichever fits, as long as only one does."""
    ids = [_plain(row.text("id")) for row in rows]
    if "" in ids:
        raise rows[ids.index("")].error("the `id` is empty. Fill it in or remove the row.")
    if repeated := [id_ for id_, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{file.path}: repeated {_ids(repeated)}. Keep one row for each.")
    by_id, test = dict(zip(ids, rows, strict=True)), task.splits["test"]
    readings = _readings(file, set(ids), task, data)

    fitting, faults = [], []
    for needed, allowed in sorted(readings, key=lambda each: len(set(each[0]).difference(ids))):
        missing = [id_ for id_ in needed if id_ not in by_id]
        surplus = [id_ for id_ in ids if id_ not in allowed]
        if missing or surplus:
            found = [f"no row for {_ids(missing)}"] if missing else []
            found += [f"surplus {_ids(surplus)}, which no test row has"] if surplus else []
            faults.append(
                InputError(
                    f"{file.path}: {'; '.join(found)}. Give one row for each test row. An `id` is a row's "
                    "number in its file, from 1, or else the value in that file's own `id` column."
                )
            )
        elif fault := _mismatch(paired := [by_id[id_] for id_ in needed], rows, test, known):
            faults.append(fault)
        else:
            fitting.append(paired)
    if not fitting:
        raise faults[0]
    if len({tuple(row.text("output") for row in paired) for paired in fitting}) > 1:
        raise InputError(
            f"{file.path}: `id` may be the test rows' numbers or their own ids, which pair differently. "
            "Copy another column of the test file into it, or remove `id` and keep the test file's order."
        )
    return fitting[0]


def _readings(
    file: Source, ids: set[str], task: Task, data: DataSettings
) -> Iterator[tuple[list[str], set[str]]]:
    """Each thing that a file's ids may be: the ids that it would then need, and those that it may have."""
    test, origin = task.splits["test"], task.sources["test"]
    numbers = set(map(str, range(1, origin["rows_read"] + 1)))
    yield [example.id for example in test], numbers

    names = ["id", *(old for new, old in file.columns.items() if fold(new) == "id")]
    if not ids <= {"0", *numbers}:  # They count no rows, so they are safely looked for in any column.
        names += test[0].fields
    split: SplitName = "train" if origin["carved"] else "test"
    for name in dict.fromkeys(map(fold, names)):
        own = _column(test, name)
        if all(own) and len(set(own)) == len(own) and not ids.isdisjoint(own):
            # Only the ids outside a sample show that a count starts from another number.
            request = Request(data.sources[split], split, expected_columns(data))
            whole = read_rows(request) if ids.difference(own) else ()
            yield own, {*own, *(_plain(row.optional_text(name)) for row in whole)}


def _by_place(file: Source, rows: list[Row], task: Task, known: Columns) -> list[Row]:
    test, origin = task.splits["test"], task.sources["test"]
    in_file, is_held_out = origin["rows_read"], origin["carved"]
    # Blank lines at the end of a table of one column are empty outputs only as far as rows are needed.
    filled = max((at for at, row in enumerate(rows, start=1) if list(row.values) != [""]), default=0)
    needed = len(test) if is_held_out and filled <= len(test) else in_file
    rows = rows[: max(filled, needed)]
    if len(rows) == in_file:
        paired = [rows[int(example.id) - 1] for example in test]
    # As many rows as a sample has may just as well be the head of the file.
    elif len(rows) == len(test) and (is_held_out or _is_confirmed(rows, known)):
        paired = rows
    else:
        expected = len(test) if is_held_out else in_file
        first, last = min(len(rows), expected) + 1, max(len(rows), expected)
        which = f"row {last:,} is" if first == last else f"rows {first:,} to {last:,} are"
        raise InputError(
            f"{file.path}: it has {len(rows):,} rows and the test {'split' if is_held_out else 'file'} has "
            f"{expected:,}, so {which} {'missing' if len(rows) < expected else 'surplus'}. Give one row for "
            "each, in their order, or add a column `id` with each row's number in its file, from 1."
        )
    if fault := _mismatch(paired, rows, test, known):
        raise fault
    return paired


def _telling_columns(header: Row, test: Sequence[Example], task: Task) -> Columns:
    """The file's columns that can show a wrong pairing: those that the task uses, and those like an id."""
    used = {fold(name) for name, role in task.columns.items() if role not in ("metadata", "unused")}
    shared = {name: _column(test, name) for name in header.names if fold(name) not in ("", "id", "output")}
    known = {name: own for name, own in shared.items() if fold(name) in used or len(set(own)) == len(own)}
    if header.has("reference") and not any(_column(test, "reference")):
        known["reference"] = [_plain(example.reference) for example in test]
    return known


def _mismatch(
    paired: list[Row], rows: list[Row], test: Sequence[Example], known: Columns
) -> InputError | None:
    """An error if examples' values are in the file, but not in the rows that are paired with them."""
    for name, values in known.items():
        anywhere = {_plain(row.optional_text(name)) for row in rows} - {""}
        misplaced = [
            (row, example)
            for row, example, value in zip(paired, test, values, strict=True)
            if value in anywhere and _plain(row.optional_text(name)) not in (value, "")
        ]
        # Labels get corrected, so some may differ, though far fewer than a wrong pairing would change.
        by_chance = len(values) - sum(count**2 for count in Counter(values).values()) / len(values)
        if len(misplaced) > (0 if _tells_apart(values) else max(1, by_chance / 4)):
            row, example = misplaced[0]
            return row.error(
                f"this would answer test row {example.id}, which has another {name!r}. Keep the test "
                "file's order, or say which column holds the ids: `columns: {id: COLUMN}`. "
                f"If {name!r} means something else here, rename it."
            )
    return None


def _tells_apart(values: list[str]) -> bool:
    return len(set(values)) > 0.9 * len(values)


def _is_confirmed(paired: list[Row], known: Columns) -> bool:
    """Whether a column that tells the examples apart has each example's value in its row."""
    return any(
        _tells_apart(values) and values == [_plain(row.optional_text(name)) for row in paired]
        for name, values in known.items()
    )


def _column(test: Sequence[Example], name: str) -> list[str]:
    """The test file's own values in a column. They are empty where it has none."""
    return [_plain(example.row.optional_text(name)) if example.row else "" for example in test]


def _plain(text: str) -> str:
    """A value without what saving a table may change: its spacing, and how a whole number is spelled."""
    text = " ".join(text.split())
    return number[1] if len(text) < _LONGEST_ID and (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _ids(ids: Sequence[str]) -> str:
    shown = [id_[:_LONGEST_ID] if id_.isdecimal() else repr(id_[:_LONGEST_ID]) for id_ in ids]
    return f"id{'s' * (len(ids) > 1)} {listed(shown, _MOST_NAMED)}"
