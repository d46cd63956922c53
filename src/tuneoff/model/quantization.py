"""int8 and int4 weights through bitsandbytes, in a form that can train."""

import logging
import sys
from importlib.util import find_spec
from typing import Any

from transformers import BitsAndBytesConfig

from tuneoff.errors import import_extra
from tuneoff.spec import ModelSettings
from tuneoff.toolkit import parse_dtype


def preload_bitsandbytes() -> None:
    """Import bitsandbytes, if it is installed, before PEFT does, and without a request to the Hub.

    On CPUs with bfloat16 instructions the import asks the Hub for an inference kernel that training
    never uses. Hiding the `kernels` package for a moment spares every run that request.
    """
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_extra("bitsandbytes", "quant")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def quantization_config(settings: ModelSettings) -> Any:
    preload_bitsandbytes()
    if settings.dtype == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=settings.quant_type,
        bnb_4bit_compute_dtype=parse_dtype(settings.compute_dtype),
        bnb_4bit_use_double_quant=True,
    )


def ready_to_train(model: Any) -> Any:
    for module in model.modules():
        # On such CPUs the first evaluation would repack the weights into a layout that cannot train.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
        if hasattr(module, "init_8bit_state"):
            module.register_forward_pre_hook(_keep_int8_scales)
    # PEFT's own preparation would also turn embeddings, the head and any experts into float32.
    return model.requires_grad_(False)


def _keep_int8_scales(layer: Any, _: Any) -> None:
    """Restore an int8 weight's scales, which PEFT drops when it reads the weight on a CPU, as for DoRA."""
    if layer.weight.CB is not None and layer.weight.SCB is None:
        layer.weight.SCB = layer.state.SCB
