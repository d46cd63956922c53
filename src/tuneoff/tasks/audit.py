"""Look for the faults in data that waste a run, before any weights load.

Warnings are shared in reports and model cards, so they cite training rows by number and never quote one.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, Literal
from unicodedata import is_normalized

import numpy as np

from tuneoff.errors import InputError, listed
from tuneoff.spec.data import SplitName
from tuneoff.tasks.examples import Completion, Example
from tuneoff.tasks.scoring import BUILT_IN_METRICS, Answer, Metric, are_labels, normalise, without_thinking
from tuneoff.tasks.scoring.choice import FEWEST_ROWS_OF_A_CLASS
from tuneoff.tasks.scoring.words import words
from tuneoff.tasks.splits import answer_of, duplicate_keys, text_key
from tuneoff.tasks.target_leak import leaks_target
from tuneoff.tasks.task import HELD_OUT, SPLITS, Task, cite
from tuneoff.tasks.tokens import Tokenized, TokenizedSplit, decode, decode_output

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_EXAMPLES_SHOWN = 5
_LABELS_NAMED = 10
_THIN_ROWS = 20
_ROWS_SKIMMED = 1000
_HIDDEN = re.compile(r"[\x00-\x08\x0e-\x1f\xa0\u200b\ufeff]")
# A scorer can take milliseconds a row, or call a paid service.
_MOST_REFERENCES_JUDGED = 2000
_MOST_REFERENCES_JUDGED_SLOWLY = 200
_SLOW_METRICS = ("rougeL", "chrf", "bleu")

WORD_OVERLAP_ON_LABELS = (
    "The metric f1 is the overlap of words, which gives a wrong label credit for the words that it shares "
    "with the right one. The F1 of a classifier is `macro-f1`."
)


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
    """Rows that are cut: to `max_length` for training, and otherwise to the model's context."""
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
    task: Task,
    tokenized: Tokenized,
    tokenizer: "PreTrainedTokenizerBase",
    metrics: Sequence[Metric],
    *,
    context: int | None = None,
) -> DataAudit:
    """Describe each split and list its problems. `context` is the model's, by default its tokenizer's."""
    context = context or tokenizer.model_max_length
    limits = dict.fromkeys(SPLITS, context)
    limits["train"] = tokenized.max_length or context
    keys = {name: duplicate_keys(task.splits[name]) for name in SPLITS}
    train = tokenized.splits["train"]
    warnings = [
        *tokenized.notes,
        *_lengths(tokenized, limits, context),
        *_boundaries(task),
        *_unknown_tokens(train, tokenizer),
    ]
    return DataAudit(
        splits={name: _summarise(tokenized.splits[name], keys[name], limits[name]) for name in SPLITS},
        examples=[_show(train, at, tokenizer) for at in range(min(_EXAMPLES_SHOWN, len(train)))],
        problems=[*_example_problems(task, metrics, keys), *(Problem("warning", each) for each in warnings)],
    )


def audit_examples(task: Task, metrics: Sequence[Metric]) -> list[Problem]:
    """The problems that show without a tokenizer. Only the test split needs to have rows."""
    return _example_problems(task, metrics, {name: duplicate_keys(task.splits[name]) for name in SPLITS})


def _example_problems(
    task: Task, metrics: Sequence[Metric], keys: dict[SplitName, list[bytes]]
) -> list[Problem]:
    warnings = [
        *_leaked_target(task),
        *task.notes,
        *task.overlaps,
        *_duplicates(task, keys),
        *_labels(task),
        *_hidden_characters(task),
        *_unsuited_metrics(task, metrics),
    ]
    rejected = [problem for metric in metrics for problem in _rejected(task, metric)]
    return [*rejected, *(Problem("warning", message) for message in warnings)]


def _summarise(split: TokenizedSplit, keys: list[bytes], limit: int) -> SplitSummary:
    tokens, trained = int(split.lengths.sum()), split.count_trained()
    return SplitSummary(
        rows=len(split),
        tokens=tokens,
        min_tokens=int(split.lengths.min()),
        median_tokens=float(np.median(split.lengths)),
        max_tokens=int(split.lengths.max()),
        trained_tokens=trained,
        trained_share=trained / tokens,
        too_long=len(_longer_than(limit, split)),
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


def _leaked_target(task: Task) -> Iterator[str]:
    if leaks_target(task.splits["train"], task.prompt_format.pieces or ()):
        yield (
            "The target is in its own prompt, at the same place in nearly every training row, so a model "
            "that copies it scores well. Take it out of data.prompt or of the prompt's column."
        )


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
        if repeated and name == "train":
            yield f"Duplicates of an earlier row: {cite(repeated, name)}. Each copy is trained on."
        if conflicting:
            yield f"Duplicate prompts with a different target: {cite(conflicting, name)}."


def _labels(task: Task) -> Iterator[str]:
    train = task.splits["train"]
    references = [answer_of(example) for example in train]
    if not train or not are_labels(references):
        return
    spellings: dict[str, list[str]] = {}
    for target in dict.fromkeys(without_thinking(example.target) for example in train):
        spellings.setdefault(normalise(target), []).append(target)
    held_out = {
        name: [normalise(without_thinking(each.reference)) for each in task.splits[name]] for name in HELD_OUT
    }
    counts = Counter(map(normalise, references))
    largest = max(counts.values())
    # What only a row or two of the training data say may be no label at all, but someone's text.
    classes = {
        label
        for label, rows in Counter(chain(counts.elements(), *held_out.values())).items()
        if rows >= FEWEST_ROWS_OF_A_CLASS
    }

    mixed = [each for label, each in spellings.items() if len(each) > 1 and label in classes]
    if mixed:
        ways = "; ".join(" and ".join(map(ascii, each)) for each in mixed[:3])
        yield f"Training labels are spelled in several ways: {ways}. Choose one."
    if len(counts) == 1:
        yield f"Every training row has the label {references[0]!r}, so there is nothing to tell apart."

    thin = {label: rows for label, rows in counts.most_common()[::-1] if rows < min(_THIN_ROWS, largest / 5)}
    if named := [
        f"{spellings[label][0].strip()!r} ({rows})" for label, rows in thin.items() if label in classes
    ]:
        yield f"Thin classes, with few training rows to learn from: {listed(named, _LABELS_NAMED)}."
    rare = {target for label in counts.keys() - classes for target in spellings[label]}
    if ids := [example.id for example in train if without_thinking(example.target) in rare]:
        yield f"Targets too rare to be in every split: {cite(ids, 'train')}. Correct them or add rows."

    for name, labels in held_out.items():
        if unseen := [
            each for each, label in zip(task.splits[name], labels, strict=True) if label not in counts
        ]:
            # Rows that were held out come from the training file, and are as private as it is.
            shown = [] if task.sources[name]["carved"] else unseen
            names = list(dict.fromkeys(repr(answer_of(example)[:60]) for example in shown))
            which = f": {listed(names, _LABELS_NAMED)}" if names else ""
            yield f"Unseen labels, which train lacks{which}, in {cite([each.id for each in unseen], name)}."


def _lengths(tokenized: Tokenized, limits: dict[SplitName, int], context: int) -> Iterator[str]:
    for name, split in tokenized.splits.items():
        if not (long := _longer_than(limits[name], split)):
            continue
        limit = (
            f"train.max_length of {limits[name]}"
            if limits[name] < context
            else f"the model's {context:,} tokens"
        )
        if name != "train":
            outcome = "They lose the start of the prompt, so that the answer has room, and are scored so"
        elif tokenized.max_length:
            endless = int((split.lengths - split.prompt_lengths < split.target_lengths).sum())
            outcome = f"They were cut, and {endless:,} lost the end of the target with its stop token"
        else:
            outcome = "Set train.max_length"
        yield (
            f"Too long for {limit}: {cite(long, name)}. {outcome}. "
            f"The longest has {split.uncut_lengths.max():,} tokens."
        )


def _longer_than(limit: int, split: TokenizedSplit) -> list[str]:
    """The ids of the rows that had more tokens than the limit."""
    return [split.ids[int(at)] for at in np.flatnonzero(split.uncut_lengths > limit)]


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
    """Warn where many rows hold invisible characters. Those come from an export, and are not met in use."""
    examples = task.splits["train"][:_ROWS_SKIMMED]
    texts = {example.id: example.prompt + example.target for example in examples}
    odd = [row for row, text in texts.items() if _HIDDEN.search(text) or not is_normalized("NFC", text)]
    if len(odd) > len(examples) / 10:
        yield (
            f"No-break spaces, decomposed accents or control codes are in {cite(odd, 'train')} of the "
            f"first {len(examples):,}. They are kept, and give other tokens than the text they look like."
        )


def _unknown_tokens(train: TokenizedSplit, tokenizer: "PreTrainedTokenizerBase") -> Iterator[str]:
    unknown = tokenizer.unk_token_id
    if unknown in (None, tokenizer.eos_token_id, tokenizer.bos_token_id):
        return
    if rows := [train.ids[at] for at in range(len(train)) if unknown in train.tokens(at)]:
        yield f"Text that the tokenizer can only write as {tokenizer.unk_token}: {cite(rows, 'train')}."


def _unsuited_metrics(task: Task, metrics: Sequence[Metric]) -> Iterator[str]:
    for metric in metrics:
        if metric.name == "f1" and task.labels:
            yield WORD_OVERLAP_ON_LABELS
        if metric.name == "macro-f1" and not task.labels and _are_all_different(task):
            yield "macro-f1 takes references for classes, and no two are the same. Consider `exact` or `f1`."
        if metric.name == "bleu" and max(len(words(each.reference)) for each in task.splits["test"]) < 4:
            yield "BLEU is 0 without runs of four words, and no test reference is that long. Consider `chrf`."


def _are_all_different(task: Task) -> bool:
    references = [example.reference for split in task.splits.values() for example in split]
    return len(set(references)) == len(references)


def _rejected(task: Task, metric: Metric) -> Iterator[Problem]:
    """Warn of references that score nothing against themselves, as no output is likely to do better."""
    if not metric.generates:
        return
    is_quick = metric.name in BUILT_IN_METRICS and metric.name not in _SLOW_METRICS
    most = _MOST_REFERENCES_JUDGED if is_quick else _MOST_REFERENCES_JUDGED_SLOWLY
    for name, examples in task.splits.items():
        judged = examples[:: math.ceil(len(examples) / most) or 1]
        try:
            rejected = [each.id for each in _scoring_nothing(judged, metric, task)]
        except InputError as error:
            yield Problem("error", str(error))
            return
        if rejected:
            among = f" of the {len(judged):,} tried" if len(judged) < len(examples) else ""
            yield Problem(
                "warning",
                f"The {metric.name} scorer rejects the reference itself in {cite(rejected, name)}{among}. "
                "Correct them or choose another metric.",
            )


def _scoring_nothing(examples: Sequence[Example], metric: Metric, task: Task) -> list[Example]:
    """A scorer's best may be 0, as a negated distance's is. An empty output then scores less."""

    def scores(examples: Sequence[Example], empty: bool = False) -> list[float]:
        answers = [
            Answer("" if empty else each.reference, (each.reference,), _as_json(each.fields))
            for each in examples
        ]
        return [found.score for found in metric.scores(answers, task.labels)] if answers else []

    low = [(each, own) for each, own in zip(examples, scores(examples), strict=True) if own <= 0]
    try:
        floors = scores([each for each, _ in low], empty=True)
    except InputError:  # The empty output is ours, so a scorer that cannot take it must not stop the study.
        floors = [0.0] * len(low)
    return [each for (each, own), floor in zip(low, floors, strict=True) if own <= floor]


def _as_json(fields: dict[str, Any]) -> Any:
    """A row as it is stored for scoring, where dates and the like are text."""
    return json.loads(json.dumps(fields, default=str))
