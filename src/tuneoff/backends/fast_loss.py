"""The fast backend for losses: packed rows, and logits only where there is a target, a chunk at a time."""

import dataclasses
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends.attention import packed_attention
from tuneoff.backends.column_parallel import column_parallel, splittable_layers
from tuneoff.backends.interface import Scale, within_budget
from tuneoff.backends.last_layer import last_mlp, only_at
from tuneoff.backends.norms import fusable_norms, fused
from tuneoff.backends.onednn import slow_layers, through_onednn
from tuneoff.backends.packing import Pack, prefix_order, shared_lengths
from tuneoff.backends.recomputing import recomputing
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import returning

_CHUNK_LOGITS_ON_CPU = 1 << 24
_CHUNK_LOGITS_ELSEWHERE = 1 << 27
_FEWEST_CHUNK_ROWS = 64
_FEWEST_TOKENS_WHEN_RECOMPUTING = 32


@dataclass(frozen=True)
class Targets:
    """The predictions that a pack must make. Examples that share a prefix share those within it."""

    places: Ids
    """Where in the row each distinct prediction is made."""
    tokens: Ids
    """What each should predict."""
    picks: Ids
    """For each trained token of each example, which prediction it is."""
    owners: Ids
    """For each trained token, the index of its example."""


@dataclass(frozen=True)
class PackedLoss:
    loaded: LoadedModel
    micro_batch_tokens: int
    varlen: bool = False
    recompute: bool = False
    """Whether an example longer than a micro-batch must keep to its memory, at a cost in time."""
    onednn: bool = False
    split_columns: bool = False
    fused_norms: bool = False
    short_last_layer: bool = False
    compiled: bool = False
    """Whether the decoder's layers will be compiled, so that their kernels are not ours to choose."""

    def backward(self, examples: Sequence[Tokens], scale: Scale) -> tuple[Tensor, int]:
        trained = sum(example.trained_count for example in examples)
        total = torch.zeros((), device=self.loaded.device)
        computed = 0
        for pack, targets in self._packs(examples):
            with self._kernels(targets):
                total = total + self._backward(pack, targets, trained, scale)
            computed += len(pack.ids)
        if self.loaded.quirks.own_penalty:
            with self.loaded.autocast():
                penalty = self.loaded.quirks.own_penalty()
            scale(penalty).backward()
            total += penalty.detach()
        return total, computed

    def _backward(self, pack: Pack, targets: Targets, trained: int, scale: Scale) -> Tensor:
        """Add one pack's gradients and return its loss. A graph kept beyond this would fragment memory."""
        weights_N = self.loaded.tensor((np.bincount(targets.picks) / trained).astype(np.float32))
        excess = 1 - self.micro_batch_tokens / len(pack.ids)
        with recomputing(self.loaded, excess) if self.recompute and excess > 0 else nullcontext():
            output, hidden_ND = self._hidden_states(pack, targets)
        # Each chunk's logits are freed before the next is made. The layers then run backward once.
        losses, gradients = [], []
        for chunk in self._chunks(targets):
            cut_off = hidden_ND[..., chunk, :].detach().requires_grad_()
            loss = (self._token_losses(output, cut_off, targets.tokens[chunk]) * weights_N[chunk]).sum(-1)
            scale(loss.sum()).backward()
            losses.append(loss.detach())
            gradients.append(cut_off.grad)
        if hidden_ND.requires_grad:
            hidden_ND.backward(torch.cat(gradients, dim=-2))  # type: ignore[arg-type]
        return torch.stack(losses).sum(0)

    @torch.no_grad()
    def losses(self, examples: Sequence[Tokens]) -> Tensor:
        losses = torch.zeros(len(examples), device=self.loaded.device)
        for pack, targets in self._packs(examples):
            with self._kernels(targets):
                output, hidden_ND = self._hidden_states(pack, targets)
                chunks = self._chunks(targets)
                losses_N = torch.cat(
                    [self._token_losses(output, hidden_ND[c], targets.tokens[c]) for c in chunks]
                )
            owners, picks = self.loaded.tensor(targets.owners), self.loaded.tensor(targets.picks)
            losses.index_add_(0, owners, losses_N[picks])
        return losses

    @property
    def logits_at_once(self) -> int:
        most = _CHUNK_LOGITS_ON_CPU if self.loaded.device.type == "cpu" else _CHUNK_LOGITS_ELSEWHERE
        # Logits shrink with the micro-batch, so that one setting governs the memory of both.
        rows = max(self.micro_batch_tokens // 3, _FEWEST_CHUNK_ROWS)
        return min(most, rows * int(self.loaded.config.vocab_size))

    def within(self, tokens: int) -> "PackedLoss":
        return dataclasses.replace(self, micro_batch_tokens=tokens, recompute=True)

    def fewest_tokens(self, examples: Sequence[Tokens]) -> int:
        return min(_FEWEST_TOKENS_WHEN_RECOMPUTING, *map(len, examples))

    @contextmanager
    def _kernels(self, targets: Targets) -> Iterator[None]:
        norms, slow, splittable, mlps = self._patched_modules
        with (
            packed_attention(self.loaded.causal_lm),
            fused(norms),
            through_onednn(slow),
            column_parallel(splittable),
            only_at(self.loaded.tensor(np.unique(targets.places)), mlps),
        ):
            yield

    @cached_property
    def _patched_modules(self) -> tuple[list[Any], ...]:
        return (
            fusable_norms(self.loaded) if self.fused_norms else [],
            slow_layers(self.loaded, compiled=self.compiled) if self.onednn else [],
            splittable_layers(self.loaded) if self.split_columns else [],
            last_mlp(self.loaded) if self.short_last_layer else [],
        )

    def _packs(self, examples: Sequence[Tokens]) -> Iterator[tuple[Pack, Targets]]:
        # The last target predicts nothing, so neither it nor what follows goes through the model.
        inputs = [example.ids[: np.flatnonzero(example.trained)[-1]] for example in examples]
        order = prefix_order(inputs)
        for run in _even_runs([inputs[index] for index in order], self.micro_batch_tokens):
            indices = [order[place] for place in run]
            pack = Pack([inputs[index] for index in indices], self.loaded, self.varlen)
            yield pack, _targets(pack, {index: examples[index] for index in indices})

    def _hidden_states(self, pack: Pack, targets: Targets) -> tuple[Any, Tensor]:
        """The decoder's output, and its states where a prediction is made.

        The whole wrapped model is called, so that whatever a method does around its layers happens.
        """
        outputs: list[Any] = []
        decoder = self.loaded.causal_lm.get_decoder()
        nothing = torch.empty(1, 0, self.loaded.config.vocab_size, device=self.loaded.device)
        with (
            decoder.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)),
            returning(self.loaded.causal_lm.get_output_embeddings(), nothing),
            self.loaded.autocast(),
        ):
            self.loaded.model(
                input_ids=self.loaded.tensor(pack.ids[None]),
                position_ids=self.loaded.tensor(pack.positions[None]),
                use_cache=False,
                layout=pack,
            )
        output = outputs[-1]
        return output, output.last_hidden_state[0].index_select(0, self.loaded.tensor(targets.places))

    def _token_losses(self, output: Any, hidden_ND: Tensor, tokens: Ids) -> Tensor:
        tokens_N = self.loaded.tensor(tokens)
        logits_NV = self._logits(output, tokens_N, hidden_ND).float()
        return _CrossEntropy.apply(logits_NV, tokens_N.expand(logits_NV.shape[:-1]))  # type: ignore[no-any-return]

    def _logits(self, output: Any, tokens_N: Tensor, hidden_ND: Tensor) -> Tensor:
        """The model's own code makes them, since it may scale, cap or adapt them."""
        causal_lm = self.loaded.causal_lm
        states = dataclasses.replace(output, last_hidden_state=hidden_ND[None])
        with returning(causal_lm.get_decoder(), states), self.loaded.autocast():
            return causal_lm(input_ids=tokens_N[None], use_cache=False).logits.squeeze(0)  # type: ignore[no-any-return]

    def _chunks(self, targets: Targets) -> list[slice]:
        rows = self.logits_at_once // self.loaded.config.vocab_size
        count = len(targets.places)
        chunks = -(-count // max(rows, 1))
        size = -(-count // chunks)
        return [slice(start, start + size) for start in range(0, count, size)]


def _even_runs(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    """Cut sequences into the fewest packs that fit the budget, of about equal size: a small one is slow."""

    def tokens(run: list[int]) -> int:
        return shared[run[0]] + ends[run[-1] + 1] - ends[run[0]]

    def groups(most: int) -> list[list[int]]:
        return list(within_budget(range(len(sequences)), lambda run: tokens(run) <= most))

    shared = shared_lengths(sequences)
    ends = list(accumulate((len(ids) - own for ids, own in zip(sequences, shared, strict=True)), initial=0))
    budget = min(budget, ends[-1])
    fewest = len(groups(budget))
    return groups(bisect_left(range(budget), True, key=lambda most: len(groups(most)) <= fewest))


class _CrossEntropy(torch.autograd.Function):
    """Each row's cross-entropy. torch's own backward pass makes two more tensors of the logits' size."""

    @staticmethod
    def forward(context: Any, logits_NV: Tensor, tokens_N: Tensor) -> Tensor:
        logs_NV = logits_NV.log_softmax(-1)
        context.save_for_backward(logs_NV, tokens_N)
        return -logs_NV.gather(-1, tokens_N[..., None])[..., 0]

    @staticmethod
    def backward(context: Any, gradient_N: Tensor) -> tuple[Tensor, None]:
        logs_NV, tokens_N = context.saved_tensors
        weights_N1 = gradient_N[..., None]
        return logs_NV.exp_().mul_(weights_N1).scatter_add_(-1, tokens_N[..., None], -weights_N1), None


def _targets(pack: Pack, examples: dict[int, Tokens]) -> Targets:
    places, tokens, owners = [], [], []
    for sequence, (index, example) in enumerate(examples.items()):
        trained = np.flatnonzero(example.trained)
        places.append(pack.places[sequence][trained - 1])
        tokens.append(example.ids[trained])
        owners.append(np.full(len(trained), index))
    pairs = np.stack([np.concatenate(places), np.concatenate(tokens)])
    distinct, picks = np.unique(pairs, axis=1, return_inverse=True)
    return Targets(distinct[0], distinct[1], picks.reshape(-1), np.concatenate(owners))
