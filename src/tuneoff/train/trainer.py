"""The one training loop. It knows neither which method it trains nor which backend it runs on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuneoff.backends import LossBackend
from tuneoff.errors import TuneoffError
from tuneoff.model import sharding
from tuneoff.model.examples import Tokens, step_order, steps_per_epoch
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.masters import NO_MASTERS, Masters
from tuneoff.model.methods.state import load_method_state, method_state
from tuneoff.model.optimizers import make_optimizer, make_schedule
from tuneoff.spec import TrainSpec
from tuneoff.tasks import TokenizedSplit
from tuneoff.toolkit import seed_everything
from tuneoff.train.distributed import SINGLE_PROCESS, Distributed

_LONGEST_LOG_INTERVAL = 10
_FEWEST_LOG_ROWS = 25


def log_interval(steps: int) -> int:
    """The steps in a row of a run's log. A short run has fewer, so that its curve has enough points."""
    return min(max(steps // _FEWEST_LOG_ROWS, 1), _LONGEST_LOG_INTERVAL)


class DivergedError(TuneoffError):
    """The loss stopped being a number."""


def diverged_by(step: int) -> DivergedError:
    return DivergedError(f"The loss was no longer finite by step {step}. Try a lower learning rate.")


class Trainer:
    """Trains a model a step at a time. The data and the randomness of a step follow from its number.

    Args:
        pass_tokens: the tokens in a pass, under FSDP, where all processes must make equally many passes.
        masters: what the optimizer updates in the weights' place. By default, float32 copies where needed.
    """

    def __init__(
        self,
        loaded: LoadedModel,
        backend: LossBackend,
        split: TokenizedSplit,
        spec: TrainSpec,
        dist: Distributed = SINGLE_PROCESS,
        pass_tokens: int | None = None,
        masters: Masters | None = None,
    ) -> None:
        self.loaded = loaded
        self.backend = backend
        self.split = split
        self.spec = spec
        self.dist = dist
        self.pass_tokens = pass_tokens
        self.masters = masters or (Masters(loaded.trainable.values()) if spec.has_masters else NO_MASTERS)
        self.optimizer = make_optimizer(loaded.model, spec.train, spec.lr, self.masters)
        sharding.separate_kinds(self.optimizer)
        self.weights = loaded.trainable  # Only now, since making the optimizer may freeze some.
        self.updated = {name: self.masters.of(weight) for name, weight in self.weights.items()}
        self.schedule = make_schedule(self.optimizer, spec.train, spec.steps)
        scaled = _needs_loss_scaling(loaded, self.updated.values())
        self.scaler = torch.amp.GradScaler(loaded.device.type, enabled=scaled)
        self.step = 0

    def steps(self, until: int) -> Iterator[dict[str, Any]]:
        """Train up to this step, yielding what a Recorder should be told of each."""
        interval = log_interval(self.spec.steps)
        # Kept on the device, and read only when the recorder waits for the device anyway.
        all_finite = torch.ones((), dtype=torch.bool, device=self.loaded.device)
        for indices in self.batches(until):
            try:
                measures = self.take_step(indices)
            except RuntimeError:
                # Some methods raise at weights that are not finite, before the loss can show it.
                if self.dist.size > 1 or all(weight.isfinite().all() for weight in self.weights.values()):
                    raise
                raise diverged_by(self.step + 1) from None
            all_finite &= measures["loss"].isfinite()
            yield measures
            if (self.step % interval == 0 or self.step == until) and self.dist.any([not all_finite])[0]:
                raise diverged_by(self.step)

    def batches(self, until: int) -> Iterator[list[int]]:
        """The indices of each step's examples, from the next step up to this one."""
        settings = self.spec.train
        order = step_order(self.split.lengths, settings.batch_size, self.spec.seed, settings.bucket_factor)
        return (indices.tolist() for indices in islice(order, self.step, until))

    def examples(self, indices: Sequence[int]) -> list[Tokens]:
        return [Tokens.of(self.split, index).tail(self.loaded.context_length) for index in indices]

    def take_step(self, indices: Sequence[int]) -> dict[str, Any]:
        examples, scaler = self.examples(indices), self.scaler
        measures = self._compute_gradients(examples)
        # The scaler would skip a step that overflows, and candidates would no longer see the same examples.
        while (overflowed := self._overflowed()) and scaler.get_scale() > 1:
            scaler.update(scaler.get_scale() / 2)
            self.optimizer.zero_grad()
            measures = self._compute_gradients(examples)
        return measures | self.update(overflowed=overflowed)

    def prepare_pass(self) -> None:
        """Put the model and the random state as the next step needs them."""
        if not self.loaded.model.training:
            self.loaded.model.train()
        seed_everything(_step_seed(self.spec.seed, self.step + 1, self.dist.rank))

    def update(self, *, overflowed: bool = False) -> dict[str, float]:
        """End a step whose gradients are there. Returns its learning rate and epoch."""
        settings, weights = self.spec.train, list(self.updated.values())
        self.step += 1
        if settings.clip_norm:
            norm = sharding.gradient_norm(weights)
            for kind in sharding.by_kind(weights):
                torch.nn.utils.clip_grads_with_norm_(kind, settings.clip_norm, norm)
        self.scaler.step(self.optimizer)
        self.masters.write_back()
        if self.loaded.quirks.after_update and not overflowed:
            self.loaded.quirks.after_update(self.step)
        self.scaler.update()
        self.optimizer.zero_grad()
        lr = float(self.schedule.get_last_lr()[0])
        self.schedule.step()
        return {"lr": lr, "epoch": self.step / steps_per_epoch(len(self.split), settings.batch_size)}

    def _compute_gradients(self, examples: list[Tokens]) -> dict[str, Any]:
        """Leave the step's unscaled gradients on the weights that are updated, and return its measures."""
        self.prepare_pass()
        measures = self._backward(examples)
        if self.loaded.quirks.extra_penalty:
            penalty = self.loaded.quirks.extra_penalty()
            self.scaler.scale(penalty).backward()
            measures["loss"] += penalty.detach()
        self.masters.take_gradients()
        whole, _ = sharding.by_kind(list(self.updated.values()))
        self.dist.average_gradients(whole)
        self.scaler.unscale_(self.optimizer)
        return measures

    def _overflowed(self) -> bool:
        """Whether the scaled gradients left float16's range."""
        return self.scaler.is_enabled() and not sharding.gradient_norm(list(self.updated.values())).isfinite()

    def _backward(self, examples: list[Tokens]) -> dict[str, Any]:
        """Gradients whose mean over all processes is the step's, and the measures of this process's part."""
        dist, tokens = self.dist, sum(map(len, examples))
        parts = dist.shard_step(examples, math.ceil(tokens / (dist.size * (self.pass_tokens or tokens))))
        own = [example for part in parts for example in part]
        loss, computed = torch.zeros((), device=self.loaded.device), 0
        for part in parts:
            weight = dist.size * _trained(part) / _trained(examples)
            # A process with nothing to do still makes its pass, at no weight, since the others wait for it.
            part_loss, part_computed = self.backend.backward(
                part or examples[:1],
                lambda loss, weight=weight: self.scaler.scale(loss * weight),  # type: ignore[misc]
            )
            loss += part_loss * (_trained(part) / (_trained(own) or 1))
            computed += part_computed
        return measures_of(own, loss, computed)

    def state_dict(self, *, to_train_on: bool = True) -> dict[str, Any]:
        model = self.loaded.model
        state = {
            "step": self.step,
            "weights": {name: weight.detach() for name, weight in self.updated.items()},
            "frozen": [name for name, weight in self.weights.items() if not weight.requires_grad],
            "buffers": dict(model.named_buffers()),
            "method": method_state(model),
        }
        # Before the first step they hold nothing, and after the last nothing needs them.
        if to_train_on and 0 < self.step < self.spec.steps:
            state |= {name: part.state_dict() for name, part in self._machinery().items()}
        return state

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        model = self.loaded.model
        self.step = state["step"]
        for name, weight in self.weights.items():
            self.updated[name].copy_(state["weights"][name])
            weight.requires_grad_(name not in state["frozen"])
            weight.grad = None
        self.masters.write_back()
        for name, buffer in model.named_buffers():
            buffer.copy_(state["buffers"][name])
        load_method_state(model, state["method"])
        for name, part in self._machinery().items():
            if name in state:
                part.load_state_dict(state[name])

    def _machinery(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer, "schedule": self.schedule, "scaler": self.scaler}


def measures_of(examples: Sequence[Tokens], loss: Tensor, computed_tokens: int) -> dict[str, Any]:
    return {
        "loss": loss,
        "samples": len(examples),
        "tokens": sum(map(len, examples)),
        "trained_tokens": _trained(examples),
        "computed_tokens": computed_tokens,
    }


def _trained(examples: Sequence[Tokens]) -> int:
    return sum(example.trained_count for example in examples)


def _step_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def _needs_loss_scaling(loaded: LoadedModel, updated: Iterable[Tensor]) -> bool:
    """float16 gradients underflow unless scaled, and only float32 weights can be unscaled again."""
    in_float32 = all(weight.dtype == torch.float32 for weight in updated)
    return loaded.compute_dtype == torch.float16 and in_float32
