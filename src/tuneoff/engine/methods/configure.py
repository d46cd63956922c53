"""From a method's name and options to PEFT's configuration, and on to a wrapped model."""

import dataclasses
from typing import Any

from peft import PEFT_TYPE_TO_CONFIG_MAPPING, get_peft_model

from tuneoff.engine.faults import describe, is_out_of_memory
from tuneoff.engine.methods.presets import PRESETS, UNTUNED_RATE, Fit, Preset
from tuneoff.engine.methods.quirks import NEEDS_OTHER_INPUTS, fit_schedule
from tuneoff.errors import InputError, suggest
from tuneoff.spec import Method, ModelSettings, Options

_WITHOUT_PRESET = "peft:"


def peft_types() -> list[str]:
    """Asked of PEFT, so that a type it adds needs no change here."""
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
    rate = next((preset.lr for preset in PRESETS.values() if preset.peft_type == peft_type), UNTUNED_RATE)
    return Preset(peft_type, rate, "PEFT's defaults")


def resolve_method(preset: Preset, given: Options, skeleton: Any, steps: int) -> Method:
    """The preset's options for this model, under the user's own."""
    if preset.peft_type is None:
        if given:
            raise InputError("full fine-tuning takes no options. Settings such as `freeze` go under `train`.")
        return Method()
    known = _option_names(preset.peft_type)
    for key in given:
        if key not in known:
            raise InputError(f"{preset.peft_type} has no option {key!r}. {suggest(key, known)}")
    options = preset.options(Fit(skeleton, steps, given)) | given
    return Method(peft_type=preset.peft_type, options=fit_schedule(preset.peft_type, options, steps))


def _option_names(peft_type: str) -> list[str]:
    return [field.name for field in dataclasses.fields(PEFT_TYPE_TO_CONFIG_MAPPING[peft_type]) if field.init]


def wrap(model: Any, method: Method, settings: ModelSettings) -> Any:
    """The model with the method applied, and only the method's weights trainable."""
    if method.peft_type is None:
        return model.requires_grad_(True)
    # Without the task type, PEFT's wrapper skips the method's own forward pass and with it its penalties.
    options = method.options | {"task_type": "CAUSAL_LM", "inference_mode": False}
    options.pop("peft_type", None)
    in_float32 = settings.adapter_dtype == "float32"
    try:
        config = PEFT_TYPE_TO_CONFIG_MAPPING[method.peft_type](**options)
        return get_peft_model(model, config, autocast_adapter_dtype=in_float32, revision=settings.revision)
    except ImportError as error:
        raise InputError(f"{method.peft_type} needs another package: {error}") from error
    except Exception as error:  # Each method raises what it likes.
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{method.peft_type} does not fit this model with these options. PEFT says: {describe(error)}"
        ) from error
