"""Text to ids and back, in pieces that add up to the whole."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tuneoff.errors import InputError
from tuneoff.tasks.scoring.reasoning import CLOSING, open_thought

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Unicode keeps these two code points for a program's inner use.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_ESCAPED = re.compile(f"{_OPEN}([0-9]+){_CLOSE}")


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the longest of some literal strings. With none, it never matches."""
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def decode(tokenizer: "PreTrainedTokenizerBase", ids: Iterable[int]) -> str:
    # Special tokens stay, because some models mark their tool calls with them.
    text: str = tokenizer.decode(
        [int(each) for each in ids], skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
    return text


def decode_output(
    tokenizer: "PreTrainedTokenizerBase", prompt_ids: Iterable[int], new_ids: Iterable[int]
) -> str:
    """The text that `new_ids` add to the prompt. Decoded alone, they could lose their leading space.

    If the prompt opens a thought that they never close, its opening is repeated, to tell it from an answer.
    """
    prompt, new = list(prompt_ids), list(new_ids)
    before, whole = decode(tokenizer, prompt), decode(tokenizer, prompt + new)
    text = whole[len(before) :] if whole.startswith(before) else decode(tokenizer, new)
    return open_thought(before) + text if text and not CLOSING.search(text) else text


class Encoder:
    """Encodes texts in which a template's special tokens are tokens, and a row's are only text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        if tokenizer.eos_token is None:
            raise InputError(
                "The model's tokenizer has no end-of-text token, so replies could not stop. "
                "Use a causal language model, or set eos_token in its tokenizer_config.json."
            )
        self.tokenizer = tokenizer
        self.eos: str = tokenizer.eos_token
        added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._spellings = sorted({*added, *tokenizer.all_special_tokens})
        self.special = any_of(self._spellings)
        self._special_at_end = re.compile(f"(?:{self.special.pattern})\\Z")
        self._longest_special = max(map(len, self._spellings))
        self._spellings.append(_OPEN)
        self._to_escape = any_of(self._spellings)

        bare, with_special = self._encode(["a"])[0], tokenizer("a")["input_ids"]
        self.opening: list[int] = with_special[: with_special.index(bare[0])] if bare else []
        """What the tokenizer puts before any text, such as BOS."""
        # SentencePiece adds a space to the start of a text, but not after a line break.
        self._anchor = "" if decode(tokenizer, bare + bare) == "aa" else "\n"

    def id_of(self, token: str) -> int:
        return int(self.tokenizer.convert_tokens_to_ids(token))

    def escape(self, text: str) -> str:
        """Hide the special tokens that a row's text spells, until it is encoded."""
        return self._to_escape.sub(lambda token: f"{_OPEN}{self._spellings.index(token[0])}{_CLOSE}", text)

    def unescape(self, text: str) -> str:
        return _ESCAPED.sub(lambda escaped: self._spellings[int(escaped[1])], text)

    def encode(self, rows: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The ids of each piece of each row. No token spans two pieces."""
        pieces = [
            (self._anchor_after(row[at - 1]) if at else "", text)
            for row in rows
            for at, text in enumerate(row)
        ]
        anchors = {anchor: self._encode([anchor])[0] for anchor in {anchor for anchor, _ in pieces}}
        encoded = []
        for (anchor, text), ids in zip(pieces, self._encode(list(map("".join, pieces))), strict=True):
            if _OPEN in text:
                encoded.append(self._encode_escaped(text, continues=bool(anchor)))
            else:
                encoded.append(self._without(anchors[anchor], ids, text))
        in_order = iter(encoded)
        return [[next(in_order) for _ in row] for row in rows]

    def _anchor_after(self, previous: str) -> str:
        """Text to encode ahead of a piece so that it gets the ids it would get in the middle of a row."""
        special = self._special_at_end.search(previous[-self._longest_special :])
        return special[0] if special else self._anchor if previous else ""

    def _without(self, anchor: list[int], ids: list[int], text: str, as_text: bool = False) -> list[int]:
        return ids[len(anchor) :] if ids[: len(anchor)] == anchor else self._encode([text], as_text)[0]

    def _encode_escaped(self, text: str, continues: bool) -> list[int]:
        ids: list[int] = []
        for at, part in enumerate(re.split(f"({self.special.pattern})", text)):
            if at % 2:
                ids.append(self.id_of(part))
            elif part := self.unescape(part):
                anchor = self._anchor if continues or at else ""
                anchor_ids, part_ids = self._encode([anchor, anchor + part], as_text=True)
                ids += self._without(anchor_ids, part_ids, part, as_text=True)
        return ids

    def _encode(self, texts: list[str], as_text: bool = False) -> list[list[int]]:
        ids: list[list[int]] = self.tokenizer(
            texts,
            add_special_tokens=False,
            split_special_tokens=as_text,
            return_attention_mask=False,
            verbose=False,
        )["input_ids"]
        return ids
