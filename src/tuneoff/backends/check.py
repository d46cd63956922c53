"""The start-up check: does the fast backend compute what the reference does, for this model and method?"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends.drafts import Drafter
from tuneoff.backends.fast_generation import PackedGeneration
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.interface import GenerationRequest, LossBackend
from tuneoff.backends.joint import JointLoss
from tuneoff.backends.recomputing import recomputing
from tuneoff.backends.reference import PaddedLoss
from tuneoff.backends.rounding import Expected, Reading
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loaded import LoadedModel

_SHARED_TOKENS = 3
_PROBE_LENGTHS = (7, 14, 10)
_SHORT_PROBES_TOKENS = 64
_BEYOND_WINDOW = 8
_CHANGED_TOKENS = 6
_SAME_LOSS = 1e-5
_LIMITS = (5, 2, 5)
_NEW_TOKENS = 3
_NUDGE_SHARE = 0.05
_NUDGE_FROM_ZERO = 0.01
_LOSS_SCALE = 256.0


def make_probes(loaded: LoadedModel, text: Ids, longest: int) -> list[Ids]:
    """The check's inputs: short sequences with a common prefix, and one beyond any sliding window in use."""
    window = getattr(loaded.config, "sliding_window", None) or 0
    lengths = [
        *_PROBE_LENGTHS,
        *([window + _BEYOND_WINDOW] if max(_PROBE_LENGTHS) <= window < longest else []),
    ]
    # It grows with the probes, since a prefix that saves too little is not shared, and would go unchecked.
    shared = _SHARED_TOKENS + sum(lengths) // 32
    tokens = np.resize(text, shared + sum(lengths))
    tails = np.split(tokens[shared:], np.cumsum(lengths)[:-1])
    # They part at once, so that how they are packed does not depend on the tokens that `_leak` changes.
    for place, tail in enumerate(tails):
        while any(tail[0] == earlier[0] for earlier in tails[:place]):
            tail[0] = (tail[0] + 1) % loaded.config.vocab_size
    return [np.concatenate([tokens[:shared], tail]) for tail in tails]


@contextmanager
def nudged(loaded: LoadedModel) -> Iterator[None]:
    """Move adapters off their initial values, where most compute nothing and would hide any fault."""
    adapted = loaded.model is not loaded.causal_lm
    weights = list(loaded.trainable.values()) if adapted else []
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


@contextmanager
def probing(loaded: LoadedModel) -> Iterator[None]:
    """Run the model without dropout, and within the memory that its training will be allowed."""
    was_training = loaded.model.training
    loaded.model.eval()  # Which also turns the model's own activation checkpointing off.
    try:
        checkpointed = any(layer.gradient_checkpointing for layer in loaded.layers)
        with recomputing(loaded, 1) if checkpointed else nullcontext():
            yield
    finally:
        loaded.model.train(was_training)


def loss_check(loaded: LoadedModel, probes: Sequence[Ids]) -> Callable[[LossBackend], str | None]:
    """Returns a function that says how a backend differs from the reference in a loss or any gradient."""
    short = _short_examples(probes)
    # A probe beyond a sliding window takes no gradients, and only its end can show the window.
    long = [Tokens(ids, np.arange(len(ids)) >= len(ids) - _BEYOND_WINDOW) for ids in probes[len(short) :]]

    def read(backend: LossBackend) -> list[Reading]:
        readings = _step_readings(loaded, backend, short) if loaded.trainable else []
        if long or not readings:
            losses = backend.losses([*short, *long]).split(len(short))
            readings += [{"losses": part} for part in losses]
        return readings

    # Short probes are not padded to a long one.
    expected = Expected(
        loaded, partial(read, PaddedLoss(loaded, max(*map(len, short), _SHORT_PROBES_TOKENS)))
    )
    return lambda backend: expected.mismatch(read(backend)) or _leak(loaded, backend, probes)


def _short_examples(probes: Sequence[Ids]) -> list[Tokens]:
    """The short probes as examples. The first token, an attention sink with noisy logits, is left out."""
    return [Tokens(ids, np.arange(len(ids)) > 1) for ids in probes[: len(_PROBE_LENGTHS)]]


def _leak(loaded: LoadedModel, backend: LossBackend, probes: Sequence[Ids]) -> str | None:
    """Say so if an example's loss moves when only its neighbours' tokens change.

    In 16 bits rounding can hide a small leak, but on the same shapes it repeats exactly. That does not hold
    for experts, whose batches follow the tokens, or for int8, which picks outliers from all of them.
    """
    has_experts = any("experts" in name for name, _ in loaded.model.named_modules())
    if loaded.compute_dtype == torch.float32 or has_experts or loaded.is_int8:
        return None

    def changed(example: Tokens) -> Tokens:
        ending = np.arange(len(example)) >= len(example) - _CHANGED_TOKENS
        return Tokens((example.ids + ending) % loaded.config.vocab_size, example.trained)

    first, middle, last = _short_examples(probes)
    loss = backend.losses([changed(first), middle, changed(last)])[1]
    moved = abs(loss / backend.losses([first, middle, last])[1] - 1)
    return None if moved <= _SAME_LOSS else f"an example's loss differs by {moved:.3%} with its neighbours"


def joint_mismatch(single: PackedLoss, joint: JointLoss, probes: Sequence[Ids]) -> str | None:
    """Say how the model's own weights fare otherwise beside a second copy than they do alone."""
    loaded, examples = single.loaded, _short_examples(probes)
    copies: list[dict[str, Tensor]] = [
        {name: 2 * weight.detach() for name, weight in loaded.trainable.items()},
        dict(loaded.trainable),
    ]
    expected = Expected(loaded, partial(_step_readings, loaded, single, examples))
    return expected.mismatch(
        _loss_and_gradients(loaded, lambda: joint.backward_each(copies, examples)[0][-1])
    )


def _step_readings(loaded: LoadedModel, backend: LossBackend, examples: list[Tokens]) -> list[Reading]:
    scale = _LOSS_SCALE if loaded.compute_dtype == torch.float16 else 1.0
    return _loss_and_gradients(loaded, lambda: backend.backward(examples, lambda loss: loss * scale)[0])


@torch.enable_grad()
def _loss_and_gradients(loaded: LoadedModel, backward: Callable[[], Tensor]) -> list[Reading]:
    try:
        loss = backward()
        gradients = {
            f"gradients of {name}": torch.zeros_like(weight) if weight.grad is None else weight.grad
            for name, weight in loaded.trainable.items()
        }
        return [{"losses": loss}, gradients]
    finally:
        loaded.model.zero_grad()


@torch.no_grad()
def generation_mismatch(loaded: LoadedModel, probes: Sequence[Ids], fast: PackedGeneration) -> str | None:
    """Compare logits with a plain forward pass. Tokens alone could not tell a near-tie from a fault."""
    fed = [probe.tolist() for probe in probes]
    seen: list[list[Tensor]] = [[] for _ in probes]

    def observe(index: int, position: int, inputs: list[int], logits: Tensor) -> None:
        fed[index][position:] = inputs
        seen[index][position + 1 - len(probes[index]) :] = logits

    def plain(ids: list[int], count: int) -> Tensor:
        with loaded.autocast():
            output = loaded.model(input_ids=loaded.tensor([ids]), logits_to_keep=count, use_cache=False)
        return output.logits[0]  # type: ignore[no-any-return]

    # With fewer slots than probes, one must take over another's.
    watched = dataclasses.replace(fast, batch_size=2, drafter=_AlwaysDrafting, observe=observe)
    requests = [GenerationRequest(probe, limit) for probe, limit in zip(probes, cycle(_LIMITS))]
    list(watched.generate(requests, lambda new: len(new) == _NEW_TOKENS))
    expected = Expected(loaded, lambda: _read_logits(list(map(plain, fed, map(len, seen)))))
    packed = PackedLoss(loaded, fast.micro_batch_tokens, fast.varlen)  # Prompts are packed in the same way.
    return expected.mismatch(_read_logits(list(map(torch.stack, seen)))) or _leak(loaded, packed, probes)


class _AlwaysDrafting(Drafter):
    def draft(self) -> list[int]:
        return self._tokens[:2]


def _read_logits(logits: list[Tensor]) -> list[Reading]:
    """Each probe's logits, and then how they all vary with the text, which is the part that a leak moves."""
    # An offset common to all tokens changes no choice, and GPT-2's is large enough to hide a fault.
    centred = [each.float() - each.float().mean(-1, keepdim=True) for each in logits]
    together = torch.cat(centred)
    return [{"logits": each} for each in (*centred, together - together.mean(0))]
