"""What is timed, against whom, and what we aim for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks.works import MODEL, gsm8k, intents


@dataclass(frozen=True)
class Work:
    title: str
    data: Callable[[], dict]
    options: dict
    train: dict
    """With `generate`, how the adapter is trained beforehand."""
    contenders: tuple[str, ...]
    rivals: tuple[str, ...]
    """The target holds against the fastest of these."""
    speed: float
    memory: float | None = None
    generate: dict = field(default_factory=dict)

    def study(self, backend):
        return {
            "model": MODEL,
            "data": self.data(),
            "train": self.train,
            "generate": self.generate,
            "candidates": [{"method": "peft:lora", "options": self.options}],
            "forgetting": False,
            "backend": backend,
        }


ON_Q_AND_V = {"r": 32, "lora_alpha": 64, "target_modules": ["q_proj", "v_proj"]}
ON_ALL = {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}
# Buckets of 50 steps are what transformers' length grouping makes.
STEADY = {"lr": 1e-4, "schedule": "constant", "warmup": 0, "bucket_factor": 50}
MATH = STEADY | {"steps": 4, "batch_size": 4, "loss_on": "all"}
INSTRUCTED = partial(intents, "clinc-banking", instructed=True)

WORKS = {
    "A": Work(
        "Train on GSM8K",
        gsm8k,
        ON_Q_AND_V,
        MATH,
        contenders=("reference", "plain", "trl", "trl-padding-free", "trl-with-our-heap"),
        rivals=("trl", "trl-padding-free"),
        speed=1.8,
        memory=0.5,
    ),
    "B": Work(
        "Train on GSM8K in the least memory",
        gsm8k,
        ON_Q_AND_V,
        MATH | {"micro_batch_tokens": 256},
        contenders=("reference", "trl-checkpointing"),
        rivals=("trl-checkpointing",),
        speed=1.5,
        memory=0.4,
    ),
    "C": Work(
        "Train on clinc-banking behind an instruction",
        INSTRUCTED,
        ON_ALL,
        STEADY | {"steps": 2, "batch_size": 16},
        contenders=("reference", "plain", "trl"),
        rivals=("trl",),
        speed=6,
    ),
    "D": Work(
        "Generate 100 GSM8K answers",
        partial(gsm8k, test=100),
        ON_Q_AND_V,
        {"steps": 30, "batch_size": 4, "lr": 2e-3},
        contenders=("reference", "generate"),
        rivals=("generate",),
        speed=2.3,
        generate={"max_new_tokens": 300, "batch_size": 50},
    ),
    "E": Work(
        "Generate the 450 test answers of C",
        INSTRUCTED,
        ON_ALL,
        {"steps": 20, "batch_size": 16, "lr": 2e-3},
        contenders=("reference", "generate"),
        rivals=("generate",),
        speed=3.5,
        generate={"max_new_tokens": 8, "batch_size": 50},
    ),
}
