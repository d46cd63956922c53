"""The labels of a task as tokens, for `generate.constrain: labels`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from tuneoff.spec.sources import GenerateSpec
from tuneoff.tasks.tokens.encoding import any_of, decode
from tuneoff.tasks.tokens.files import TokenizedSplit

Label = tuple[int, ...]


def label_tokens(split: TokenizedSplit) -> tuple[Label, ...]:
    """The split's distinct targets, sorted, each with its stop token. Truncated ones are left out."""
    starts = split.prompt_lengths
    whole = np.flatnonzero(split.lengths - starts == split.target_lengths).tolist()
    return tuple(sorted({tuple(split.tokens(index)[starts[index] :].tolist()) for index in whole}))


class LabelTree:
    """The tokens that may follow the start of a label, up to where only one label is left."""

    def __init__(self, settings: GenerateSpec, stop_ids: Sequence[int], tokenizer: Any) -> None:
        labels = sorted({tuple(each for each in label if each not in stop_ids) for label in settings.labels})
        self.longest = max(map(len, labels)) + 1
        """The most tokens in a label and its ending."""
        self._allowed: dict[Label, tuple[int, ...]] = {}
        self._first: dict[Label, Label] = {}
        self._grow(_spellings(labels, stop_ids, settings.stop, tokenizer))

    def allowed(self, new: Sequence[int]) -> tuple[int, ...]:
        """The tokens that may come next. There are none once the label is decided."""
        return self._allowed.get(tuple(new), ())

    def is_decided(self, new: Sequence[int]) -> bool:
        return not self.allowed(new)

    def label(self, new: Sequence[int]) -> Label:
        """The whole label that these tokens lead to or, while several are left, the first."""
        return self._first[tuple(new)]

    def _grow(self, spellings: dict[Label, Label]) -> None:
        waiting: list[tuple[Label, list[Label]]] = [((), sorted(spellings))]
        while waiting:
            start, left = waiting.pop()
            labels = {spellings[spelling] for spelling in left}
            self._first[start] = min(labels)
            if len(labels) > 1 or not start:
                branches = {token: list(same) for token, same in groupby(left, itemgetter(len(start)))}
                self._allowed[start] = tuple(branches)
                waiting += [((*start, token), same) for token, same in branches.items()]


def _spellings(
    labels: list[Label], stop_ids: Sequence[int], stops: Sequence[str], tokenizer: Any
) -> dict[Label, Label]:
    """Each way to write a label and end it, and the label that it stands for.

    How a label ends matters only where another goes on from it. A trained model ends it with a stop token,
    and a base model as its prompt's examples do: with a line break or a stop string.
    """
    spellings = {(*label, stop): label for label in labels for stop in stop_ids}
    continued = {label for label, following in pairwise(labels) if following[: len(label)] == label}
    if not continued:
        return spellings
    closing = _closing_tokens(tokenizer, stops)
    taken = {label[: at + 1] for label in labels for at in range(len(label)) if label[:at] in continued}
    for label in labels:
        others = [(*label, token) for token in closing[""]] if label in continued else []
        if label and label[:-1] in continued:  # `C++` may end in the one token `++\n`.
            others += [(*label[:-1], token) for token in closing[decode(tokenizer, label[-1:])]]
        spellings |= {other: label for other in others if other not in taken and other not in spellings}
    return spellings


def _closing_tokens(tokenizer: Any, stops: Sequence[str]) -> defaultdict[str, list[int]]:
    """The tokens that hold a line break or a stop string, by the text that they have before it."""
    ending = any_of(["\n", "\r", *stops])
    closing = defaultdict(list)
    for token, text in enumerate(tokenizer.batch_decode([[token] for token in range(len(tokenizer))])):
        if found := ending.search(text):
            closing[text[: found.start()].rstrip()].append(token)
    return closing
