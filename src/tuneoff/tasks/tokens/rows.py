"""Tokenise a task, a batch at a time, straight to disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from tuneoff.errors import InputError
from tuneoff.files import replacing
from tuneoff.spec import SplitName
from tuneoff.tasks.examples import Chat, Example
from tuneoff.tasks.task import Task
from tuneoff.tasks.tokens.chat_layout import ChatLayouts
from tuneoff.tasks.tokens.chat_template import TemplateError, inline_thought
from tuneoff.tasks.tokens.encoding import Encoder
from tuneoff.tasks.tokens.files import Tokenized, TokenRow, write_manifest, write_split
from tuneoff.tasks.tokens.layout import Layout, lay_out_completion
from tuneoff.tasks.tokens.vocabulary import Vocabulary, VocabularyFit

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_BATCH_CHARACTERS = 500_000


def tokenize(
    task: Task,
    tokenizer: "PreTrainedTokenizerBase",
    folder: Path,
    *,
    loss_on: Literal["target", "all"] = "target",
    max_length: int | None = None,
    vocabulary: Vocabulary | None = None,
) -> Tokenized:
    """Write a task's tokens into `folder`. `loss_on` and `max_length` touch the training split alone."""
    if max_length is not None and max_length < 2:
        raise InputError("train.max_length must be at least 2, for a prompt and a target.")
    encoder = Encoder(tokenizer)
    has_chats = any(isinstance(examples[0], Chat) for examples in task.splits.values())
    chats = ChatLayouts(encoder, thinking=_has_reasoning(task.splits["train"])) if has_chats else None
    stop_ids = [encoder.id_of(stop) for stop in (chats.template.stops if chats else [encoder.eos])]
    fit = VocabularyFit(vocabulary or Vocabulary(), encoder, stop_ids)

    def rows_of(batch: Sequence[Example], split: SplitName) -> list[TokenRow]:
        layouts = [_lay_out(each, encoder, chats, task.sources[split]["path"]) for each in batch]
        encoded = encoder.encode([layout.pieces for layout in layouts])
        rows = [token_row(*parts, encoder, fit) for parts in zip(batch, layouts, encoded, strict=True)]
        if split != "train":
            return rows
        return [_for_training(row, loss_on, max_length, tokenizer.bos_token_id) for row in rows]

    with replacing(folder) as scratch:
        scratch.mkdir()
        task.prompt_format.save(scratch)
        target_lengths = {
            split: write_split(scratch, split, (rows_of(batch, split) for batch in _batches(examples)))
            for split, examples in task.splits.items()
        }
        write_manifest(
            scratch,
            stop_token_ids=fit.stop_ids,
            max_new_tokens=_default_max_new_tokens(
                np.r_[target_lengths["train"], target_lengths["validation"]]
            ),
            max_length=max_length,
            notes=(chats.notes if chats else []) + fit.notes,
        )
    return Tokenized.load(folder)


def _has_reasoning(examples: Sequence[Example]) -> bool:
    turns = (turn for each in examples if isinstance(each, Chat) for turn in each.turns if turn.trained)
    return any(inline_thought(turn.content)[1].strip() for turn in turns)


def _batches(examples: Sequence[Example]) -> Iterator[Sequence[Example]]:
    start = characters = 0
    for end, example in enumerate(examples, start=1):
        characters += len(example.prompt) + len(example.target)
        if characters >= _BATCH_CHARACTERS or end == len(examples):
            yield examples[start:end]
            start, characters = end, 0


def _lay_out(example: Example, encoder: Encoder, chats: ChatLayouts | None, origin: str) -> Layout:
    if not isinstance(example, Chat):
        return lay_out_completion(example, encoder)
    assert chats is not None
    try:
        return chats.lay_out(example)
    except TemplateError as error:
        raise InputError(f"{origin}, row {example.id}: {error}. Change or remove this chat.") from error


def token_row(
    example: Example, layout: Layout, pieces: list[list[int]], encoder: Encoder, fit: VocabularyFit
) -> TokenRow:
    opening = encoder.opening
    if not layout.handles_bos and pieces[0][: len(opening)] != opening:
        pieces[0] = opening + pieces[0]
    if not pieces[0]:
        # The first token needs one to be predicted from.
        pieces[0] = [encoder.id_of(encoder.tokenizer.bos_token or encoder.eos)]
    pieces = fit.fit(pieces)
    lengths = [len(piece) for piece in pieces]
    length = sum(lengths)
    tokens = np.fromiter(chain.from_iterable(pieces), np.int32, length)
    trained = np.repeat([False, True] * (len(pieces) // 2), lengths)
    if fit.untrained:  # Earlier replies may hold them still.
        trained &= ~np.isin(tokens, list(fit.untrained))
    return TokenRow(
        example.id,
        layout.reference,
        example.alternatives,
        tokens=tokens,
        trained=trained,
        prompt_length=length - lengths[-1],
        uncut_length=length,
        target_length=lengths[-1],
    )


def _for_training(row: TokenRow, loss_on: str, max_length: int | None, bos_id: int | None) -> TokenRow:
    if max_length is not None and len(row.tokens) > max_length:
        row = _truncate(row, max_length, bos_id)
    if loss_on == "all":
        row.trained[:] = True
    row.trained[0] = False
    return row


def _truncate(row: TokenRow, max_length: int, bos_id: int | None) -> TokenRow:
    """Truncate a row: the start of its prompt, down to half of `max_length`, and then its target's end.

    The cue that closes the prompt always stays. A cut target gets no stop token, as it did not end there.
    """
    prompt_length = min(row.prompt_length, max(max_length - row.target_length, max_length // 2))
    kept = np.arange(max_length) + row.prompt_length - prompt_length
    if row.tokens[0] == bos_id and prompt_length > 1:
        kept[0] = 0
    return replace(row, tokens=row.tokens[kept], trained=row.trained[kept], prompt_length=prompt_length)


def _default_max_new_tokens(lengths: NDArray[np.int64]) -> int:
    """A quarter more than the 99.9th percentile of the targets' lengths."""
    return math.ceil(1.25 * int(np.quantile(lengths, 0.999, method="higher"))) + 4
