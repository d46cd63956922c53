"""From a method's name and options to PEFT's configuration, and on to a wrapped model."""

import dataclasses
from copy import deepcopy
from typing import Any

import torch
from peft import PEFT_TYPE_TO_CONFIG_MAPPING, get_peft_model
from peft.utils import ModulesToSaveWrapper
from transformers.pytorch_utils import Conv1D

from tuneoff.errors import InputError, suggest
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.model.methods.presets import DEFAULT_LR, PRESETS, Preset, Sizing, linear_shapes
from tuneoff.model.methods.quirks import NEEDS_OTHER_INPUTS, fit_schedule, refused_option
from tuneoff.spec import Method, ModelSettings, Options
from tuneoff.toolkit.towers import is_multimodal

_WITHOUT_PRESET = "peft:"


def peft_types() -> list[str]:
    """The names of all methods that the installed PEFT has."""
    return sorted(peft_type.value for peft_type in PEFT_TYPE_TO_CONFIG_MAPPING)


def find_preset(method: str) -> Preset:
    """The preset of this name, or else the bare PEFT type."""
    name = method.strip().lower().replace("_", "-")
    if name in PRESETS:
        return PRESETS[name]
    peft_type = name.removeprefix(_WITHOUT_PRESET).replace("-", "_").upper()
    if peft_type in NEEDS_OTHER_INPUTS:
        raise InputError(f"{peft_type} cannot be trained from text alone: {NEEDS_OTHER_INPUTS[peft_type]}.")
    if peft_type not in peft_types():
        known = [*PRESETS, *(known.lower() for known in peft_types())]
        raise InputError(
            f"unknown method {method!r}. {suggest(method, known)} `tuneoff methods` lists them all."
        )
    lr = next((preset.lr for preset in PRESETS.values() if preset.peft_type == peft_type), DEFAULT_LR)
    return Preset(peft_type, lr, "PEFT's defaults")


def resolve_method(preset: Preset, given: Options, skeleton: Any, steps: int) -> Method:
    """The method with the preset's options for this model, overridden by the user's."""
    if preset.peft_type is None:
        if given:
            raise InputError("full fine-tuning takes no options. Settings such as `freeze` go under `train`.")
        return Method()
    known = _option_names(preset.peft_type)
    for key in given:
        if key not in known:
            raise InputError(f"{preset.peft_type} has no option {key!r}. {suggest(key, known)}")
    options = preset.options(Sizing(skeleton, steps, given)) | given
    # PEFT picks layers by number only among modules that are listed by name.
    if options.get("layers_to_transform") is not None and options.get("target_modules") == "all-linear":
        names = sorted({name.rpartition(".")[2] for name in linear_shapes(skeleton)})
        options["target_modules"] = [*names]
    if reason := refused_option(preset.peft_type, options):
        raise InputError(reason)
    return Method(peft_type=preset.peft_type, options=fit_schedule(preset.peft_type, options, steps))


def _option_names(peft_type: str) -> list[str]:
    return [field.name for field in dataclasses.fields(PEFT_TYPE_TO_CONFIG_MAPPING[peft_type]) if field.init]


def make_config(method: Method, model_name: str) -> Any:
    """PEFT's configuration of a method other than full fine-tuning."""
    # Without the task type, PEFT's wrapper skips the method's own forward pass and with it its penalties.
    options = deepcopy(method.options) | {"task_type": "CAUSAL_LM", "inference_mode": False}
    options.pop("peft_type", None)
    # Filled in here and not by the preset, since a model's name or path must not enter the run's id.
    if options.get("prompt_tuning_init") == "TEXT" and not options.get("tokenizer_name_or_path"):
        options["tokenizer_name_or_path"] = model_name
    try:
        return PEFT_TYPE_TO_CONFIG_MAPPING[method.peft_type](**options)
    except ImportError as error:
        raise InputError(f"{method.peft_type} needs another package: {error}") from error
    except Exception as error:  # Each method raises what it likes.
        raise InputError(f"options: {method.peft_type} refuses them. PEFT says: {describe(error)}") from error


def wrap(model: Any, method: Method, settings: ModelSettings) -> Any:
    """The model with the method applied, and only the method's weights trainable."""
    if method.peft_type is None:
        return model.requires_grad_(True)
    config = make_config(method, settings.name)
    in_float32 = settings.adapter_dtype == "float32"
    try:
        wrapped = get_peft_model(model, config, autocast_adapter_dtype=in_float32, revision=settings.revision)
        if getattr(model, "is_quantized", False):
            _try_forward(wrapped)
    except ImportError as error:
        raise InputError(f"{method.peft_type} needs another package: {error}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{method.peft_type} does not fit this model with these options. "
            f"{_advice(error, model, settings)} PEFT says: {describe(error)}"
        ) from error
    if is_multimodal(model):
        _name_targets_in_full(wrapped)
    return wrapped


def _name_targets_in_full(wrapped: Any) -> None:
    """Replace the saved configuration's patterns with the paths that they matched.

    Whoever loads the adapter has a base model with towers, whose layers `q_proj` would match too.
    """
    config, tuner = wrapped.active_peft_config, wrapped.base_model
    if adapted := getattr(tuner, "targeted_module_names", None):
        if getattr(config, "feedforward_modules", None):
            config.feedforward_modules = {
                name for name in adapted if tuner.model.get_submodule(name).is_feedforward
            }
        config.target_modules = set(adapted)
    if getattr(config, "modules_to_save", None):
        modules = wrapped.get_base_model().named_modules()
        config.modules_to_save = [name for name, one in modules if isinstance(one, ModulesToSaveWrapper)]


@torch.no_grad()
def _try_forward(model: Any) -> None:
    """Run one forward pass. Some methods take a quantized layer for a plain one, and fail only then."""
    model.eval()
    model(input_ids=torch.zeros(1, 2, dtype=torch.int64, device=model.device), use_cache=False)


def _advice(error: Exception, model: Any, settings: ModelSettings) -> str:
    said = str(error)
    if "Conv1D" in said and any(isinstance(module, Conv1D) for module in model.modules()):
        return "It cannot adapt the Conv1D layers of this architecture, so choose another method or model."
    if "Unsupported model type" in said:
        return "It does not know this architecture, so choose another method or model."
    if "specify `target_" in said or ("arget" in said and "not found" in said):
        names = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in linear_shapes(model)))
        return f"Set options.target_modules to all-linear, or to some of: {names}."
    if getattr(model, "is_quantized", False):
        return f"Not every method can adapt {settings.dtype} weights, so give it `model: {{dtype: auto}}`."
    return "Change the candidate's `options`."
