"""What is timed, against whom, and what we aim for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks.works import MODEL, gsm8k, intents


@dataclass(frozen=True)
class Target:
    rivals: tuple[str, ...]
    """It holds against the fastest of these."""
    speed: float
    memory: float = math.inf


@dataclass(frozen=True)
class Work:
    title: str
    data: Callable[[], dict]
    options: dict
    train: dict
    """With `generate`, how the adapter is trained beforehand."""
    targets: tuple[Target, ...]
    others: tuple[str, ...] = ("reference",)
    """Contenders that are timed only to be shown."""
    generate: dict = field(default_factory=dict)

    @property
    def contenders(self):
        return [*self.others, *(rival for target in self.targets for rival in target.rivals)]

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
        (Target(("trl", "trl-padding-free"), speed=1.2, memory=0.5),),
        others=("reference", "plain", "trl-with-our-heap"),
    ),
    "B": Work(
        "Train on GSM8K in the least memory",
        gsm8k,
        ON_Q_AND_V,
        MATH | {"micro_batch_tokens": 256},
        (Target(("trl-checkpointing",), speed=1.5, memory=0.4),),
    ),
    "C": Work(
        "Train on clinc-banking behind an instruction",
        INSTRUCTED,
        ON_ALL,
        STEADY | {"steps": 2, "batch_size": 16},
        (Target(("trl",), speed=6),),
        others=("reference", "plain"),
    ),
    "D": Work(
        "Generate 100 GSM8K answers",
        partial(gsm8k, test=100),
        ON_Q_AND_V,
        {"steps": 30, "batch_size": 4, "lr": 2e-3},
        (Target(("generate-50", "generate-100"), speed=2.3), Target(("ctranslate2",), speed=1.5)),
        generate={"max_new_tokens": 300},
    ),
    "E": Work(
        "Generate the 450 test answers of C",
        INSTRUCTED,
        ON_ALL,
        {"steps": 20, "batch_size": 16, "lr": 2e-3},
        (Target(("generate-25", "generate-50", "generate-150"), speed=4.5),),
        generate={"max_new_tokens": 8},
    ),
}
