"""The Recorder, for transformers' Trainer and the trainers built on it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.telemetry import Recorder, TrainState
from tuneoff.toolkit.flops import flops_if_known

__all__ = ["MonitorCallback"]

_IGNORED_LABEL = -100
# The entry of the Trainer's own state, and so of its checkpoints, that holds our totals.
_STATE_KEY = "tuneoff"


class MonitorCallback(TrainerCallback):  # type: ignore[misc]
    """Writes a Recorder's log from `Trainer(..., callbacks=[MonitorCallback("metrics.jsonl")])`.

    Further keywords, such as `sinks`, go to the Recorder, which is `self.recorder` once training begins.

    Callbacks are shown neither the batch nor a step's loss, and are not told when an evaluation or a save
    begins. So while training lasts, this one wraps the Trainer's methods that do those things. It only
    watches them: arguments, logs and results stay as they would be without it.
    """

    def __init__(
        self, path: StrPath, run_name: str | None = None, log_interval: int = 10, **options: Any
    ) -> None:
        self._options = {"path": path, "run_name": run_name, "log_interval": log_interval, **options}
        self.recorder = Recorder(**self._options)  # Bad options are refused now, not when training begins.
        self._training = ExitStack()
        self._starting = ExitStack()
        self._values: dict[str, Any] = {}
        self._active = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training.close()  # In case an earlier `train` failed outside its epochs.
        self._trainer = trainer = _calling_trainer()
        found = {
            "device": str(args.device),
            "total_steps": state.max_steps,
            # For data without a length, the Trainer sets the number of epochs to the largest integer.
            "total_epochs": state.num_train_epochs if state.num_train_epochs <= state.max_steps else None,
            "state": _resumed_state(state),
        }
        merged = {
            "run_name": self._options["run_name"] or args.run_name,
            "settings": {**args.to_dict(), **(self._options.get("settings") or {})},
        }
        self.recorder = self._training.enter_context(Recorder(**(found | self._options | merged)))
        for owner, name, wrapper in (
            (trainer, "_run_epoch", self._closing_on_error),
            (trainer, "training_step", self._micro_batch),
            (trainer, "evaluate", self._in_phase("evaluate")),
            (trainer, "_save_checkpoint", self._save),
            (trainer.callback_handler, "on_save", self._in_phase("save")),
        ):
            self._training.enter_context(_wrapping(owner, name, wrapper))
        # Starting the loader's workers and skipping the batches before a resume are no step's work.
        self._training.push(self._starting)
        self._starting.enter_context(self.recorder.phase("start"))
        self._values, self._active = {}, True

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._values["lr"] = kwargs["optimizer"].param_groups[0]["lr"]

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        values, self._values = self._values, {}
        if args.world_size > 1:
            # The Trainer scales each rank's loss so that only the mean over ranks is a loss per token.
            values["loss"] = self._trainer.accelerator.reduce(values["loss"], "mean")
        self.recorder.step(epoch=state.epoch, **values)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._active:
            self.recorder.log(**kwargs["metrics"])

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._active = False
        self._training.close()

    def _closing_on_error(self, run_epoch: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run an epoch, and close the Recorder if it fails. No callback is told of an error."""
        try:
            return run_epoch(*args, **kwargs)
        except BaseException:
            self._active = False
            with self._training:
                raise

    def _micro_batch(
        self, training_step: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._starting.close()
        counts = _count(inputs, self._trainer.model) if isinstance(inputs, Mapping) else {}
        if self.recorder.flops_per_token is None and "tokens" in counts:
            length = counts["computed_tokens"] // max(int(counts["samples"]), 1)
            self.recorder.flops_per_token = flops_if_known(self._trainer.model, length) or 0.0
        loss = training_step(model, inputs, *args, **kwargs)
        # Each micro-batch's loss is already divided so that the step's loss is their sum.
        for key, value in {**counts, "accumulation_steps": 1, "loss": loss.detach().float()}.items():
            self._values[key] = self._values.get(key, 0) + value
        return loss

    def _save(self, save_checkpoint: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._trainer.args.world_size > 1:
            self.recorder.flush()
        with self.recorder.phase("save"):
            self._trainer.state.stateful_callbacks[_STATE_KEY] = self.recorder.state.to_dict()
            return save_checkpoint(*args, **kwargs)

    def _in_phase(self, name: str) -> Callable[..., Any]:
        def measured(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            self._starting.close()
            with self.recorder.phase(name):
                return method(*args, **kwargs)

        return measured


def _calling_trainer() -> Any:
    """Find the Trainer on the call stack, since a callback is given everything but that."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), Trainer):
            return caller
        frame = frame.f_back
    raise InputError("MonitorCallback works inside a Trainer. In a loop of your own, use a Recorder.")


@contextmanager
def _wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Send calls of one object's method through `wrapper(method, ...)`."""
    method, own = getattr(owner, name), name in vars(owner)

    @wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(owner, name, wrapped)
    try:
        yield
    finally:
        if own:
            setattr(owner, name, method)
        else:
            vars(owner).pop(name, None)


def _resumed_state(state: Any) -> TrainState:
    saved = state.stateful_callbacks.get(_STATE_KEY)
    if saved and saved["steps"] == state.global_step:
        return TrainState.from_dict(saved)
    # A new run, or a checkpoint that was made without this callback.
    return TrainState(steps=state.global_step, epoch=state.epoch or 0, tokens=state.num_input_tokens_seen)


def _count(inputs: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """A micro-batch's counts, left as tensors where reading them would wait for the device."""
    ids = inputs.get("input_ids")
    if not isinstance(ids, torch.Tensor):
        rows = next((len(value) for value in inputs.values() if getattr(value, "ndim", 0)), None)
        return {} if rows is None else {"samples": rows}

    counts: dict[str, Any] = {"samples": len(ids), "tokens": ids.numel(), "computed_tokens": ids.numel()}
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    if mask is not None and mask.shape == ids.shape:
        counts["tokens"] = mask.count_nonzero()
    elif positions is not None and positions.shape == ids.shape:  # Several examples packed into each row.
        counts["samples"] = (positions == 0).sum()

    labels = inputs.get("labels")
    if inputs.get("shift_labels") is not None:
        counts["trained_tokens"] = (inputs["shift_labels"] != _IGNORED_LABEL).sum()
    elif isinstance(labels, torch.Tensor) and labels.ndim == 2 and not labels.is_floating_point():
        # A causal model has nothing to predict its first token from.
        causal = hasattr(model, "generate") and not model.config.is_encoder_decoder
        counts["trained_tokens"] = (labels[:, int(causal) :] != _IGNORED_LABEL).sum()
    return counts
