"""Two real processes over gloo. Each runs this file as a program."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tuneoff.telemetry import Recorder, TrainState, read_log


def work(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    now = [0.0]
    options = {"clock": lambda: now[0], "device": "cpu", "flops_per_token": 1, "peak_flops": 100}
    with Recorder(folder / "both.jsonl", log_interval=2, sinks=["console"], **options) as rec:
        for _ in range(3):
            now[0] += (1, 2)[rank]
            only_here = {"extra": 5} if rank else {}
            loss, trained = torch.tensor((10.0, 2.0)[rank]), (1, 9)[rank]
            rec.step(loss=loss, trained_tokens=trained, tokens=20, peak=rank, mean=rank, lr=0.1, **only_here)
            if rank == 0:
                with rec.phase("save"):
                    now[0] += 50
    rec.state.save(folder / f"state-{rank}.json")

    if rank == 1:
        with Recorder(folder / "alone.jsonl", distributed=False) as rec:
            rec.step(tokens=7)
    else:
        # The other rank never comes, so this would hang if a Recorder that fails waited for it.
        with pytest.raises(ZeroDivisionError), Recorder(folder / "failed.jsonl") as rec:  # noqa: PT012
            rec.step(tokens=7)
            raise ZeroDivisionError
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, rank, folder], env=environment, stderr=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        printed = [process.communicate(timeout=120)[1].decode() for process in ranks]
    finally:
        for process in ranks:
            process.kill()
    assert [process.returncode for process in ranks] == [0, 0], printed
    return folder, printed


def test_counts_and_losses_are_reduced_over_ranks(job):
    log = read_log(job[0] / "both.jsonl")
    assert [(row["step"], row["tokens"], row["loss"]) for row in log.windows] == [(2, 80, 2.8), (3, 120, 2.8)]
    row = log.windows[0]
    assert (row["peak"], row["mean"], row["lr"], row["extra"]) == (1, 0.5, 0.1, 5)
    assert (row["step_seconds"], row["tokens_per_second"], row["mfu"]) == (2, 20, 0.1)
    assert log.header["hardware"]["processes"] == 2


def test_only_rank_zero_writes_but_every_rank_knows_the_totals(job):
    folder, printed = job
    assert (folder / "both.jsonl").read_text().count('"header"') == 1
    assert ["loss" in text for text in printed] == [True, False]
    assert TrainState.load(folder / "state-0.json") == TrainState.load(folder / "state-1.json")


def test_a_recorder_on_one_rank_and_one_that_fails_wait_for_nobody(job):
    assert [read_log(job[0] / name).summary.tokens for name in ("alone.jsonl", "failed.jsonl")] == [7, 7]


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
