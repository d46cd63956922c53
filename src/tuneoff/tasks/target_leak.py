"""Notice a target that its own prompt gives away by construction.

An extractive answer lies somewhere inside a passage, and a listed label or choice has a place that depends on
which one it is. A leaked target fills one and the same field of nearly every prompt, whatever its value.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tuneoff.tasks.examples import Completion, Example

_ROWS_TRIED = 300
_NEARLY_ALL = 0.9
_CUE_CHARACTERS = 40
_FIELD_START = re.compile(r"""(?:\w+\W?[:=]|\n[\[(]?)[ "']*\Z""")
_FIELD_END = re.compile(r"""[ ."']*(?:[\n\])}]|\Z)|["'],""")


def leaks_target(examples: Sequence[Example], template: Sequence[str]) -> bool:
    """Whether nearly every prompt holds its own target in the same place.

    `template` has the prompt's own text at even places, and is empty where rows are chats.
    """
    tried = examples[:: 1 + len(examples) // _ROWS_TRIED]
    literals = [literal.casefold() for literal in template[::2]]
    found: dict[object, list[str]] = defaultdict(list)
    for example in tried:
        prompt, answer = example.prompt.casefold(), _answer(example).casefold()
        for place in {*_slots(prompt, answer, literals), *_fields(prompt, answer)}:
            found[place].append(answer)
    return any(len(each) >= _NEARLY_ALL * len(tried) and len(set(each)) > 1 for each in found.values())


def _answer(example: Example) -> str:
    """The target without the words that its template adds."""
    if isinstance(example, Completion) and len(example.target_pieces) == 3:
        return example.target_pieces[1].strip() or example.reference
    return example.reference


def _slots(prompt: str, answer: str, literals: Sequence[str]) -> Iterator[int]:
    """The slots of the template that hold the answer and nothing else."""
    for at in range(len(literals) - 1):
        before, after = literals[at : at + 2]
        opening = "\n" if at == 0 else ""  # A system prompt may come first.
        closing = "\0" if at == len(literals) - 2 else ""
        if f"{opening}{before}{answer}{after}{closing}" in f"\n{prompt}\0":
            yield at


def _fields(prompt: str, answer: str) -> Iterator[tuple[str, int]]:
    """The cue, such as "label: ", and the line from the end, of each field that holds just the answer."""
    prompt = f"\n{prompt}"
    start = len(prompt)
    for _ in range(20):
        if (start := prompt.rfind(answer, 0, start)) < 0:
            return
        end = start + len(answer)
        cue = _FIELD_START.search(prompt, max(0, start - _CUE_CHARACTERS), start)
        if cue and _FIELD_END.match(prompt, end):
            yield cue[0], prompt.count("\n", end)
