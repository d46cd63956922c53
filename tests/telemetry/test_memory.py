import json
import mmap
import subprocess
import sys
import time

import psutil
import pytest
import torch

from tuneoff.telemetry import Recorder, read_metrics
from tuneoff.telemetry.costs import MemoryHistogram
from tuneoff.telemetry.meters import SampledMeter

MIB = 2**20
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the kernel's high-water mark")
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def block(mib, device="cpu"):
    """On a CPU it has a mapping of its own. In a gap that earlier tests left in the heap, it would stay."""
    if device != "cpu":
        return torch.ones(mib * MIB, dtype=torch.uint8, device=device)
    return torch.frombuffer(mmap.mmap(-1, mib * MIB), dtype=torch.uint8).fill_(1)


def spike(mib, device="cpu"):
    block(mib, device)


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=linux), pytest.param("cuda", marks=cuda)])
def test_each_phase_and_the_steps_have_a_peak_of_their_own(path, device):
    spike(400, device)
    torch.cuda.empty_cache()
    with Recorder(path, device=device) as rec:
        with rec.phase("idle"):
            pass
        spike(100, device)
        rec.step()
        with rec.phase("validate"):
            spike(300, device)
        rec.step()
    summary = rec.summary()
    idle = summary.phases["idle"].peak_memory_bytes
    assert (summary.train.peak_memory_bytes - idle) / MIB == pytest.approx(100, abs=30)
    assert (summary.phases["validate"].peak_memory_bytes - idle) / MIB == pytest.approx(300, abs=130)
    assert read_metrics(path)[0]["peak_memory_bytes"] == summary.memory.max_bytes


@linux
def test_small_blocks_that_a_phase_freed_stay_out_of_later_steps(path):
    with Recorder(path, log_interval=1, device="cpu") as rec:
        rec.step()
        with rec.phase("validate"):
            blocks = [b"x" * 50_000 for _ in range(4000)]
            del blocks[:-1]  # The last one pins the top of the heap, so nothing shrinks on its own.
        rec.step()
    before, after = (row["peak_memory_bytes"] for row in read_metrics(path))
    assert after - before < 50 * MIB


@linux
def test_mapped_weights_count_once_they_are_touched(path, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(64 * MIB))
    with Recorder(path, device="cpu") as rec, (tmp_path / "weights").open("rb") as file:
        with rec.phase("map"):
            weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with rec.phase("touch"), weights:
            weights[:: mmap.PAGESIZE]
    mapped, touched = (cost.peak_memory_bytes for cost in rec.summary().phases.values())
    assert (touched - mapped) / MIB == pytest.approx(64, abs=16)


def test_a_child_does_not_inherit_its_parents_peak(path):
    program = (
        "import sys; from tuneoff.telemetry import Recorder\n"
        "with Recorder(sys.argv[1]) as rec: rec.step()\n"
        "print(rec.summary().train.peak_memory_bytes)"
    )
    held = torch.ones(200 * MIB, dtype=torch.uint8)
    peak = json.loads(subprocess.check_output([sys.executable, "-c", program, path]))
    assert MIB < peak < held.nbytes


def test_sampling_finds_a_peak_that_has_passed_and_forgets_it_on_reset():
    process = psutil.Process()
    meter = SampledMeter(lambda: process.memory_info().rss)
    start = meter.memory().peak_bytes
    held = block(100)
    time.sleep(0.2)
    del held
    assert meter.memory().peak_bytes > start + 80 * MIB
    meter.reset_peak()
    assert meter.memory().peak_bytes < start + 50 * MIB
    meter.close()


def test_memory_statistics_set_one_outlier_apart():
    histogram = MemoryHistogram()
    for size in [*range(1001, 1200), 9000]:
        histogram.add(size * MIB)
    stats = histogram.stats()
    assert (stats.mean_bytes, stats.max_bytes) == (1139.5 * MIB, 9000 * MIB)
    assert stats.p99_bytes == pytest.approx(1198 * MIB, rel=0.002)


@cuda
def test_work_queued_on_a_gpu_is_waited_for(path):
    matrix = torch.randn(4096, 4096, device="cuda")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with Recorder(path) as rec:
        start.record()
        for _ in range(50):
            product = matrix @ matrix
        end.record()
        rec.step(loss=product.mean())
    assert rec.summary().train.seconds >= 0.9 * start.elapsed_time(end) / 1000
