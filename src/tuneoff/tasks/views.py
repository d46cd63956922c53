"""A study's rows as one candidate gets them: fewer to train on, or in a prompt of its own."""

from dataclasses import replace

from tuneoff.errors import InputError
from tuneoff.spec.data import DataSettings, SplitName
from tuneoff.tasks.examples import Example
from tuneoff.tasks.source import load_sources
from tuneoff.tasks.splits import sample
from tuneoff.tasks.task import Task, cite


def with_fewer_rows(task: Task, rows: int | None) -> Task:
    """The task with a sample of its training rows. A larger sample holds every smaller one."""
    train = task.splits["train"]
    return task if not rows or rows >= len(train) else task.with_splits(train=sample(list(train), rows))


def reworded(task: Task, data: DataSettings) -> Task:
    """The same rows in the same splits, read again with other templates, `system` or `chat`."""
    # The study's own prompt has decided which rows are too long.
    loaded = load_sources(data.with_sources(lambda each: each.model_copy(update={"max_characters": None})))
    first = next(iter(loaded.values()))
    splits: dict[SplitName, list[Example]] = {}
    for name, examples in task.splits.items():
        by_id = {example.id: example for example in loaded.get(name, first).examples}
        if changed := [
            each.id for each in examples if each.id not in by_id or by_id[each.id].reference != each.reference
        ]:
            raise InputError(
                f"its `data` changes the answer of {cite(changed, name)}. "
                "All candidates are scored on the same answers, so change only what surrounds them."
            )
        splits[name] = [by_id[example.id] for example in examples]
    worded = replace(task, format=first.format, columns=first.columns, prompt_format=first.prompt_format)
    return worded.with_splits(**splits)
