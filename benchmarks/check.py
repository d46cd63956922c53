"""The start-up check on real models: the fast backend's difference, the rounding noise, and planted faults.

    python -m benchmarks.check [MODEL ...]

Exits with 1 if a leak passes. The wrong scale is a small fault, which 16-bit rounding may hide.
"""

import dataclasses
import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

from tuneoff.backends import attention, make_probes, probing, rounding
from tuneoff.backends.check import generation_mismatch, loss_check, nudged
from tuneoff.backends.fast_generation import PackedGeneration
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.model.setup import as_loaded
from tuneoff.spec import TrainSettings
from tuneoff.toolkit import best_device

MODELS = ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m", "distilgpt2"]
DTYPES = ["float32", "bfloat16", "float16"]
TEXT = (
    "Message: I was charged twice for one coffee, and my card has not arrived yet.\nIntent: double charge\n"
    "Message: How long does a transfer from Spain take, and what does it cost?\nIntent: transfer timing\n"
)
ATTEND = attention.Layer.attend


def leaking(layer, query, key, value, mask):
    """Each token also sees the examples before its own."""
    later = torch.ones_like(mask, dtype=torch.bool).triu(1 + mask.shape[-1] - mask.shape[-2])
    return ATTEND(layer, query, key, value, torch.where(later, mask, 0))


def leaking_once(layer, *parts):
    return (leaking if layer.module.layer_idx == 3 else ATTEND)(layer, *parts)


def misscaled(layer, query, *rest):
    return ATTEND(
        dataclasses.replace(layer, scale=0.8 * (layer.scale or query.shape[-1] ** -0.5)), query, *rest
    )


def masked(fault):
    return lambda layer, *parts: (ATTEND if parts[-1] is None else fault)(layer, *parts)


FAULTS = {
    "none": None,
    "leak": masked(leaking),
    "leak in one layer": masked(leaking_once),
    "scale": misscaled,
}


class WideProducts(TorchDispatchMode):
    """16-bit products as a GPU makes them, summed in float32 and rounded once. Most CPUs take minutes."""

    def __torch_dispatch__(self, operation, _, parts=(), options=None):
        if operation in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            return operation(*(part.float() for part in parts), **(options or {})).to(parts[0].dtype)
        return operation(*parts, **(options or {}))


def judged(mismatch, path, fault):
    """The largest difference as a multiple of the noise, and whether the check objects."""
    seen, own = [], rounding.Expected.mismatch

    def watched(expected, found):
        pairs = zip(expected.differences(found), expected.noise, strict=True)
        seen.append(max((each.share / noise, each.share, noise) for each, noise in pairs if each.share))
        return own(expected, found)

    planted = patch.object(attention.Layer, "attend", fault) if fault else nullcontext()
    with patch.object(rounding.Expected, "mismatch", watched), planted:
        caught = mismatch(path) is not None
    return f"{100 * seen[0][1]:.3g}% / {100 * seen[0][2]:.3g}% {'refused' if caught else 'passes'}", caught


def row(name, dtype):
    bare = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_kernels=False).to(best_device())
    torch.manual_seed(0)
    model = get_peft_model(bare, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    loaded = as_loaded(model, TrainSettings(amp=dtype != "float32" and dtype))
    probes = make_probes(loaded, np.array(AutoTokenizer.from_pretrained(name)(TEXT).input_ids), 40)
    jobs = {
        "loss": (loss_check(loaded, probes), PackedLoss(loaded, 1024, fused_norms=True)),
        "logits": (
            lambda path: generation_mismatch(loaded, probes, path),
            PackedGeneration(loaded, 2, 1024, fused_norms=True),
        ),
    }
    with probing(loaded), nudged(loaded), WideProducts() if loaded.device.type == "cpu" else nullcontext():
        for job, (mismatch, path) in jobs.items():
            cells, caught = zip(*(judged(mismatch, path, fault) for fault in FAULTS.values()), strict=True)
            print(f"| {name} | {dtype} | {job} | {' | '.join(cells)} |", flush=True)
            yield all(found for name, found in zip(FAULTS, caught, strict=True) if "leak" in name)


if __name__ == "__main__":
    print(f"Difference / noise\n\n| Model | Type | Check | {' | '.join(FAULTS)} |")
    caught = [each for name in sys.argv[1:] or MODELS for dtype in DTYPES for each in row(name, dtype)]
    sys.exit(not all(caught))
