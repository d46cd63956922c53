"""Hold out splits, by the rows' content alone, and draw fixed samples. Neither depends on a seed."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from tuneoff.errors import InputError
from tuneoff.spec.data import SplitName
from tuneoff.tasks.examples import Example
from tuneoff.tasks.related import clusters
from tuneoff.tasks.scoring.choice import FEWEST_ROWS_OF_A_CLASS, are_labels
from tuneoff.tasks.scoring.reasoning import without_thinking

DEFAULT_SHARE = 0.1
MOST_DEFAULT_ROWS: dict[SplitName, int] = {"test": 2000, "validation": 1000}


def text_key(text: str) -> bytes:
    """A hash, the same for texts that differ only in letter case, spacing and Unicode form."""
    folded = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return hashlib.blake2b(folded.encode(), digest_size=12).digest()


def answer_of(example: Example) -> str:
    """An example's reference, without any reasoning before it."""
    return without_thinking(example.reference).strip()


def duplicate_keys(examples: Sequence[Example]) -> list[bytes]:
    """A hash of each example's prompt. Where all have the same, as in plain text, of its target."""
    keys = [text_key(example.prompt) for example in examples]
    if len(keys) > 1 and len(set(keys)) == 1:
        return [text_key(example.target) for example in examples]
    return keys


def hold_out(
    examples: Sequence[Example], wanted: dict[SplitName, float | None], origin: str
) -> dict[SplitName, list[Example]]:
    """Divide examples between train and the splits for which a share or a count is `wanted`.

    Related examples stay on one side, and every class that has enough examples is on each.
    """
    sizes = {split: _size(size, len(examples), split) for split, size in wanted.items()}
    keys, labels = duplicate_keys(examples), list(map(answer_of, examples))
    cluster_keys = _least(keys, clusters(examples))
    if (distinct := len(set(cluster_keys))) <= len(sizes):
        raise InputError(
            f"{origin}: {distinct} distinct rows are too few to hold out {' and '.join(sizes)} rows from. "
            "Near-duplicates, a conversation or a group count as one. "
            f"Add rows, or set data.{next(iter(sizes))}."
        )
    if (held := sum(sizes.values())) >= len(examples):
        raise InputError(
            f"{origin}: holding out {held:,} of its {len(examples):,} rows leaves none to train on. "
            "Lower data.holdout."
        )
    classes = _classes(cluster_keys, labels, len(sizes) + 1)

    # A plain stratified draw is the most representative, so it stands wherever it is sound.
    # It goes by whole references, reasoning included, or stored studies would get other splits.
    homes = _assign(keys, [example.reference for example in examples], sizes, {})
    covered = Counter(label for label, _ in set(zip(labels, homes, strict=True)))
    if len(set(zip(cluster_keys, homes, strict=True))) > distinct or any(
        covered[label] <= len(sizes) for label in classes
    ):
        homes = _assign(cluster_keys, labels, sizes, classes)
    names: list[SplitName] = ["train", *sizes]
    return {
        name: [each for each, home in zip(examples, homes, strict=True) if home == name] for name in names
    }


def _size(wanted: float | None, rows: int, split: SplitName) -> int:
    if wanted is None:
        return min(_size(DEFAULT_SHARE, rows, split), MOST_DEFAULT_ROWS[split])
    return wanted if isinstance(wanted, int) else max(1, round(wanted * rows))


def _least(keys: Sequence[bytes], numbers: Sequence[int]) -> list[bytes]:
    """For each key, the least of those that share its number, which no order of the file changes."""
    least: dict[int, bytes] = {}
    for key, number in zip(keys, numbers, strict=True):
        least[number] = min(key, least.get(number, key))
    return [least[number] for number in numbers]


def _classes(keys: Sequence[bytes], labels: Sequence[str], splits: int) -> dict[str, set[bytes]]:
    """The keys of each class that can be in so many splits, the rarest class first."""
    if not are_labels(labels):
        return {}
    members, rows = defaultdict(set), Counter(labels)
    for key, label in zip(keys, labels, strict=True):
        members[label].add(key)
    return {
        label: members[label]
        for label in sorted(members, key=lambda label: (len(members[label]), label))
        if rows[label] >= FEWEST_ROWS_OF_A_CLASS and len(members[label]) >= splits
    }


def _assign(
    keys: Sequence[bytes], labels: Sequence[str], sizes: dict[SplitName, int], classes: dict[str, set[bytes]]
) -> list[SplitName]:
    """The split of each key. Every split first gets one of each of `classes`, and is then filled up."""
    rows, label_of = Counter(keys), dict(zip(keys, labels, strict=True))
    distinct = list(label_of)
    queue = {
        distinct[at]: place
        for place, at in enumerate(_stratified(distinct, list(label_of.values()), b"carve"))
    }
    homes: dict[bytes, SplitName] = {}
    for members in classes.values():
        free = sorted((key for key in members if key not in homes), key=lambda key: (rows[key], queue[key]))
        reached = {homes.get(key) for key in members}
        if free and "train" not in reached:
            homes[free.pop()] = "train"
        homes |= zip(free, (split for split in sizes if split not in reached), strict=False)

    for done, (split, size) in enumerate(sizes.items()):
        room = size - sum(rows[key] for key, home in homes.items() if home == split)
        free = [key for key in queue if key not in homes]
        # The last few stay behind, so that the splits still to come are not left empty.
        offered = free if classes else free[: len(free) - len(sizes) + done]
        for key in offered:
            if rows[key] <= room:
                homes[key] = split
                room -= rows[key]
        if room == size:
            homes[min(offered, key=rows.__getitem__)] = split
    return [homes.get(key, "train") for key in keys]


def sample(examples: list[Example], rows: int | None, *, every_class: bool = False) -> list[Example]:
    """At most so many examples, in their order. A larger sample holds every smaller one."""
    if rows is None or rows >= len(examples):
        return examples
    keys = [text_key(f"{example.id} {example.prompt}") for example in examples]
    labels = [example.reference for example in examples]
    order = _stratified(keys, labels, b"sample")
    if every_class and len(firsts := {labels[at]: at for at in reversed(order)}) <= rows:
        order.sort(key=lambda at: at != firsts[labels[at]])
    return [examples[at] for at in sorted(order[:rows])]


def _stratified(keys: Sequence[bytes], labels: Sequence[str], salt: bytes) -> list[int]:
    """A random order of positions in which every beginning has each label in proportion.

    Each label's members are spread evenly from 0 to 1. Where no label repeats, this is a plain shuffle.
    """
    draws = [hashlib.blake2b(key, salt=salt, digest_size=12).digest() for key in keys]
    totals, seen = Counter(labels), Counter[str]()
    places = {}
    for at in sorted(range(len(keys)), key=draws.__getitem__):
        jitter = int.from_bytes(draws[at][-6:]) / 2**48
        places[at] = (seen[labels[at]] + jitter) / totals[labels[at]]
        seen[labels[at]] += 1
    return sorted(places, key=places.__getitem__)
