"""From a bare model to one that is ready to train, in the order that matters."""

from pathlib import Path
from typing import Any

from peft import PeftModel, initialize_kv_prefix_from_text
from peft.tuners.tuners_utils import BaseTunerLayer
from torch.optim import Optimizer

from tuneoff.errors import InputError
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.methods.configure import wrap
from tuneoff.model.methods.quirks import quirks_of, require_trainable
from tuneoff.model.optimizers import make_optimizer
from tuneoff.model.quantization import preload_bitsandbytes
from tuneoff.spec import ModelSettings, TrainSettings, TrainSpec
from tuneoff.toolkit import freeze_layers, parse_dtype, seed_everything


def as_loaded(model: Any, settings: TrainSettings) -> LoadedModel:
    amp_dtype = parse_dtype(settings.amp) if settings.amp in ("bfloat16", "float16") else None
    quirks = quirks_of(model)
    if quirks.needs_range and settings.amp == "float16":
        amp_dtype = None
    if amp_dtype:
        # PEFT would copy each input to its adapter's float32, for autocast to copy it back and keep both.
        for module in model.modules():
            if isinstance(module, BaseTunerLayer):
                module.cast_input_dtype_enabled = False
    return LoadedModel(model, amp_dtype, quirks)


def make_trainable(bare: Any, spec: TrainSpec) -> tuple[LoadedModel, Optimizer]:
    """Apply the run's method to the bare model. Its initial weights follow from the seed alone."""
    settings = spec.train
    if spec.method.peft_type:
        preload_bitsandbytes()
    seed_everything(spec.seed)
    if settings.activation_checkpointing:
        if not bare.supports_gradient_checkpointing:
            raise InputError(f"train.activation_checkpointing: {type(bare).__name__} lacks it. Turn it off.")
        bare.activation_checkpointing_enable()
    model = wrap(bare, spec.method, spec.model)
    if settings.freeze:
        try:
            freeze_layers(model, list(settings.freeze))
        except InputError as error:
            raise InputError(f"train.freeze: {error}") from None
    require_trainable(model)
    loaded = as_loaded(model, settings)
    if settings.activation_checkpointing and loaded.quirks.own_noise:
        raise InputError(
            "train.activation_checkpointing: this method would draw other noise in the second pass, "
            "and get wrong gradients. Turn it off for this candidate."
        )
    return loaded, make_optimizer(model, settings, spec.lr)


def with_adapter(bare: Any, folder: Path, settings: ModelSettings, seed: int, *, strict: bool = False) -> Any:
    """Load a saved adapter onto the bare model. Some methods draw random numbers as they load."""
    preload_bitsandbytes()
    seed_everything(seed)
    return PeftModel.from_pretrained(
        bare,
        str(folder),
        autocast_adapter_dtype=settings.adapter_dtype == "float32",
        strict_adapter_check="error" if strict else "warn",
    )


def start_prefix_from_text(loaded: LoadedModel, tokenizer: Any, text: str) -> None:
    loaded.model.eval()
    initialize_kv_prefix_from_text(loaded.model, tokenizer, text=text, use_chat_template=False)


def compile_layers(loaded: LoadedModel) -> None:
    """Layer by layer and in place: one compilation serves them all, and the weights keep their names."""
    for module in loaded.layers or [loaded.causal_lm.get_decoder()]:
        module.compile(dynamic=True)
