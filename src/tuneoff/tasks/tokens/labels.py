"""The labels of a task as tokens, for `generate.constrain: labels`."""

import numpy as np

from tuneoff.tasks.tokens.files import TokenizedSplit


def label_tokens(split: TokenizedSplit) -> tuple[tuple[int, ...], ...]:
    """The split's distinct targets, sorted, each with its stop token. Truncated ones are left out."""
    starts = split.prompt_lengths
    whole = np.flatnonzero(split.lengths - starts == split.target_lengths).tolist()
    return tuple(sorted({tuple(split.tokens(index)[starts[index] :].tolist()) for index in whole}))
