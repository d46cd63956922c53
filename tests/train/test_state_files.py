"""The tests of sharded states start real processes over gloo, each of which runs this file as a program."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from tuneoff.distributed import SINGLE_PROCESS, Distributed
from tuneoff.train.state_files import read_state, write_state

CPU = torch.device("cpu")
# Neither two nor three processes can share five rows evenly, and one row leaves some with nothing.
TENSORS = [torch.arange(15.0).view(5, 3) / 7, torch.ones(1, 4, dtype=torch.bfloat16)]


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


def test_a_state_that_was_read_no_longer_depends_on_its_file(tmp_path):
    torch.save({"step": 3, "betas": (0.9, 0.99), "weights": {"a": torch.ones(2000)}}, tmp_path / "state.pt")
    state = read_state(tmp_path, SINGLE_PROCESS, CPU)
    with (tmp_path / "state.pt").open("r+b") as file:
        file.write(bytes(10_000))
    assert (state["step"], state["betas"], state["weights"]["a"].sum()) == (3, (0.9, 0.99), 2000)


def test_a_state_that_holds_more_than_data_is_refused(tmp_path):
    torch.save({"step": Distributed()}, tmp_path / "state.pt")
    with pytest.raises(pickle.UnpicklingError):
        read_state(tmp_path, SINGLE_PROCESS, CPU)


def write_as_two_and_read_as_three(rank, folder):
    if rank < 2:
        torch.distributed.init_process_group("gloo", f"file://{folder}/two", rank=rank, world_size=2)
        mesh = init_device_mesh("cpu", (2,))
        sharded = [distribute_tensor(tensor, mesh, [Shard(0)]) for tensor in TENSORS]
        write_state({"moments": {0: sharded}, "whole": TENSORS[0]}, folder, Distributed.current())
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    torch.distributed.init_process_group("gloo", f"file://{folder}/three", rank=rank, world_size=3)
    torch.distributed.barrier()
    state = read_state(folder, Distributed.current(), CPU)
    torch.save([*(each.to_local() for each in state["moments"][0]), state["whole"]], folder / f"{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_another_number_of_processes_reads_a_sharded_state_and_each_holds_only_its_shard(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen([sys.executable, __file__, rank, tmp_path], env=environment) for rank in "012"]
    try:
        assert [process.wait(timeout=300) for process in ranks] == [0, 0, 0]
    finally:
        for process in ranks:
            process.kill()
    rows, row, whole = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in range(3)), strict=True)
    assert [shard.untyped_storage().nbytes() for shard in rows] == [24, 24, 12]
    alone = read_state(tmp_path, SINGLE_PROCESS, CPU)["moments"][0]
    found = [torch.cat(rows), torch.cat(row), *alone, *whole]
    torch.testing.assert_close(found, TENSORS * 2 + TENSORS[:1] * 3, rtol=0, atol=0)


if __name__ == "__main__":
    write_as_two_and_read_as_three(int(sys.argv[1]), Path(sys.argv[2]))
