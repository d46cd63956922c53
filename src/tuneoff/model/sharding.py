"""FSDP2: each process keeps a part of every layer's weights, gradients and optimizer state.

Embeddings and the output head stay whole in every process, because the fast backend calls the head
as often as its own examples need, and a sharded one would wait for the other processes each time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from tuneoff.errors import InputError
from tuneoff.model.loaded import LoadedModel
from tuneoff.spec import TrainSpec

_NEED_WHOLE_MATRICES = ("lora-fa", "riemannian")


def validate_sharding(loaded: LoadedModel, spec: TrainSpec) -> None:
    quirks = loaded.quirks
    obstacles = {
        f"{spec.model.dtype} weights cannot be split": spec.model.is_quantized,
        "this optimizer reads whole matrices": spec.train.optimizer in _NEED_WHOLE_MATRICES,
        "this method reads whole matrices between passes": bool(
            quirks.own_penalty or quirks.extra_penalty or quirks.after_update
        ),
        "this model has no layers that transformers marks as such": not loaded.layers,
    }
    for obstacle, found in obstacles.items():
        if found:
            raise InputError(f"train.sharding: {obstacle}, so fsdp will not do. Use ddp.")


def shard(loaded: LoadedModel, processes: int) -> None:
    """Make an optimizer only afterwards: the layers get new parameters."""
    mesh = mesh_of(loaded.device, processes)
    uses = Counter(weight for _, weight in loaded.model.named_parameters(remove_duplicate=False))
    # What several layers share, such as VB-LoRA's bank, can belong to none of them.
    whole = {weight for weight, count in uses.items() if count > 1 or weight.ndim == 0}
    for layer in loaded.layers:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True, ignored_params=whole)


def mesh_of(device: torch.device, processes: int) -> DeviceMesh:
    return init_device_mesh(device.type, (processes,))


@contextmanager
def outer_layers_only(loaded: LoadedModel) -> Iterator[None]:
    """For the start-up check, where all the gradients might not fit. The first layer's pass through all."""
    inner = [weight for layer in loaded.layers[1:-1] for weight in layer.parameters() if weight.requires_grad]
    for weight in inner:
        weight.requires_grad = False
    try:
        yield
    finally:
        for weight in inner:
            weight.requires_grad = True


@contextmanager
def gathered(loaded: LoadedModel) -> Iterator[None]:
    """Within the block each process has all the weights, and can evaluate at its own pace."""
    layers = [layer for layer in loaded.layers if isinstance(layer, FSDPModule)]
    for layer in layers:
        layer.set_reshard_after_forward(False)
        layer.unshard()
    try:
        yield
    finally:
        for layer in layers:
            layer.set_reshard_after_forward(True)
            layer.reshard()


def whole_state_dict(model: Any) -> dict[str, Any]:
    return {
        name: value.full_tensor().cpu() if isinstance(value, DTensor) else value
        for name, value in model.state_dict().items()
    }


def by_kind(weights: Iterable[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The whole weights and the sharded ones. No kernel takes both kinds at once."""
    weights = list(weights)
    return (
        [weight for weight in weights if not isinstance(weight, DTensor)],
        [weight for weight in weights if isinstance(weight, DTensor)],
    )


def separate_kinds(optimizer: Optimizer) -> None:
    for group in list(optimizer.param_groups):
        whole, sharded = by_kind(group["params"])
        if whole and sharded:
            group["params"] = whole
            optimizer.add_param_group(group | {"params": sharded})


def gradient_norm(weights: Iterable[Tensor]) -> Tensor:
    kinds = by_kind(weight.grad for weight in weights if weight.grad is not None)
    norms = [torch.nn.utils.get_total_norm(kind) for kind in kinds if kind]
    return torch.nn.utils.get_total_norm(
        [norm.full_tensor() if isinstance(norm, DTensor) else norm for norm in norms]
    )
