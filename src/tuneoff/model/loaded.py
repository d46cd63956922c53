"""A loaded model, with the few facts that running it takes."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from tuneoff.model.methods.quirks import Quirks


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    """A transformers causal language model, bare or wrapped by PEFT."""
    amp_dtype: torch.dtype | None = None
    quirks: Quirks = field(default_factory=Quirks)

    @property
    def causal_lm(self) -> Any:
        """The transformers model inside any wrapper. Adapters on its layers still apply."""
        return self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model

    @property
    def config(self) -> Any:
        return self.causal_lm.config.get_text_config()

    @property
    def device(self) -> torch.device:
        return next(self.causal_lm.parameters()).device  # type: ignore[no-any-return]

    @property
    def compute_dtype(self) -> torch.dtype:
        """The coarsest type in which products are computed."""
        quantization = getattr(self.causal_lm.config, "quantization_config", None)
        if getattr(quantization, "load_in_4bit", False):
            return self.amp_dtype or quantization.bnb_4bit_compute_dtype  # type: ignore[union-attr]
        return self.amp_dtype or self.causal_lm.dtype

    @property
    def is_int8(self) -> bool:
        return getattr(self.causal_lm, "is_loaded_in_8bit", False)

    @property
    def context_length(self) -> int | None:
        positions = getattr(self.config, "max_position_embeddings", None)
        return positions - self.quirks.virtual_tokens if positions else None

    @property
    def layers(self) -> list[Any]:
        return [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]

    @property
    def text_layers(self) -> list[Any]:
        """The decoder's layers, without those of a vision tower, which never run."""
        of_text = set(self.causal_lm.get_decoder().modules())
        return [layer for layer in self.layers if layer in of_text]

    @property
    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.amp_dtype, enabled=self.amp_dtype is not None)

    def tensor(self, values: Any) -> Tensor:
        """Send values to the device, without waiting for the work queued on it where that is safe.

        CUDA has read the values when the call returns. MPS reads them later, when they may have been freed.
        """
        device = self.device
        return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=device.type == "cuda")
