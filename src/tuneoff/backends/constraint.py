"""Constrained decoding, as both backends do it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tuneoff.backends.interface import GenerationRequest

# An option such as `min_new_tokens` may have ruled out every allowed token, and one must still be written.
_LOWEST_SCORE = -1e4


def constrained(scores_NV: Tensor, rows: Sequence[tuple[GenerationRequest, Sequence[int]]]) -> Tensor:
    """The scores, with -inf for each token that may not follow a row's new tokens."""
    allowed = [request.allowed(new) if request.allowed else () for request, new in rows]
    width, device = scores_NV.shape[1], scores_NV.device
    # A tokenizer may have more tokens than its model.
    places = [row * width + token for row, tokens in enumerate(allowed) for token in tokens if token < width]
    kept_NV = torch.tensor([not tokens for tokens in allowed], device=device)[:, None].repeat(1, width)
    kept_NV.view(-1)[places] = True
    return torch.where(kept_NV, scores_NV.clamp(min=_LOWEST_SCORE), -torch.inf)


def forced_tokens(request: GenerationRequest, new: Sequence[int]) -> list[int]:
    """The next tokens, as far as the constraint leaves no choice."""
    forced: list[int] = []
    while request.allowed and len(tokens := request.allowed([*new, *forced])) == 1:
        forced += tokens
    return forced
