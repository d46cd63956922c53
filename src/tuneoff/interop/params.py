"""The 20 keys of PEFT's training parameters, to our settings and back."""

import re
from string import Formatter
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tuneoff.spec import GenerateSettings, Options, TrainSpec
from tuneoff.spec.section import Count, NonNegative, Section
from tuneoff.spec.study import Seed

_WARMUP_SHARE = 0.1
# In PEFT's template, a brace that is only text is doubled.
_FIELD_OR_BRACE = re.compile(r"(\{\w+\})|[{}]")
# What torch's optimizers do when `optimizer_kwargs` replaces the defaults and names no lr.
TORCH_RATES = {
    "Adadelta": 1.0,
    **dict.fromkeys(("Adafactor", "Adagrad", "ASGD", "RMSprop", "Rprop"), 1e-2),
    **dict.fromkeys(("Adamax", "NAdam"), 2e-3),
    **dict.fromkeys(("Adam", "AdamW", "Muon", "RAdam", "SGD"), 1e-3),
}


class TrainingParams(Section):
    """One of PEFT's `training_params.json`, with its defaults for a folder that has no file of them."""

    model_id: str = Field(default="meta-llama/Llama-3.2-3B", min_length=1)
    dtype: Literal["float32", "float16", "bfloat16", "int8", "int4"] = "bfloat16"
    max_seq_length: Count = 768
    batch_size: Count = 4
    batch_size_eval: Count = 50
    max_steps: Count = 5000
    eval_steps: Count = 250
    compile: bool = False
    use_gc: bool = False
    query_template: str = "Question: {query} Think step by step.\nAnswer:"
    seed: Seed = 0
    grad_norm_clip: NonNegative = 1.0
    optimizer_type: str = "AdamW"
    optimizer_kwargs: Options = {"lr": 1e-4, "weight_decay": 0.1}
    lr_scheduler: Literal["cosine"] | None = "cosine"
    use_amp: bool = False
    autocast_adapter_dtype: bool = True
    generation_kwargs: Options = {"max_length": 800, "max_new_tokens": 300}
    attn_implementation: str | None = None
    init_kv_cache_prefix: str | None = None

    @field_validator("query_template")
    @classmethod
    def _names_only_the_query(cls, template: str) -> str:
        fields = {(name, form or conversion) for _, name, form, conversion in Formatter().parse(template)}
        if fields - {(None, None)} != {("query", None)}:
            raise ValueError("it must hold {query}, and any other brace doubled, as in {{}}")
        return template

    @model_validator(mode="after")
    def _has_a_learning_rate(self) -> Self:
        if "lr" not in self.optimizer_kwargs and self.optimizer_type not in TORCH_RATES:
            raise ValueError(
                f"optimizer_kwargs: {self.optimizer_type} has no default learning rate, so give `lr`"
            )
        return self

    @property
    def prompt(self) -> str:
        """The query template as our prompt. PEFT fills it with `str.format`, so its braces are doubled."""
        return self.query_template.format(query="{query}")

    def sections(self) -> dict[str, dict[str, Any]]:
        """A study's `model`, `train` and `generate`. Every experiment gives the same keys."""
        return {"model": self._model(), "train": self._train(), "generate": self._generate()}

    def _model(self) -> dict[str, Any]:
        # PEFT's harness takes bitsandbytes' defaults for 4 bits, which are not QLoRA's.
        four_bits = self.dtype == "int4"
        return {
            "name": self.model_id,
            "dtype": self.dtype,
            "quant_type": "fp4" if four_bits else "nf4",
            "compute_dtype": "float32" if four_bits else "auto",
            "adapter_dtype": "float32" if self.autocast_adapter_dtype else "base",
            "attention": self.attn_implementation,
        }

    def _train(self) -> dict[str, Any]:
        options = dict(self.optimizer_kwargs)
        lr = options.pop("lr", TORCH_RATES.get(self.optimizer_type))
        if self.optimizer_type == "lora+":  # PEFT's ignores weight_decay, which ours obeys.
            options["weight_decay"] = options.pop("loraplus_weight_decay", 0.0)
        if self.optimizer_type == "lora-fa":  # It takes the rank and alpha from the adapter.
            options = {"weight_decay": 0.0} | {
                k: v for k, v in options.items() if k not in ("r", "lora_alpha")
            }
        return {
            "steps": self.max_steps,
            "batch_size": self.batch_size,
            "lr": lr,
            "max_length": self.max_seq_length,
            "optimizer": self.optimizer_type,
            "optimizer_options": options,
            "schedule": self.lr_scheduler or "constant",
            "warmup": _WARMUP_SHARE if self.lr_scheduler else 0,
            "clip_norm": self.grad_norm_clip,
            "amp": self.use_amp,
            "compile": self.compile,
            "activation_checkpointing": self.use_gc,
            "prefix_text": self.init_kv_cache_prefix,
            "eval_every": self.eval_steps,
        }

    def _generate(self) -> dict[str, Any]:
        options = {key: value for key, value in self.generation_kwargs.items() if value is not None}
        options.pop("pad_token_id", None)  # The harness overrules it too.
        total = options.pop("max_length", None)
        return {
            "max_length": total,
            "max_new_tokens": options.pop("max_new_tokens", total),
            "stop": options.pop("stop_strings", []),
            "batch_size": self.batch_size_eval,
            "options": options,
        }


def training_params(spec: TrainSpec, generate: GenerateSettings, prompt: str | None) -> dict[str, Any]:
    """A run's settings under PEFT's keys. They say what ran, also where PEFT's harness could not run it."""
    model, train = spec.model, spec.train
    optimizer = {"lr": train.lr} | {k: v for k, v in train.optimizer_options.items() if v is not None}
    if train.optimizer == "lora+" and "weight_decay" in optimizer:
        optimizer.setdefault("loraplus_weight_decay", optimizer.pop("weight_decay"))
    limits = {
        "max_length": generate.max_length,
        "max_new_tokens": generate.max_new_tokens,
        "stop_strings": list(generate.stop),
    }
    return {
        "model_id": model.name,
        "dtype": model.dtype,
        "max_seq_length": train.max_length,
        "batch_size": train.batch_size,
        "batch_size_eval": generate.batch_size,
        "max_steps": train.steps,
        "eval_steps": train.eval_every,
        "compile": train.compile,
        "use_gc": train.activation_checkpointing,
        "query_template": prompt and _FIELD_OR_BRACE.sub(lambda found: found[1] or 2 * found[0], prompt),
        "seed": spec.seed,
        "grad_norm_clip": train.clip_norm or 0.0,
        "optimizer_type": train.optimizer,
        "optimizer_kwargs": optimizer,
        "lr_scheduler": None if train.schedule == "constant" else train.schedule,
        "use_amp": bool(train.amp),
        "autocast_adapter_dtype": model.adapter_dtype == "float32",
        "generation_kwargs": {key: value for key, value in limits.items() if value} | generate.options,
        "attn_implementation": model.attention,
        "init_kv_cache_prefix": train.prefix_text,
    }
