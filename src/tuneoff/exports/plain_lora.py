"""PiSSA and OLoRA take their starting point out of the base weights. Give it back through the adapter.

They train W - s·B0·A0 + s·B·A, which is W + s·[B, -B0]·[A; A0]: ordinary LoRA of twice the rank, on
untouched weights. Any server can load that, and nothing depends on repeating a decomposition.
"""

from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from tuneoff.exports.trained import Trained
from tuneoff.model.loading import load_model
from tuneoff.model.methods.configure import wrap
from tuneoff.toolkit import best_device, seed_everything

_SUBTRACTING = ("pissa", "olora")


def _start(config: dict[str, Any]) -> str:
    return str(config.get("init_lora_weights")).lower()


def alters_base(config: dict[str, Any]) -> bool:
    """Whether PEFT changes the base weights as it loads an adapter of this configuration."""
    return _start(config).startswith((*_SUBTRACTING, "loftq")) or bool(config.get("kasa_config"))


def can_be_plain(config: dict[str, Any], trained: Trained) -> bool:
    """Whether the adapter can become ordinary LoRA. Not on quantised weights, which were rounded again."""
    subtracts = _start(config).startswith(_SUBTRACTING)
    return subtracts and not trained.is_quantized and not config.get("kasa_config")


def make_plain(folder: Path, config: dict[str, Any], trained: Trained) -> dict[str, Any]:
    """Rewrite the weights in `folder`, and return the configuration that goes with them."""
    spec = trained.spec
    bare = load_model(spec.model, best_device())
    seed_everything(spec.seed)  # The fast decomposition is random.
    start = get_peft_model_state_dict(wrap(bare, spec.method, spec.model), save_embedding_layers=False)

    path = folder / "adapter_model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    for name, weight in weights.items():
        if name.endswith(("lora_A.weight", "lora_embedding_A")):
            weights[name] = torch.cat([weight, start[name].to(weight)], dim=0)
        elif name.endswith(("lora_B.weight", "lora_embedding_B")):
            weights[name] = torch.cat([weight, -start[name].to(weight)], dim=1)
    save_file(weights, path, metadata={"format": "pt"})

    growth = 2**0.5 if config["use_rslora"] else 2  # Which keeps the scale s as it was.
    return config | {
        "init_lora_weights": True,
        "r": 2 * config["r"],
        "lora_alpha": growth * config["lora_alpha"],
        "rank_pattern": {name: 2 * rank for name, rank in config["rank_pattern"].items()},
        "alpha_pattern": {name: growth * alpha for name, alpha in config["alpha_pattern"].items()},
    }
