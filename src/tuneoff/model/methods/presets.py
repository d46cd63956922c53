"""Presets: a method's options and learning rate under one name, sized to the model's layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from tuneoff.spec import Options

DEFAULT_LR = 1e-3
"""The starting learning rate of a PEFT type that has no preset."""
_GATES = ("gate", "router", "router.proj")
# Gemma 3n reads the weights of these 4-wide layers directly, past any adapter.
_STREAM_MIXERS = ("correction_coefs", "prediction_coefs")
# Mamba's kernels read these weights and never call their layers, so PEFT refuses LoRA on them.
_MAMBA_MODELS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
_READ_BY_MAMBA = ("out_proj", "dt_proj")


def linear_shapes(model: Any) -> dict[str, tuple[int, int]]:
    """The input and output width of each linear layer but the output head, by its dotted name."""
    head = model.get_output_embeddings()
    return {
        name: (module.in_features, module.out_features)
        if isinstance(module, nn.Linear)
        else (module.nx, module.nf)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head
    }


@dataclass(frozen=True)
class Sizing:
    """Sizes a preset's options from the model's skeleton, the run's length and the user's own options."""

    model: Any
    steps: int
    given: Options

    def number(self, option: str, default: int) -> int:
        value = self.given.get(option)
        return value if isinstance(value, int) else default

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """The layers to adapt. The gates that choose among experts are too narrow for many methods."""
        left_out = _GATES if "target_modules" in self.given else _GATES + _STREAM_MIXERS
        shapes = linear_shapes(self.model)
        return {name: shape for name, shape in shapes.items() if not name.endswith(left_out)}

    @property
    def targets(self) -> Options:
        """The `target_modules` of every preset. PEFT's `all-linear` has fused experts for LoRA alone."""
        fused = any("experts" in name and weight.ndim == 3 for name, weight in self.model.named_parameters())
        if fused or self.shapes != linear_shapes(self.model):
            return {"target_modules": [*sorted(set(map(_kind, self.shapes)))]}
        return {"target_modules": "all-linear"}

    @property
    def lora_targets(self) -> Options:
        """`targets`, without the layers on which PEFT refuses LoRA and AdaLoRA."""
        if self.model.config.model_type not in _MAMBA_MODELS:
            return self.targets
        kinds = {_kind(name) for name in self.shapes if not name.endswith(_READ_BY_MAMBA)}
        return {"target_modules": [*sorted(kinds)]}

    def rank(self, wanted: int) -> int:
        """`wanted`, capped at a typical layer's width, so that one narrow layer does not lower it."""
        return min(wanted, median_low(min(shape) for shape in self.shapes.values()))

    def strict_rank(self, wanted: int) -> int:
        """`wanted`, capped at the narrowest layer's width, for the methods that cannot exceed them."""
        return min(wanted, *(min(shape) for shape in self.shapes.values()))

    def block(self, wanted: int) -> int:
        """The largest divisor of `wanted` that divides every layer's widths."""
        return math.gcd(wanted, *(width for shape in self.shapes.values() for width in shape))


@dataclass(frozen=True)
class Preset:
    peft_type: str | None
    lr: float
    summary: str
    options: Callable[[Sizing], Options] = lambda _: {}
    model: Options = field(default_factory=dict)
    train: Options = field(default_factory=dict)


def _lora(**extra: Any) -> Callable[[Sizing], Options]:
    def options(sizing: Sizing) -> Options:
        rank = sizing.number("r", sizing.rank(16))
        return sizing.lora_targets | {"r": rank, "lora_alpha": 2 * rank} | extra

    return options


def _pissa(sizing: Sizing) -> Options:
    rank = sizing.number("r", sizing.strict_rank(16))
    return sizing.lora_targets | {"r": rank, "lora_alpha": rank, "init_lora_weights": "pissa"}


def _rslora(sizing: Sizing) -> Options:
    # At rank 16 this is LoRA's scale of 2; at other ranks it follows the square root, as rsLoRA intends.
    return _lora(use_rslora=True)(sizing) | {"lora_alpha": 8}


def _adalora(sizing: Sizing) -> Options:
    rank = sizing.number("target_r", max(sizing.number("init_r", sizing.rank(24)) * 2 // 3, 1))
    steps = sizing.number("total_step", sizing.steps)
    schedule: Options = {"tinit": steps // 10, "tfinal": steps * 3 // 10, "deltaT": max(steps // 100, 1)}
    ranks: Options = {"target_r": rank, "init_r": math.ceil(rank * 1.5), "lora_alpha": 2 * rank}
    return sizing.lora_targets | ranks | schedule


def _lycoris(rank: int) -> Callable[[Sizing], Options]:
    def options(sizing: Sizing) -> Options:
        fitted = sizing.number("r", sizing.rank(rank))
        return sizing.targets | {"r": fitted, "alpha": 2 * fitted}

    return options


def _ia3(sizing: Sizing) -> Options:
    """Scale every linear layer: the outputs of most, and the input of the MLP's down projection."""
    if "target_modules" in sizing.given:
        return {"feedforward_modules": _narrowing(sizing, among=sizing.given["target_modules"])}
    targets = sorted({_kind(name) for name in sizing.shapes})
    return {"target_modules": list(targets), "feedforward_modules": _narrowing(sizing, among=targets)}


def _narrowing(sizing: Sizing, among: Any) -> Any:
    widest = max(inputs for inputs, _ in sizing.shapes.values())
    kinds = {_kind(name) for name, (inputs, outputs) in sizing.shapes.items() if inputs == widest > outputs}
    if not isinstance(among, list):
        return sorted(kinds) if among == "all-linear" else None
    return [name for name in among if any(f".{kind}".endswith(f".{name}") for kind in kinds)]


def _kind(name: str) -> str:
    """A layer's last two names, as `mlp.up_proj`. One would not tell GPT-2's two `c_proj` apart."""
    *owner, own = name.split(".")[-2:]
    return ".".join([*(part for part in owner if not part.isdigit()), own])


def _norms(sizing: Sizing) -> Options:
    norms = {
        name.rpartition(".")[2]
        for name, module in sizing.model.named_modules()
        if "norm" in type(module).__name__.lower() and any(True for _ in module.parameters(recurse=False))
    }
    return {"target_modules": list(sorted(norms))}  # noqa: C413 (a list of JSON values, not of str)


def _oft(sizing: Sizing) -> Options:
    return sizing.targets | {"oft_block_size": 0 if "r" in sizing.given else sizing.block(32)}


def _blocks(option: str, size: int) -> Callable[[Sizing], Options]:
    return lambda sizing: sizing.targets | {option: sizing.block(size)}


def _vera(sizing: Sizing) -> Options:
    return sizing.targets | {"r": sizing.rank(256)}


def _shira(sizing: Sizing) -> Options:
    return sizing.targets | {"r": sizing.strict_rank(32) // 2}


def _virtual(**extra: Any) -> Callable[[Sizing], Options]:
    return lambda _: {"num_virtual_tokens": 20} | extra


def _prompt(sizing: Sizing) -> Options:
    start = "TEXT" if sizing.given.get("prompt_tuning_init_text") else "SAMPLE_VOCAB"
    return _virtual(prompt_tuning_init=start)(sizing)


def _adaption_prompt(sizing: Sizing) -> Options:
    return {"adapter_layers": sizing.model.config.get_text_config().num_hidden_layers, "adapter_len": 10}


def _frequencies(sizing: Sizing) -> Options:
    return sizing.targets | {"n_frequency": min(2048, max(sizing.strict_rank(2048) ** 2 // 4, 1))}


def _boundary_tokens(sizing: Sizing) -> Options:
    config = sizing.model.config.get_text_config()
    named = [getattr(config, name, None) for name in ("bos_token_id", "eos_token_id")]
    ids = [token for one in named for token in (one if isinstance(one, list) else [one])]
    return {"token_indices": [token for token in dict.fromkeys(ids) if token is not None]}


PRESETS = {
    "lora": Preset("LORA", 1e-3, "LoRA of rank 16 on all linear layers", _lora()),
    "rslora": Preset("LORA", 1e-3, "LoRA whose scale follows the square root of its rank", _rslora),
    "dora": Preset("LORA", 1e-3, "LoRA with a learned magnitude for each output", _lora(use_dora=True)),
    "pissa": Preset("LORA", 2e-4, "LoRA started from the top singular vectors", _pissa),
    "qlora": Preset("LORA", 1e-3, "LoRA on 4-bit (nf4) weights", _lora(), model={"dtype": "int4"}),
    "lora+": Preset(
        "LORA", 2e-4, "LoRA with a 16 times higher learning rate for B", _lora(), train={"optimizer": "lora+"}
    ),
    "lora-fa": Preset("LORA", 1e-3, "LoRA with A frozen", _lora(), train={"optimizer": "lora-fa"}),
    "adalora": Preset("ADALORA", 5e-3, "LoRA that moves rank to where it helps", _adalora),
    "ia3": Preset("IA3", 1e-2, "A learned scale on every linear layer", _ia3),
    "vera": Preset("VERA", 2e-2, "Learned scales on shared random matrices", _vera),
    "oft": Preset("OFT", 1e-3, "Block-wise rotations of each layer's input", _oft),
    "loha": Preset("LOHA", 5e-3, "The element-wise product of two low-rank updates", _lycoris(8)),
    "lokr": Preset("LOKR", 5e-3, "A Kronecker product update", _lycoris(8)),
    "miss": Preset("MISS", 5e-4, "One small matrix shared by a layer's shards", _blocks("r", 32)),
    "ln-tuning": Preset("LN_TUNING", 1e-2, "Only the normalisation layers", _norms),
    "prompt-tuning": Preset("PROMPT_TUNING", 3e-2, "20 learned input embeddings", _prompt),
    "prefix-tuning": Preset(
        "PREFIX_TUNING", 2e-2, "20 learned keys and values in every layer", _virtual(init_weights="zero")
    ),
    "p-tuning": Preset("P_TUNING", 1e-3, "20 input embeddings made by a small network", _virtual()),
    "full": Preset(None, 1e-4, "Every weight of the model"),
    # PEFT's own defaults for the rest are missing, or fit only large models.
    "adaption-prompt": Preset("ADAPTION_PROMPT", 5e-3, "A gated prompt in every layer", _adaption_prompt),
    "c3a": Preset("C3A", 3e-1, "Block-circulant updates", _blocks("block_size", 64)),
    "cartridge": Preset("CARTRIDGE", 2e-2, "A learned cache of 20 tokens", _virtual()),
    "road": Preset("ROAD", 2e-3, "Rotations of pairs of outputs", _blocks("group_size", 64)),
    "shira": Preset("SHIRA", 1e-3, "A sparse update", _shira),
    "trainable-tokens": Preset(
        "TRAINABLE_TOKENS", 2e-2, "The start and stop tokens' embeddings", _boundary_tokens
    ),
    "vblora": Preset("VBLORA", 5e-3, "LoRA built from a shared bank", _blocks("vector_length", 256)),
    "waveft": Preset("WAVEFT", 5e-3, "A sparse update in the wavelet domain", _frequencies),
}
