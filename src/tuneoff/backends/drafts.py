"""Speculative decoding by prompt lookup. The model verifies every draft token, so outputs do not change."""

from collections.abc import Iterable
from itertools import cycle, islice

_MATCH = 3
_MOST_DRAFT_TOKENS = 31


class Drafter:
    """Drafts a row's next tokens by copying what followed its last few tokens when they occurred before.

    Answers quote their question, and the longest mostly repeat themselves. A draft is half as long as
    the copying has been right so far.
    """

    def __init__(self, prompt: Iterable[int]) -> None:
        self._tokens: list[int] = []
        self._followers: dict[tuple[int, ...], int] = {}
        self._source: int | None = None
        self._streak = 0
        for token in prompt:
            self.add(token)

    def add(self, token: int) -> None:
        tokens = self._tokens
        tokens.append(token)
        end = tuple(tokens[-_MATCH:])
        if self._source is not None and tokens[self._source] == token:
            self._source, self._streak = self._source + 1, self._streak + 1
        else:
            self._source, self._streak = self._followers.get(end), 0
        self._followers[end] = len(tokens)

    def draft(self) -> list[int]:
        if self._source is None:
            return []
        count = min(1 + self._streak // 2, _MOST_DRAFT_TOKENS)
        return list(islice(cycle(self._tokens[self._source : self._source + count]), count))
