import pytest
import torch

from tuneoff.model.loaded import LoadedModel


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True), ("xpu", True)])
def test_only_cuda_is_trusted_to_read_a_temporary_array_in_time(monkeypatch, device, waits):
    monkeypatch.setattr(LoadedModel, "device", torch.device(device))
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: (device.type, not non_blocking))
    assert LoadedModel(None).tensor([1, 2]) == (device, waits)
