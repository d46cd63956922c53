"""Find the examples that give each other away: near-duplicates, turns of one conversation, one group."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache

from tuneoff.tasks.examples import Chat, Example

# Punctuation that carries meaning in maths and code.
_OPERATORS = "-*/%#&@\\()[]{}"
_END_OF_NUMBER = re.compile(r"(?<=\d)(?!\d)")
_ANSWER_CHARACTERS = 40


def clusters(examples: Sequence[Example], *, duplicates: bool = True) -> list[int]:
    """A number for each example, shared by all that are related, directly or through others.

    Without `duplicates`, only groups and conversations relate: two people may well ask the same.
    """
    questions = _questions(examples)
    first: dict[str, int] = {}
    firsts = [first.setdefault(question, at) for at, question in enumerate(questions)]
    parents = firsts if duplicates else list(range(len(examples)))

    def root(at: int) -> int:
        while parents[at] != at:
            parents[at] = parents[parents[at]]
            at = parents[at]
        return at

    groups: dict[str, int] = {}
    for at, example in enumerate(examples):
        if example.group is not None:
            parents[root(at)] = root(groups.setdefault(example.group, at))
    for at, later in _continuations(examples, questions, sorted(first)):
        parents[root(first[later])] = root(at)
    return [root(at) for at in range(len(examples))]


def repeats(examples: Sequence[Example], held_out: Sequence[Example]) -> list[bool]:
    """Whether each example is a held-out one's near-duplicate, goes on from it or shares its group."""
    both = _questions([*held_out, *examples])
    asked, questions = both[: len(held_out)], both[len(held_out) :]
    taken = {*asked, *(later for _, later in _continuations(held_out, asked, sorted(set(questions))))}
    groups = {example.group for example in held_out} - {None}
    return [
        question in taken or each.group in groups for question, each in zip(questions, examples, strict=True)
    ]


def _questions(examples: Sequence[Example]) -> list[str]:
    """What each example asks, in its bare form. Where all ask the same, as in plain text, its target."""
    questions = [
        "".join(_bare(turn.text) for turn in example.turns[:-1])
        if isinstance(example, Chat)
        else _bare(example.prompt)
        for example in examples
    ]
    if len(set(questions)) == 1:
        return [f"{_bare(example.target)}\0" for example in examples]
    return questions


def _continuations(
    examples: Sequence[Example], questions: Sequence[str], ordered: Sequence[str]
) -> Iterator[tuple[int, str]]:
    """Each example's position, with those of the sorted questions that go on from its answer."""
    done: set[str] = set()
    for at, (example, question) in enumerate(zip(examples, questions, strict=True)):
        after = bisect_left(ordered, f"{question}\0")
        if after == len(ordered) or not ordered[after].startswith(question):
            continue
        start = question + _bare(example.target)[:_ANSWER_CHARACTERS]
        if start != question and start not in done:
            done.add(start)
            for later in ordered[bisect_left(ordered, start) : bisect_left(ordered, f"{start}\U0010ffff")]:
                yield at, later


def _bare(text: str) -> str:
    """Text without its reasoning, letter case, spaces and punctuation. Numbers stay apart."""
    said = text.rpartition("</think>")[2] if text.startswith("<think>") else text
    folded = _END_OF_NUMBER.sub("|", unicodedata.normalize("NFKC", said).casefold())
    return folded.translate(_decoration())


@cache
def _decoration() -> dict[int, None]:
    return dict.fromkeys(
        code
        for code in range(0x10000)
        if unicodedata.category(chr(code)).startswith(("P", "Z", "Cc", "Cf")) and chr(code) not in _OPERATORS
    )
