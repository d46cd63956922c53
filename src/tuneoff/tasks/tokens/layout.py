"""An example as text, in pieces that are trained or not."""

import re
from dataclasses import dataclass

from tuneoff.tasks.examples import Completion, Filled
from tuneoff.tasks.tokens.encoding import Encoder, any_of


@dataclass(frozen=True, slots=True)
class Layout:
    pieces: list[str]
    """Untrained and trained text, alternating. The last piece is the target, up to its stop token."""
    reference: str
    handles_bos: bool = False
    """Whether the chat template writes any BOS itself, so that none is added."""


def lay_out_completion(example: Completion, encoder: Encoder) -> Layout:
    target = without_stop(_escaped(example.target_pieces, encoder), [encoder.eos], encoder)
    prompt = _escaped(example.prompt_pieces, encoder)
    return Layout([prompt, target + encoder.eos], encoder.unescape(target).strip())


def without_stop(text: str, stops: list[str], encoder: Encoder) -> str:
    """Escaped text without the stop tokens that it spells at its end, since exactly one will follow."""
    spellings = (*stops, *map(encoder.escape, stops))
    if not text.rstrip().endswith(spellings):
        return text
    # Matched backwards, since a pattern tied to the end would be tried from every position.
    backwards = any_of(spelling[::-1] for spelling in spellings).pattern
    return re.sub(rf"\A(?:\s*(?:{backwards}))++", "", text[::-1])[::-1]


def _escaped(filled: Filled, encoder: Encoder) -> str:
    return "".join(encoder.escape(piece) if at % 2 else piece for at, piece in enumerate(filled))
