"""Which types `auto` stands for on each kind of device, and what they cost each method in memory."""

import pytest
import torch
from backends import models

from tuneoff.backends.memory import activation_bytes
from tuneoff.errors import InputError
from tuneoff.model import precision, settle_precision
from tuneoff.model.loading import load_model
from tuneoff.spec import ModelSettings, TrainSettings

import tiny

CAPABILITIES = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "A100": (8, 0)}


@pytest.fixture
def settled(monkeypatch):
    def settled(card, trains_all=False, amp="auto", name="m", **model):
        capability = CAPABILITIES[card]
        monkeypatch.setattr(precision, "best_device", lambda: torch.device("cuda"))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(
            precision, "fast_dtype", lambda _: torch.bfloat16 if card == "A100" else torch.float32
        )
        return settle_precision(
            ModelSettings(name=name, **model), TrainSettings(amp=amp), trains_all=trains_all
        )

    return settled


@pytest.mark.parametrize(
    ("card", "trains_all", "dtype", "expected"),
    [
        ("P100", False, "auto", ("float32", "auto", False)),
        ("P100", True, "auto", ("float32", "auto", False)),
        ("P100", False, "int8", ("int8", "auto", False)),
        ("P100", False, "int4", ("int4", "float32", False)),
        ("P100", True, "bf16", ("bfloat16", "auto", "bfloat16")),
        ("V100", False, "auto", ("float16", "auto", "float16")),
        ("T4", True, "auto", ("float32", "auto", "float16")),
        ("T4", False, "int4", ("int4", "float16", "float16")),
        ("A100", False, "auto", ("bfloat16", "auto", "bfloat16")),
        ("A100", True, "auto", ("float32", "auto", "bfloat16")),
        ("A100", False, "int8", ("int8", "bfloat16", "bfloat16")),
        ("A100", True, "float32", ("float32", "auto", False)),
    ],
)
def test_every_method_computes_in_the_fastest_type_and_full_keeps_float32_weights(
    settled, card, trains_all, dtype, expected
):
    model, train = settled(card, trains_all, dtype=dtype)
    assert (model.dtype, model.compute_dtype, train.amp) == expected


def test_what_the_user_names_stands(settled):
    assert settled("A100", amp=False)[1].amp is False
    assert settled("T4", amp=True, dtype="float32")[1].amp == "float16"
    model, train = settled("A100", dtype="int4", compute_dtype="float32")
    assert (model.compute_dtype, train.amp) == ("float32", False)


def test_quantized_weights_cannot_be_trained_themselves(settled):
    with pytest.raises(InputError, match="int4 weights cannot train"):
        settled("A100", trains_all=True, dtype="int4")


def test_adapters_hold_fewer_activations_than_full_fine_tuning(settled, tmp_path):
    folder = tiny.save(tmp_path, hidden_size=256, intermediate_size=704)

    def per_token(method, **model):
        model, train = settled("A100", method == "full", name=str(folder), **model)
        loaded, _ = models.untrained(load_model(model, torch.device("cpu")), method, amp=train.amp)
        return activation_bytes(loaded, 24) - activation_bytes(loaded, 8)

    assert per_token("qlora", dtype="int4") <= per_token("lora") < per_token("full")


def test_qlora_on_a_mixture_of_experts_is_smaller_than_lora(settled, tmp_path):
    """bitsandbytes leaves the experts, which are most of the model, as they are."""
    folder = tiny.save(tmp_path, "qwen2_moe", moe_intermediate_size=512)
    sizes = [
        load_model(
            settled("A100", name=str(folder), dtype=dtype)[0], torch.device("cpu")
        ).get_memory_footprint()
        for dtype in ("int4", "auto")
    ]
    assert sizes[0] < sizes[1]
