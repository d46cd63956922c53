"""The one training loop. It knows neither which method it trains nor which path it runs on."""

from collections.abc import Callable
from itertools import islice

import torch
from torch.optim import Optimizer

from tuneoff.engine.examples import Tokens, step_order, steps_per_epoch
from tuneoff.engine.optimizers import make_schedule
from tuneoff.engine.paths import LossPath
from tuneoff.engine.trainee import Trainee
from tuneoff.errors import TuneoffError
from tuneoff.spec import TrainSettings
from tuneoff.tasks import TokenizedSplit
from tuneoff.telemetry import Recorder

LOG_INTERVAL = 10


class DivergedError(TuneoffError):
    """The loss stopped being a number."""


def train(
    trainee: Trainee,
    path: LossPath,
    optimizer: Optimizer,
    split: TokenizedSplit,
    settings: TrainSettings,
    *,
    steps: int,
    seed: int,
    recorder: Recorder,
    after_step: Callable[[int], None] = lambda _: None,
) -> None:
    weights = list(trainee.trainable.values())
    schedule = make_schedule(optimizer, settings, steps)
    scaler = torch.amp.GradScaler(trainee.device.type, enabled=_needs_loss_scaling(trainee))
    order = step_order(split.lengths, settings.batch_size, seed, settings.bucket_factor)
    # Kept on the device, and read only when the recorder waits for the device anyway.
    all_finite = torch.ones((), dtype=torch.bool, device=trainee.device)

    trainee.model.train()
    for step, indices in enumerate(islice(order, steps), start=1):
        examples = [Tokens.of(split, index).tail(trainee.context_length) for index in indices]
        loss, computed_tokens = path.backward(examples, scaler.scale)
        if trainee.quirks.extra_penalty:
            penalty = trainee.quirks.extra_penalty()
            scaler.scale(penalty).backward()
            loss = loss + penalty.detach()

        scaler.unscale_(optimizer)
        if settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(weights, settings.clip_norm)
        scaler.step(optimizer)
        if trainee.quirks.after_update and not (scaler.is_enabled() and _overflowed(weights)):
            trainee.quirks.after_update(step)
        scaler.update()
        optimizer.zero_grad()

        recorder.step(
            loss=loss,
            samples=len(examples),
            tokens=sum(map(len, examples)),
            trained_tokens=sum(example.trained_count for example in examples),
            computed_tokens=computed_tokens,
            lr=schedule.get_last_lr()[0],
            epoch=step / steps_per_epoch(len(split), settings.batch_size),
        )
        schedule.step()
        all_finite &= loss.isfinite()
        if (step % LOG_INTERVAL == 0 or step == steps) and not all_finite:
            raise DivergedError(f"The loss was no longer finite by step {step}. Try a lower rate.")
        after_step(step)


def _needs_loss_scaling(trainee: Trainee) -> bool:
    """float16 gradients underflow unless scaled, and only float32 weights can be unscaled again."""
    in_float32 = all(weight.dtype == torch.float32 for weight in trainee.trainable.values())
    return trainee.compute_dtype == torch.float16 and in_float32


def _overflowed(weights: list[torch.nn.Parameter]) -> bool:
    """The scaler skips such a step, and a method must not rank its weights by those gradients."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return not torch.nn.utils.get_total_norm(gradients).isfinite()
