"""Counting a model's parameters, and reports of them."""

import math
from collections import Counter
from dataclasses import dataclass

import torch
from torch import nn

from tuneoff.files import StrPath
from tuneoff.telemetry.console import format_bytes
from tuneoff.toolkit.text import report, table


@dataclass(frozen=True)
class ParameterCount:
    total: int
    trainable: int
    embedding: int

    @property
    def trainable_share(self) -> float:
        """The trainable share from 0 to 1, and 0 for a model without parameters."""
        return self.trainable / self.total if self.total else 0.0


def count_parameters(model: nn.Module) -> ParameterCount:
    """Count a model's parameters. Tied weights count once, and 4-bit ones as many as they stand for."""
    parameters = set(model.parameters())
    embeddings = {
        parameter for module in model.modules() if is_lookup(module) for parameter in module.parameters(False)
    }
    return ParameterCount(
        total=sum(map(weight_count, parameters)),
        trainable=sum(weight_count(parameter) for parameter in parameters if parameter.requires_grad),
        embedding=sum(map(weight_count, embeddings)),
    )


def parameter_report(model: nn.Module, path: StrPath | None = None) -> str:
    """The totals, then each trainable tensor's name, shape and count. Also written to `path`, if given."""
    rows = [
        (name, str(list(_true_shape(parameter))), f"{weight_count(parameter):,}")
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    ]
    listing = (
        table([("trainable tensor", "shape", "count"), *rows], "<<>") if rows else ["Nothing is trainable."]
    )
    return report([*_totals(model), "", *listing], path)


def model_summary(model: nn.Module, path: StrPath | None = None) -> str:
    """The totals, the weights' size by type and device, and the layers. Also written to `path`, if given."""
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for parameter in model.parameters():
        quantized = getattr(parameter, "quant_state", None)
        kind = quantized.quant_type if quantized else str(parameter.dtype).removeprefix("torch.")
        counts[kind, str(parameter.device)] += weight_count(parameter)
        sizes[kind, str(parameter.device)] += parameter.nbytes
    rows = [(*key, f"{count:,}", format_bytes(sizes[key])) for key, count in counts.items()]
    storage = table([("dtype", "device", "count", "size"), *rows], "<<>>")
    return report([type(model).__name__, *_totals(model), "", *storage, "", str(model)], path)


def weight_count(parameter: torch.Tensor) -> int:
    return math.prod(_true_shape(parameter))


def is_lookup(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding | nn.EmbeddingBag)


def _true_shape(parameter: torch.Tensor) -> torch.Size:
    """A weight's shape before any packing: bitsandbytes stores 4-bit weights flat."""
    return getattr(getattr(parameter, "quant_state", None), "shape", None) or parameter.shape


def _totals(model: nn.Module) -> list[str]:
    count = count_parameters(model)
    rows = [
        ("parameters", f"{count.total:,}", ""),
        ("trainable", f"{count.trainable:,}", f"{100 * count.trainable_share:.4g}%"),
        ("embedding", f"{count.embedding:,}", ""),
    ]
    return table(rows, "<><")
