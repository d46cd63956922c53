"""Which layers and processors can have a faster kernel than torch's own, which on x86 is MKL's."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tuneoff.model.loaded import LoadedModel
from tuneoff.toolkit import device_name


def linear_layers(loaded: LoadedModel) -> list[Any]:
    """The plain linear layers, if the model computes in float32 on an x86 CPU."""
    on_x86 = loaded.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available() and loaded.compute_dtype == torch.float32):
        return []
    layers: list[Any] = [layer for layer in loaded.model.modules() if type(layer) in (nn.Linear, Conv1D)]
    return [layer for layer in layers if layer.weight.dtype == torch.float32 and layer.weight.numel()]


def weight_of(layer: Any) -> Tensor:
    """The layer's weight as [outputs, inputs]."""
    return layer.weight.T if type(layer) is Conv1D else layer.weight  # type: ignore[no-any-return]


@cache
def amd_capability() -> str | None:
    """AVX2 or AVX512 on AMD's processors, for which MKL is not tuned, and None on others.

    Timing the kernels on the spot would let noise pick one, and with it the last bits of a run's weights.
    """
    return torch.backends.cpu.get_cpu_capability() if "AMD" in device_name("cpu") else None
