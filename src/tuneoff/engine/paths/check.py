"""The start-up check: does the fast path compute what the reference does, on this very model and method?"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from tuneoff.engine.examples import Ids, Tokens
from tuneoff.engine.paths.drafts import Drafter
from tuneoff.engine.paths.fast_generation import PackedGeneration
from tuneoff.engine.paths.interface import LossPath, Request
from tuneoff.engine.trainee import Trainee

_SHARED_TOKENS = 3
_PROBE_LENGTHS = (7, 14, 10)
_LIMITS = (5, 2, 5)
_NEW_TOKENS = 3
_NUDGE_SHARE = 0.05
_NUDGE_FROM_ZERO = 0.01
# Relative errors. On SmolLM2 and distilgpt2, bfloat16 rounding reached 0.11 and a leak was 0.23 or more.
_FLOAT32_TOLERANCE = 2e-3
_COARSE_TOLERANCE = 0.15
_LOSS_SCALE = 256.0


def make_probes(trainee: Trainee, text: Ids, longest: int) -> list[Ids]:
    """Short sequences of real text that start alike, and one beyond a window that the data outruns."""
    window = getattr(trainee.config, "sliding_window", None) or 0
    lengths = [*_PROBE_LENGTHS, *([window + 8] if max(_PROBE_LENGTHS) <= window < longest else [])]
    # It grows with the probes, since a prefix that saves too little is not shared, and would go unchecked.
    shared = _SHARED_TOKENS + sum(lengths) // 64
    tokens = np.resize(text, shared + sum(lengths))
    tails = np.split(tokens[shared:], np.cumsum(lengths)[:-1])
    return [np.concatenate([tokens[:shared], tail]) for tail in tails]


@contextmanager
def nudged(trainee: Trainee) -> Iterator[None]:
    """Move adapters off their initial values, where most compute nothing and would hide any fault."""
    adapted = trainee.model is not trainee.causal_lm
    weights = list(trainee.trainable.values()) if adapted else []
    saved = [weight.detach().to("cpu", copy=True) for weight in weights]
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight, own in zip(weights, saved, strict=True):
            size = float(own.abs().mean()) * _NUDGE_SHARE if own.any() else _NUDGE_FROM_ZERO
            weight.add_((torch.randn(own.shape, generator=random) * size).to(weight))
    try:
        yield
    finally:
        with torch.no_grad():
            for weight, own in zip(weights, saved, strict=True):
                weight.copy_(own)


def loss_mismatch(trainee: Trainee, fast: LossPath, reference: LossPath, probes: Sequence[Ids]) -> str | None:
    """How the two paths differ in the loss or in any trainable gradient, if they do."""
    examples = [Tokens.all_trained(probe) for probe in probes]
    tolerance = _tolerance(trainee)
    if not trainee.trainable:
        return _differs("losses", fast.losses(examples), reference.losses(examples), tolerance / 10)
    expected_loss, expected = _loss_and_gradients(trainee, reference, examples)
    loss, found = _loss_and_gradients(trainee, fast, examples)
    # A gradient that is nearly zero is all rounding, so each is judged against a typical one as well.
    typical = torch.stack([gradient.float().norm() for gradient in expected.values()]).square().mean().sqrt()
    differences = (
        _differs(f"gradients of {name}", found[name], expected[name], tolerance, typical) for name in found
    )
    return _differs("losses", loss, expected_loss, tolerance / 10) or next(filter(None, differences), None)


@torch.enable_grad()
def _loss_and_gradients(
    trainee: Trainee, path: LossPath, examples: list[Tokens]
) -> tuple[Tensor, dict[str, Tensor]]:
    scale = _LOSS_SCALE if trainee.compute_dtype == torch.float16 else 1.0
    try:
        loss, _ = path.backward(examples, lambda loss: loss * scale)
        weights = trainee.trainable.items()
        return loss, {name: torch.zeros_like(w) if w.grad is None else w.grad for name, w in weights}
    finally:
        trainee.model.zero_grad()


@torch.no_grad()
def generation_mismatch(trainee: Trainee, fast: PackedGeneration, probes: Sequence[Ids]) -> str | None:
    """Compare logits with a plain forward pass. Tokens alone could not tell a near-tie from a fault."""
    fed = [probe.tolist() for probe in probes]
    seen: list[list[Tensor]] = [[] for _ in probes]

    def observe(index: int, position: int, inputs: list[int], logits: Tensor) -> None:
        fed[index][position:] = inputs
        seen[index][position + 1 - len(probes[index]) :] = logits

    # With fewer slots than probes, one must take over another's.
    watched = dataclasses.replace(fast, batch_size=2, drafter=_AlwaysGuessing, observe=observe)
    requests = [Request(probe, limit) for probe, limit in zip(probes, cycle(_LIMITS))]
    list(watched.generate(requests, lambda new: len(new) == _NEW_TOKENS))
    for ids, logits in zip(fed, seen, strict=True):
        with trainee.autocast():
            expected = trainee.model(input_ids=trainee.tensor([ids]), use_cache=False).logits[
                0, -len(logits) :
            ]
        if difference := _differs(
            "logits", _centred(torch.stack(logits)), _centred(expected), _tolerance(trainee)
        ):
            return difference
    return None


class _AlwaysGuessing(Drafter):
    def guesses(self) -> list[int]:
        return self._tokens[:2]


def _centred(logits: Tensor) -> Tensor:
    """An offset common to all logits changes no choice, and GPT-2's is large enough to hide a fault."""
    return logits.float() - logits.float().mean(-1, keepdim=True)


def _tolerance(trainee: Trainee) -> float:
    exact = trainee.compute_dtype == torch.float32 and not getattr(
        trainee.causal_lm, "is_loaded_in_8bit", False
    )
    return _FLOAT32_TOLERANCE if exact else _COARSE_TOLERANCE


def _differs(
    what: str, found: Tensor, expected: Tensor, tolerance: float, floor: Tensor | float = 0
) -> str | None:
    error, size = (found.float() - expected.float()).norm(), expected.float().norm() + floor
    return None if error <= tolerance * size else f"the {what} differ by {float(error / size):.1%}"
