import pytest
import torch

from tuneoff.train.distributed import SINGLE_PROCESS
from tuneoff.train.state_files import read_state, write_state


@pytest.fixture
def saved_on_a_mac(tmp_path, monkeypatch):
    """A checkpoint whose weight was on the GPU, and whose step count was on the CPU, as AdamW keeps it."""
    weight, step = torch.arange(6.0), torch.tensor(3.0)

    def location_of(storage):
        return "mps:0" if storage.data_ptr() == weight.data_ptr() else "cpu"

    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", location_of)
        write_state({"weight": weight, "step": step}, tmp_path, SINGLE_PROCESS)
    return tmp_path


def test_tensors_return_to_a_device_that_torch_cannot_make_the_current_one(saved_on_a_mac):
    # Like MPS, the meta device has no `torch.<type>.device` context.
    state = read_state(saved_on_a_mac, SINGLE_PROCESS, torch.device("meta"))
    assert (state["weight"].device.type, state["step"].device.type) == ("meta", "cpu")


def test_a_checkpoint_from_a_gpu_loads_on_a_cpu(saved_on_a_mac):
    state = read_state(saved_on_a_mac, SINGLE_PROCESS, torch.device("cpu"))
    assert (state["weight"].tolist(), state["step"].item()) == ([0, 1, 2, 3, 4, 5], 3)
