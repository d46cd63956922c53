"""Keep a row's tokens to those that the model has, and its target to those that an adapter can write."""

import re
import sys
from dataclasses import dataclass
from itertools import chain

from tuneoff.errors import InputError, listed
from tuneoff.tasks.tokens.encoding import Encoder, decode

_NAMES_AN_END = re.compile(r"end.?of.?text|eos|</s>", re.IGNORECASE)


@dataclass(frozen=True)
class Vocabulary:
    """What a model's weights say of its tokenizer's tokens."""

    size: int = sys.maxsize
    """The number of rows in its embedding."""
    untrained: tuple[int, ...] = ()
    """Tokens that its output layer never learnt, so that no adapter could make it write them."""
    is_unread: bool = False
    """Whether the output layer could not be read, so that any token may be untrained."""


class VocabularyFit:
    """Fits rows to one vocabulary, and remembers which tokens it had to replace."""

    def __init__(self, vocabulary: Vocabulary, encoder: Encoder, stop_ids: list[int]) -> None:
        self._encoder, self._size, self._stop_ids = encoder, vocabulary.size, stop_ids
        self.untrained = frozenset(vocabulary.untrained)
        self._in_doubt = vocabulary.is_unread and stop_ids[0] != encoder.id_of(encoder.eos)
        self._stop = self._trained_stop()
        self._replaced_stops: set[int] = set()
        self._spelled: dict[int, list[int]] = {}

    @property
    def stop_ids(self) -> list[int]:
        """The tokens that end a reply, the trained one first."""
        stops = self._stop_ids
        if self._replaced_stops:
            stops = [self._stop, *stops] if stops[0] in self.untrained else [*stops, self._stop]
        return list(dict.fromkeys(stops))

    @property
    def notes(self) -> list[str]:
        if self._in_doubt:
            return [
                f"The model's weights could not be read as safetensors, so it may never have learnt "
                f"{self._text(self._stop)}. If it is a base model, adapters may never stop."
            ]
        cures = {
            f"end in {self._text(self._stop)} instead": self._replaced_stops,
            "spell that as ordinary text": self._spelled,
        }
        return [
            f"The model never learnt {listed([self._text(each) for each in sorted(tokens)])}, and no adapter "
            f"could teach it. So all candidates' targets {cure}."
            for cure, tokens in cures.items()
            if tokens
        ]

    def fit(self, pieces: list[list[int]]) -> list[list[int]]:
        """A row's pieces, with the target's untrained tokens replaced. The prompt stays as it is served."""
        if (largest := max(chain.from_iterable(pieces))) >= self._size:
            raise InputError(
                f"model: the data needs the token {self._text(largest)}, whose id {largest:,} lies beyond "
                f"the model's {self._size:,} embeddings. Use the tokenizer and chat template that belong to "
                "this model, or save it again after resize_token_embeddings."
            )
        if self.untrained.isdisjoint(pieces[-1]):
            return pieces
        *reply, stop = pieces[-1]
        if stop in self.untrained:
            self._replaced_stops.add(stop)
            stop = self._stop
        return [*pieces[:-1], [*chain.from_iterable(map(self._spell, reply)), stop]]

    def _trained_stop(self) -> int:
        """The first stop token that the model knows, or else another special token that can serve as one."""
        tokenizer = self._encoder.tokenizer
        ends = [
            at
            for at, token in sorted(tokenizer.added_tokens_decoder.items())
            if _NAMES_AN_END.search(token.content) and token.content not in str(tokenizer.chat_template)
        ]
        bos = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        known = [at for at in self._stop_ids + ends + bos if at < self._size and at not in self.untrained]
        if self.untrained and not known:
            raise InputError(
                f"model: it never learnt {self._text(self._stop_ids[0])} or another token that could end a "
                "reply, so no adapter could stop. Use a model that was trained with this tokenizer."
            )
        return (known or self._stop_ids)[0]

    def _spell(self, token: int) -> list[int]:
        if token in self.untrained and token not in self._spelled:
            # In two parts, or the tokenizer would find the token again.
            text = self._text(token)
            _, first, rest = self._encoder.encode([["a", text[:1], text[1:]]])[0]
            self._spelled[token] = first + rest
        return self._spelled.get(token, [token])

    def _text(self, token: int) -> str:
        return decode(self._encoder.tokenizer, [token])
