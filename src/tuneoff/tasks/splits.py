"""Fixed, representative samples. They follow from the rows' content, so no seed or file order moves them."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tuneoff.errors import InputError
from tuneoff.spec.data import SplitName
from tuneoff.tasks.examples import Example

CARVED_SHARE = 0.1
MOST_CARVED_ROWS: dict[SplitName, int] = {"test": 2000, "validation": 1000}


def text_key(text: str) -> bytes:
    """The same for texts that differ only in letter case, spacing and Unicode form."""
    folded = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return hashlib.blake2b(folded.encode(), digest_size=12).digest()


def duplicate_keys(examples: Sequence[Example]) -> list[bytes]:
    """The same for examples that ask the same thing. Where all do, as in plain text, targets decide."""
    keys = [text_key(example.prompt) for example in examples]
    if len(keys) > 1 and len(set(keys)) == 1:
        return [text_key(example.target) for example in examples]
    return keys


def hold_out(
    examples: Sequence[Example], missing: Sequence[SplitName], origin: str
) -> dict[SplitName, list[Example]]:
    """Divide examples between train and the `missing` splits, with duplicates on one side."""
    keys = duplicate_keys(examples)
    sizes = Counter(keys)
    if len(sizes) <= len(missing):
        raise InputError(
            f"{origin}: {len(sizes)} distinct rows are too few to carve {' and '.join(missing)} from. "
            f"Add rows, or set data.{missing[0]}."
        )
    references = {key: example.reference for key, example in zip(keys, examples, strict=True)}
    distinct = list(references)
    queue = [distinct[at] for at in _stratified(distinct, list(references.values()), b"carve")]

    homes: dict[bytes, SplitName] = {}
    for done, split in enumerate(missing):
        room = min(max(1, round(CARVED_SHARE * len(examples))), MOST_CARVED_ROWS[split])
        free = [key for key in queue if key not in homes]
        # The last few stay behind, so that the splits still to come are not left empty.
        offered, taken = free[: len(free) - len(missing) + done], []
        for key in offered:
            if sizes[key] <= room:
                taken.append(key)
                room -= sizes[key]
        homes |= dict.fromkeys(taken or [min(offered, key=sizes.__getitem__)], split)

    splits: dict[SplitName, list[Example]] = {split: [] for split in missing}
    splits["train"] = []
    for key, example in zip(keys, examples, strict=True):
        splits[homes.get(key, "train")].append(example)
    return splits


def sample(examples: list[Example], rows: int | None) -> list[Example]:
    """At most so many examples, in their order. A larger sample holds every smaller one."""
    if rows is None or rows >= len(examples):
        return examples
    keys = [text_key(f"{example.id} {example.prompt}") for example in examples]
    order = _stratified(keys, [example.reference for example in examples], b"sample")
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
