"""RMSNorm as one CUDA kernel. transformers spells it out as eight, most of them on float32 copies."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forwards


def has_fused_norms(loaded: LoadedModel) -> bool:
    return loaded.device.type == "cuda" and bool(fusable_norms(loaded))


def fusable_norms(loaded: LoadedModel) -> list[Any]:
    """The norms that look like Llama's. The start-up check finds out whether they compute the same."""
    return [
        module
        for module in loaded.causal_lm.get_decoder().modules()
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")
    ]


def fused(norms: list[Any]) -> AbstractContextManager[None]:
    """Run these norms as one kernel. Keep it open through backward, which may recompute layers."""
    return patch_forwards(norms, lambda norm: partial(_rms_norm, norm))


def _rms_norm(norm: Any, states: Tensor) -> Tensor:
    # The kernel sums in float32 by itself, so autocast's copy to that type would only take time.
    dtype = torch.promote_types(states.dtype, norm.weight.dtype)
    with torch.autocast(states.device.type, enabled=False):
        return F.rms_norm(states.to(dtype), norm.weight.shape, norm.weight.to(dtype), norm.variance_epsilon)
