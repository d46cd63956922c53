"""What scoring knows of a task's rows: their fields, their groups and the labels."""

import json
from collections import Counter
from collections.abc import Sequence

from tuneoff.store import Item, Items
from tuneoff.tasks import Example, Task
from tuneoff.tasks.related import clusters
from tuneoff.tasks.task import HELD_OUT


def items_of(task: Task) -> Items:
    return Items(labels=task.labels, splits={name: _items(task.splits[name]) for name in HELD_OUT})


def _items(examples: Sequence[Example]) -> dict[str, Item]:
    numbers = clusters(examples, duplicates=False)
    sizes = Counter(numbers)
    first_ids = {number: example.id for number, example in zip(numbers[::-1], examples[::-1], strict=True)}
    return {
        example.id: Item(
            group=first_ids[number] if sizes[number] > 1 else None,
            # Dates, decimals and the like become text, as they do in a prompt.
            row=json.loads(json.dumps(example.fields, default=str)),
        )
        for number, example in zip(numbers, examples, strict=True)
    }
