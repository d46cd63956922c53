"""Sharing out GPUs, with small real processes that only say which ones they were given."""

import sys

import pytest

from tuneoff import InputError
from tuneoff.store import Store, StudyFolder
from tuneoff.study.launch.local import LocalLauncher, Machine

from processes import wait_for
from studies import plan

THREE_GPUS = Machine(threads=6, gpus=("4", "5", "7"), mask="CUDA_VISIBLE_DEVICES")
SAY_AND_WAIT = """
import os, time
print(os.getenv('CUDA_VISIBLE_DEVICES'), os.getenv('OMP_NUM_THREADS'), flush=True)
time.sleep(600)
"""


@pytest.fixture
def start(study, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tuneoff.study.launch.process._command", lambda *_: [sys.executable, "-c", SAY_AND_WAIT]
    )
    specs, jobs = iter(plan(study(seeds=9), tmp_path).candidates[0].runs()), []

    def start(launcher, processes=1):
        spec = next(specs)
        spec = spec.model_copy(update={"source": spec.source.with_training(processes=processes)})
        folder = Store(StudyFolder(tmp_path)).folder(spec)
        folder.reset(spec)
        if job := launcher.start(spec, folder):
            jobs.append(job)
            return job, wait_for(lambda: (said := folder.log.read_text()).endswith("\n") and said.split())
        return None, None

    yield start
    for job in jobs:
        job.kill()


def test_each_worker_gets_gpus_of_its_own_and_gives_them_back(start):
    launcher = LocalLauncher(120, THREE_GPUS)
    (first, one), (_, two), (_, none) = start(launcher), start(launcher, processes=2), start(launcher)
    assert (one, two, none) == (["4", "2"], ["5,7", "2"], None)
    first.kill()
    assert start(launcher, processes=2) == (None, None)
    assert start(launcher)[1] == ["4", "2"]


def test_without_a_gpu_one_run_has_the_machine_to_itself(start):
    launcher = LocalLauncher(120, Machine(threads=6))
    assert start(launcher, processes=2)[1][1] == "3"
    assert start(launcher) == (None, None)


def test_more_processes_than_gpus_are_refused():
    assert LocalLauncher(120, THREE_GPUS).capacity(1) == 3
    with pytest.raises(InputError, match="4 processes need as many GPUs"):
        LocalLauncher(120, THREE_GPUS).capacity(4)
