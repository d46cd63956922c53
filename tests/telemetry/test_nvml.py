"""The driver here is a stand-in: these tests cover what we conclude from its answers."""

import sys
from types import SimpleNamespace

import pytest
import torch

from tuneoff.telemetry import nvml, other_gpu_processes
from tuneoff.telemetry.meters import Memory, Meter
from tuneoff.telemetry.stopwatch import Stopwatch

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def gpus(monkeypatch):
    """Two cards, of which the second runs two processes with ids from another namespace."""
    cards = [
        SimpleNamespace(uuid="GPU-aaaa", name="H100", processes=[], used=2**28, millijoules=0),
        SimpleNamespace(uuid="GPU-bbbb", name="H100", processes=[901, 902], used=2**34, millijoules=0),
    ]
    driver = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=cards.__len__,
        nvmlDeviceGetHandleByIndex=cards.__getitem__,
        nvmlDeviceGetHandleByUUID={card.uuid: card for card in cards}.__getitem__,
        nvmlDeviceGetUUID=lambda card: card.uuid,
        nvmlDeviceGetName=lambda card: card.name,
        nvmlDeviceGetMemoryInfo=lambda card: card,
        nvmlDeviceGetComputeRunningProcesses=lambda card: card.processes,
        nvmlDeviceGetTotalEnergyConsumption=lambda card: card.millijoules,
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    return cards


@pytest.mark.parametrize(
    ("visible", "device", "others"),
    [
        (None, "cuda", 0),
        (None, "cuda:1", 2),
        ("1", "cuda:0", 2),
        ("1, 0", "cuda:1", 0),
        ("GPU-bb", "cuda:0", 2),
        ("1", "cuda:1", None),
        ("", "cuda:0", None),
        ("MIG-cccc", "cuda:0", None),
        (None, "cpu", None),
    ],
)
def test_the_device_itself_is_asked_who_uses_it(gpus, monkeypatch, visible, device, others):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert other_gpu_processes(device) == others


def test_this_process_is_not_another_whatever_id_the_driver_gives_it(gpus, monkeypatch):
    started = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "synchronize": lambda device: None,
        "get_device_properties": lambda device: SimpleNamespace(uuid="bbbb"),
    }
    for name, function in started.items():
        monkeypatch.setattr(torch.cuda, name, function)
    assert other_gpu_processes("cuda:0") == 1
    gpus[1].processes = []
    assert other_gpu_processes("cuda:0") is None


def test_a_full_card_with_hidden_processes_is_not_called_idle(gpus):
    gpus[1].processes = []
    assert other_gpu_processes("cuda:1") is None


def test_unlike_cards_are_told_apart_only_in_bus_order(gpus, monkeypatch):
    gpus[0].name = "T4"
    assert other_gpu_processes("cuda:1") is None
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert other_gpu_processes("cuda:1") == 2


def test_a_gpu_that_is_not_there_gives_no_answer():
    assert other_gpu_processes("cuda:99") is None


def test_queued_work_and_energy_go_to_whoever_caused_them(gpus, clock):
    class Card(Meter):
        queued_seconds = 0

        def synchronize(self):
            clock.tick(self.queued_seconds)
            gpus[0].millijoules += 100_000 * self.queued_seconds
            self.queued_seconds = 0

        def energy_joules(self):
            return nvml.energy_joules(nvml.find_gpu("cuda:0"))

        def memory(self):
            return Memory(None, None, None)

        def reset_peak(self):
            pass

    card = Card()
    stopwatch = Stopwatch(card, clock)
    card.queued_seconds, stopwatch.step_ended = 2, clock()
    stopwatch.enter_phase("test")
    card.queued_seconds = 5
    test, steps = stopwatch.leave_phase(), stopwatch.close_window()
    assert (steps.seconds, steps.energy_joules, test.seconds, test.energy_joules) == (2, 200, 5, 500)
