"""Few-shot prompts: training examples with their answers, as a prefix that all test prompts share."""

import os.path
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, count

from tuneoff.tasks.examples import Chat, Completion, Example, Filled
from tuneoff.tasks.splits import answer_of, text_key
from tuneoff.tasks.task import Task

MOST_SHOTS = 1000
DEFAULT_SHOT_TOKENS = 2048
_DEFAULT_SHOTS = 16
_DEFAULT_SHOTS_OF_A_LABEL = 2
# What a chat template, or the break between two shots, may add to each turn.
_TOKENS_OF_A_TURN = 8

CountTokens = Callable[[str], int]


def draw_shots(task: Task, shots: int | None) -> list[Example]:
    """A fixed random sample of the training examples. On a label task, the labels take turns."""
    drawn = sorted(task.splits["train"], key=lambda example: text_key(f"shot {example.id}"))
    if task.labels:
        turns: Counter[str] = Counter()

        def turn(example: Example) -> int:
            turns[label := answer_of(example)] += 1
            return turns[label]

        drawn.sort(key=turn)
    return drawn[: shots or max(_DEFAULT_SHOTS, _DEFAULT_SHOTS_OF_A_LABEL * len(task.labels))]


def shots_within(shots: Sequence[Example], tokens: int, count_tokens: CountTokens) -> list[Example]:
    """As many of the first shots as fit in so many tokens, passing over any that would not fit alone."""
    said_once = len(_instruction(shots))

    def size(shot: Example) -> int:
        if isinstance(shot, Chat):
            return sum(count_tokens(turn.text) + _TOKENS_OF_A_TURN for turn in _conversation(shot).turns)
        return count_tokens(shot.prompt[said_once:]) + count_tokens(shot.target + _separator(shots))

    sizes = {at: length for at, shot in enumerate(shots) if (length := size(shot)) <= tokens}
    return [shots[at] for at, total in zip(sizes, accumulate(sizes.values()), strict=True) if total <= tokens]


def with_shots(task: Task, shots: Sequence[Example]) -> Task:
    """The task with these shots before every test prompt. They are all that it has of the other splits."""
    test = task.splits["test"]
    said_once, separator = len(_instruction([*shots, *test])), _separator(task.splits["train"])
    turns = [
        replace(turn, trained=False)
        for shot in shots
        if isinstance(shot, Chat)
        for turn in _conversation(shot).turns
    ]
    texts = [
        piece
        for shot in shots
        if isinstance(shot, Completion)
        for piece in (*_split(shot.prompt_pieces, said_once)[1], "", *shot.target_pieces, separator)
    ]

    def prompted(example: Example) -> Example:
        if isinstance(example, Chat):
            own = _conversation(example).turns
            return replace(example, turns=(*example.turns[: -len(own)], *turns, *own))
        instruction, question = _split(example.prompt_pieces, said_once)
        return replace(example, prompt_pieces=(*instruction, "", *texts, *question))

    return task.with_splits(train=shots, validation=shots[:1], test=[prompted(example) for example in test])


def stop_after_answer(task: Task) -> tuple[str, ...]:
    """What separates the shots of a text prompt. A base model writes it too, and then invents a question."""
    return () if task.prompt_format.chat else (_separator(task.splits["train"]),)


def _separator(examples: Sequence[Example]) -> str:
    """The shortest run of blank lines that no target holds."""
    runs = ("\n" * breaks for breaks in count(2))
    return next(run for run in runs if not any(run in example.target for example in examples))


def _instruction(examples: Sequence[Example]) -> str:
    """The whole lines with which all text prompts begin, short of one that only introduces a field."""
    if len(examples) < 2 or not all(isinstance(example, Completion) for example in examples):
        return ""
    common = os.path.commonprefix([example.prompt for example in examples])  # noqa: RUF071 (text)
    paragraphs, blank_line, _ = common.rpartition("\n\n")
    return paragraphs + blank_line or common[: common.rstrip("\n").rfind("\n") + 1]


def _split(pieces: Filled, at: int) -> tuple[Filled, Filled]:
    """The text before and after a position, each still with its values at odd places."""
    ends = list(accumulate(map(len, pieces)))
    cuts = [max(at - (end - len(piece)), 0) for piece, end in zip(pieces, ends, strict=True)]
    return (
        tuple(piece[:cut] for piece, cut in zip(pieces, cuts, strict=True)),
        tuple(piece[cut:] for piece, cut in zip(pieces, cuts, strict=True)),
    )


def _conversation(chat: Chat) -> Chat:
    """The chat without its opening system turn."""
    return replace(chat, turns=chat.turns[chat.turns[0].role == "system" :])
