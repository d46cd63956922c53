"""Run the last layer's MLP only where a prediction is made. No later layer attends to the other tokens."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import Tensor

from tuneoff.model.loaded import LoadedModel
from tuneoff.model.patching import patch_forwards


def last_mlp(loaded: LoadedModel) -> list[Any]:
    """The module, or nothing where it has another name, or has experts whose router counts every token."""
    mlps = [layer.mlp for layer in loaded.text_layers[-1:] if hasattr(layer, "mlp")]
    return [mlp for mlp in mlps if not hasattr(mlp, "experts")]


def only_at(places: Tensor, mlps: list[Any]) -> AbstractContextManager[None]:
    """Beside these places, sorted and distinct, they give zeros. Keep it open through backward."""
    return patch_forwards(mlps, lambda mlp: partial(_forward, mlp.forward, places))


def _forward(forward: Callable[[Tensor], Tensor], places: Tensor, states_1TD: Tensor) -> Tensor:
    if len(places) == states_1TD.shape[1]:
        return forward(states_1TD)
    outputs_1ND = forward(states_1TD.index_select(1, places))
    return outputs_1ND.new_zeros(states_1TD.shape).index_copy(1, places, outputs_1ND)
