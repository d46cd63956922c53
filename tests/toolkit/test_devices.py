import json
import os
import random
import sys
import weakref
from importlib.metadata import version

import numpy as np
import psutil
import pytest
import torch

from tuneoff import toolkit
from tuneoff.errors import InputError

MIB = 2**20
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("present", "best"), [("cuda xpu mps", "cuda"), ("xpu mps", "xpu"), ("mps", "mps"), ("", "cpu")]
)
def test_devices_are_preferred_in_order(monkeypatch, present, best):
    for kind in ("cuda", "xpu", "mps"):
        monkeypatch.setattr(getattr(torch, kind), "is_available", lambda kind=kind: kind in present)
    assert toolkit.best_device() == torch.device(best)


@pytest.mark.parametrize(
    ("instructions", "dtype"),
    [("avx512_f", torch.float32), ("avx512_bf16", torch.bfloat16), ("bf16", torch.bfloat16)],
)
def test_bfloat16_is_chosen_only_with_instructions_for_it(monkeypatch, instructions, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": False, instructions: True})
    assert toolkit.fast_dtype("cpu") is dtype


def test_one_seed_repeats_every_generator_and_another_does_not():
    def draws(seed):
        toolkit.seed_everything(seed)
        return random.random(), np.random.rand(), torch.rand(1, device=toolkit.best_device()).item()

    assert draws(1) == draws(np.int64(1))
    assert not set(draws(1)) & set(draws(2**40))


def test_deterministic_kernels_can_be_asked_for(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    try:
        toolkit.seed_everything(0, deterministic=True)
        assert torch.are_deterministic_algorithms_enabled()
        assert "CUBLAS_WORKSPACE_CONFIG" in os.environ
    finally:
        torch.use_deterministic_algorithms(False)


def test_freeing_memory_collects_tensors_held_in_a_cycle():
    cycle = [torch.ones(1)]
    cycle.append(cycle)
    alive = weakref.ref(cycle[0])
    del cycle
    toolkit.free_memory()
    assert alive() is None


@pytest.mark.skipif(sys.platform != "linux", reason="sampling can miss a short spike")
def test_peak_memory_on_a_cpu_remembers_a_spike_until_it_is_reset():
    toolkit.peak_memory("cpu", reset=True)
    start = toolkit.peak_memory("cpu")
    torch.ones(100 * MIB, dtype=torch.uint8)
    assert toolkit.peak_memory("cpu", reset=True) > start + 80 * MIB
    assert toolkit.peak_memory("cpu") < start + 50 * MIB


def test_a_cpu_has_no_memory_cap_to_set():
    assert toolkit.limit_memory(0.5, "cpu") is False


@cuda
def test_a_capped_gpu_refuses_more():
    total = torch.cuda.get_device_properties().total_memory
    toolkit.free_memory()
    try:
        assert toolkit.limit_memory(0.1)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(total // 5, dtype=torch.uint8, device="cuda")
    finally:
        toolkit.limit_memory(1)


def test_a_measured_peak_says_so_and_spares_the_random_state():
    state = torch.get_rng_state()
    assert toolkit.measure_peak_flops("cpu", "fp32", seconds=0).source == "measured"
    assert torch.equal(torch.get_rng_state(), state)


def test_the_environment_is_plain_data_and_a_report(tmp_path):
    environment = toolkit.describe_environment()
    assert json.loads(json.dumps(environment)) == environment
    assert list(environment) == ["versions", "torch_build", "system", "devices"]
    assert environment["torch_build"]["cuda"] == torch.version.cuda
    cpu = environment["devices"][0]
    assert cpu["free_memory_bytes"] < cpu["total_memory_bytes"] == psutil.virtual_memory().total

    text = toolkit.environment_report(tmp_path / "info.txt")
    assert all(fact in text for fact in (version("torch"), "cuDNN", toolkit.device_name("cpu")))
    assert (tmp_path / "info.txt").read_text() == text + "\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_cpus_name_counts_the_cores_that_may_be_used():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert toolkit.device_name("cpu").endswith(" (1 core)")
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (toolkit.seed_everything, -1, "A seed is"),
        (toolkit.limit_memory, 50, "at most 1"),
        (toolkit.device_name, "gpu", "no device 'gpu'"),
        (toolkit.environment_report, f"{__file__}/info.txt", "Cannot write"),
    ],
)
def test_bad_input_gets_a_short_message(function, argument, message):
    with pytest.raises(InputError, match=message):
        function(argument)
