"""Look for the faults in data that waste a run, before any weights load."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import TYPE_CHECKING, Literal
from unicodedata import is_normalized

import numpy as np
from numpy.typing import NDArray

from tuneoff.errors import InputError
from tuneoff.spec.data import SplitName
from tuneoff.tasks.examples import Completion
from tuneoff.tasks.scoring import BUILT_IN_METRICS, Metric, are_labels, normalise
from tuneoff.tasks.splits import duplicate_keys, text_key
from tuneoff.tasks.task import SPLITS, Task
from tuneoff.tasks.tokens import Tokenized, TokenizedSplit, decode, decode_output

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_EXAMPLES_SHOWN = 5
_ROWS_NAMED = 3
_ROWS_SKIMMED = 1000
_HIDDEN = re.compile(r"[\x00-\x08\x0e-\x1f\xa0\u200b\ufeff]")
# A scorer can take milliseconds a row, or call a paid service.
_MOST_REFERENCES_JUDGED = 2000
_MOST_REFERENCES_JUDGED_BY_USERS = 200
_HELD_OUT: tuple[SplitName, ...] = ("validation", "test")


@dataclass(frozen=True)
class Problem:
    level: Literal["error", "warning"]
    """An error only if the study cannot run or would train on nothing."""
    message: str


@dataclass(frozen=True)
class SplitSummary:
    rows: int
    tokens: int
    min_tokens: int
    median_tokens: float
    max_tokens: int
    trained_tokens: int
    trained_share: float
    too_long: int
    """Rows over `max_length`. Only training rows are cut."""
    duplicates: int
    """Rows that ask what an earlier row of this split asks."""


@dataclass(frozen=True)
class ShownExample:
    prompt: str
    target: str
    """Exactly the trained tokens, special ones included."""
    segments: list[tuple[str, bool]]
    """The whole row, as pieces of text and whether each is trained."""


@dataclass(frozen=True)
class DataAudit:
    splits: dict[SplitName, SplitSummary]
    examples: list[ShownExample]
    problems: list[Problem]


def audit(
    task: Task, tokenized: Tokenized, tokenizer: "PreTrainedTokenizerBase", metric: Metric
) -> DataAudit:
    # Keyed together, so that every split follows the same rule.
    all_keys = iter(duplicate_keys([example for name in SPLITS for example in task.splits[name]]))
    keys = {name: [next(all_keys) for _ in task.splits[name]] for name in SPLITS}
    train = tokenized.splits["train"]
    warnings = [
        *task.notes,
        *tokenized.notes,
        *_duplicates(task, keys),
        *_overlaps(task, keys),
        *_labels(task),
        *_lengths(tokenized, tokenizer.model_max_length),
        *_boundaries(task),
        *_hidden_characters(task),
        *_unknown_tokens(train, tokenizer),
    ]
    return DataAudit(
        splits={
            name: _summarise(tokenized.splits[name], keys[name], tokenized.max_length) for name in SPLITS
        },
        examples=[_show(train, at, tokenizer) for at in range(min(_EXAMPLES_SHOWN, len(train)))],
        problems=[*_rejected(tokenized, metric), *(Problem("warning", message) for message in warnings)],
    )


def _summarise(split: TokenizedSplit, keys: list[bytes], max_length: int | None) -> SplitSummary:
    tokens, trained = int(split.lengths.sum()), split.count_trained()
    return SplitSummary(
        rows=len(split),
        tokens=tokens,
        min_tokens=int(split.lengths.min()),
        median_tokens=float(np.median(split.lengths)),
        max_tokens=int(split.lengths.max()),
        trained_tokens=trained,
        trained_share=trained / tokens,
        too_long=int((split.uncut_lengths > max_length).sum()) if max_length else 0,
        duplicates=len(keys) - len(set(keys)),
    )


def _show(split: TokenizedSplit, index: int, tokenizer: "PreTrainedTokenizerBase") -> ShownExample:
    tokens, segments, start = split.tokens(index), [], 0
    for trained, run in groupby(split.trained(index).tolist()):
        end = start + len(list(run))
        segments.append((decode_output(tokenizer, tokens[:start], tokens[start:end]), trained))
        start = end
    target = "".join(text for text, trained in segments if trained)
    return ShownExample(decode(tokenizer, split.prompt(index)), target, segments)


def _count(ids: Sequence[str], split: SplitName) -> str:
    """Such as "4 test rows (number 12, 40, 41, ...)"."""
    more = ", ..." if len(ids) > _ROWS_NAMED else ""
    rows = "row" if len(ids) == 1 else "rows"
    return f"{len(ids):,} {split} {rows} (number {', '.join(ids[:_ROWS_NAMED])}{more})"


def _duplicates(task: Task, keys: dict[SplitName, list[bytes]]) -> Iterator[str]:
    for name in SPLITS:
        targets: dict[bytes, bytes] = {}
        repeated: list[str] = []
        conflicting: list[str] = []
        for key, example in zip(keys[name], task.splits[name], strict=True):
            target = text_key(example.target)
            if key in targets:
                (repeated if targets[key] == target else conflicting).append(example.id)
            targets.setdefault(key, target)
        if repeated:
            yield f"Duplicates of an earlier row: {_count(repeated, name)}. Each copy counts again."
        if conflicting:
            yield f"Duplicate prompts with a different target: {_count(conflicting, name)}."


def _overlaps(task: Task, keys: dict[SplitName, list[bytes]]) -> Iterator[str]:
    for earlier, later in combinations(SPLITS, 2):
        known = set(keys[earlier])
        if shared := [
            each.id for key, each in zip(keys[later], task.splits[later], strict=True) if key in known
        ]:
            yield (
                f"Overlap with {earlier}: {_count(shared, later)}. "
                f"This flatters the {later} score; remove them from one side."
            )


def _labels(task: Task) -> Iterator[str]:
    references = [example.reference for example in task.splits["train"]]
    if not are_labels(references):
        return
    known: dict[str, list[str]] = {}
    for target in dict.fromkeys(example.target for example in task.splits["train"]):
        known.setdefault(normalise(target), []).append(target)
    if mixed := [" and ".join(map(ascii, spellings)) for spellings in known.values() if len(spellings) > 1]:
        yield f"Training labels are spelled in several ways: {'; '.join(mixed[:_ROWS_NAMED])}. Choose one."
    if len(known) == 1:
        yield f"Every training row has the label {references[0]!r}, so there is nothing to tell apart."
    for name in _HELD_OUT:
        unseen = [example for example in task.splits[name] if normalise(example.reference) not in known]
        if unseen:
            labels = list(dict.fromkeys(repr(example.reference[:60]) for example in unseen))
            yield (
                f"Unseen labels, which train lacks: {', '.join(labels[:10])}{', ...' * (len(labels) > 10)}, "
                f"in {_count([example.id for example in unseen], name)}."
            )


def _lengths(tokenized: Tokenized, context: int) -> Iterator[str]:
    max_length = tokenized.max_length
    for name, split in tokenized.splits.items():
        if max_length and (long := _ids_where(split, split.uncut_lengths > max_length)):
            if name == "train":
                endless = int((split.lengths - split.prompt_lengths < split.target_lengths).sum())
                outcome = f"They were cut, and {endless:,} lost the end of the target with its stop token"
            else:
                outcome = "They are scored whole"
            yield (
                f"Too long for train.max_length of {max_length}: {_count(long, name)}. {outcome}. "
                f"The longest has {split.uncut_lengths.max():,} tokens."
            )
        if context < 2**31 and (long := _ids_where(split, split.lengths > context)):
            cure = "train.max_length" if name == "train" else "this source's max_characters"
            yield f"Too long for the model's {context:,} tokens: {_count(long, name)}. Set {cure}."


def _ids_where(split: TokenizedSplit, chosen: NDArray[np.bool_]) -> list[str]:
    return [split.ids[int(at)] for at in np.flatnonzero(chosen)]


def _boundaries(task: Task) -> Iterator[str]:
    examples = [
        each for each in task.splits["train"][:_ROWS_SKIMMED] if isinstance(each, Completion) and each.prompt
    ]
    if 2 * sum(each.prompt.endswith(" ") for each in examples) > len(examples):
        yield "Prompts end in a space, which most tokenizers join to the next word. Move it to the target."
    if 2 * sum(_runs_together(each) for each in examples) > len(examples):
        yield 'Targets follow their prompts with no space between. Consider a target such as " {column}".'


def _runs_together(example: Completion) -> bool:
    joint = example.prompt[-1] + example.target[0]
    return joint.isascii() and joint.isalnum()


def _hidden_characters(task: Task) -> Iterator[str]:
    """A few are in any real text. Many come from an export, and the model will not meet them in use."""
    examples = task.splits["train"][:_ROWS_SKIMMED]
    texts = {example.id: example.prompt + example.target for example in examples}
    odd = [row for row, text in texts.items() if _HIDDEN.search(text) or not is_normalized("NFC", text)]
    if len(odd) > len(examples) / 10:
        yield (
            f"No-break spaces, decomposed accents or control codes are in {_count(odd, 'train')} of the "
            f"first {len(examples):,}. They are kept, and give other tokens than the text they look like."
        )


def _unknown_tokens(train: TokenizedSplit, tokenizer: "PreTrainedTokenizerBase") -> Iterator[str]:
    unknown = tokenizer.unk_token_id
    if unknown in (None, tokenizer.eos_token_id, tokenizer.bos_token_id):
        return
    if rows := [train.ids[at] for at in range(len(train)) if unknown in train.tokens(at)]:
        yield f"Text that the tokenizer can only write as {tokenizer.unk_token}: {_count(rows, 'train')}."


def _rejected(tokenized: Tokenized, metric: Metric) -> Iterator[Problem]:
    """References that score nothing against themselves, so that no output is likely to do better."""
    if not metric.generates:
        return
    built_in = metric.name in BUILT_IN_METRICS
    most = _MOST_REFERENCES_JUDGED if built_in else _MOST_REFERENCES_JUDGED_BY_USERS
    for name, split in tokenized.splits.items():
        judged = range(0, len(split), math.ceil(len(split) / most))
        try:
            rejected = [at for at in judged if metric.judge(*[split.references[at]] * 2).score <= 0]
        except InputError as error:
            yield Problem("error", str(error))
            return
        if rejected:
            among = f" of the {len(judged):,} tried" if len(judged) < len(split) else ""
            yield Problem(
                "warning",
                f"The {metric.name} scorer rejects the reference itself in "
                f"{_count([split.ids[at] for at in rejected], name)}{among}, such as "
                f"{split.references[rejected[0]][-80:]!r}. Correct them or choose another metric.",
            )
