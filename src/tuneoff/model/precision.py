"""Choose the types that a run stores and computes in, and find out whether float16 can hold a model."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from tuneoff.errors import InputError, import_extra
from tuneoff.model.examples import Ids
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.optimizers import optimizer_name
from tuneoff.model.quantization import preload_bitsandbytes
from tuneoff.spec import ModelSettings, TrainSettings
from tuneoff.toolkit import best_device, fast_dtype

_HALF_TYPES = ("bfloat16", "float16")
_FIRST_WITH_TENSOR_CORES = (7, 0)
# Training and other examples may still raise an activation, so half of the range is kept spare.
_LARGEST_SAFE_ACTIVATION = torch.finfo(torch.float16).max / 2


def fastest_type(device: torch.device) -> str:
    """The name of the type that the device trains fastest in. A T4 or a V100 has only float16."""
    if fast_dtype(device) == torch.bfloat16:
        return "bfloat16"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FIRST_WITH_TENSOR_CORES:
        return "float16"
    return "float32"


def settle_precision(
    model: ModelSettings, train: TrainSettings, *, trains_all: bool
) -> tuple[ModelSettings, TrainSettings]:
    """Replace each `auto` dtype and `amp` with what this machine's device is fast at."""
    device = best_device()
    fastest = fastest_type(device)
    asked = model.compute_dtype if model.is_quantized else model.dtype
    computed = fastest if asked == "auto" else asked
    if model.is_quantized:
        preload_bitsandbytes()
        import_extra("bitsandbytes", "quant")
        if trains_all:
            raise InputError(
                f"{model.dtype} weights cannot train. Give full fine-tuning `model: {{dtype: auto}}`."
            )
        # For int8 the default stands for float32, and run ids leave defaults out.
        types = {"compute_dtype": "auto" if (model.dtype, computed) == ("int8", "float32") else computed}
    else:
        # Small updates vanish in 16-bit weights, which would handicap full fine-tuning alone.
        types = {"dtype": "float32" if asked == "auto" and trains_all else computed, "compute_dtype": "auto"}

    amp: str | bool = train.amp
    if amp == "auto":
        amp = computed in _HALF_TYPES and computed
    elif amp is True:
        amp = "bfloat16" if fastest == "bfloat16" or device.type == "cpu" else "float16"
    return (
        model.model_copy(update=types),
        train.model_copy(update={"amp": amp, "optimizer": optimizer_name(train.optimizer)}),
    )


@torch.no_grad()
def float16_overflow(loaded: LoadedModel, sequences: Sequence[Ids]) -> str | None:
    """Say where the model's activations on these sequences outgrow float16, if they do.

    A model that was trained in bfloat16, such as Gemma 3, may use that type's far wider range.
    """
    peaks: list[tuple[str, Tensor]] = []

    def watch(name: str, output: Any) -> None:
        states = output[0] if isinstance(output, tuple) and output else output
        if isinstance(states, Tensor) and states.dtype == torch.float16 and states.numel():
            peaks.append((name, states.abs().max()))

    with ExitStack() as hooks, loaded.autocast():
        for name, module in loaded.model.named_modules():
            hooks.enter_context(module.register_forward_hook(lambda _, __, out, name=name: watch(name, out)))
        for sequence in sequences:
            loaded.model(input_ids=loaded.tensor(sequence[None]), use_cache=False)
    # Written so that NaN counts as too large.
    too_large = (name for name, peak in peaks if not peak <= _LARGEST_SAFE_ACTIVATION)
    return next((f"the output of {name} is too large for float16" for name in too_large), None)
