"""Two real processes, against one."""

import os
import subprocess
import sys

import pytest
import torch

from tuneoff import run_study
from tuneoff.jobs.execute import execute
from tuneoff.study.launch import LocalLauncher

from processes import run_in_phase, wait_for
from studies import final_runs, prepared_run, refusal, run_here, saved_weights

two_devices = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
CASES = [(method, sharding) for method in ("lora", "full") for sharding in ("ddp", "fsdp")]
# Five rows of unequal length cannot be shared evenly.
SGD = {"steps": 8, "batch_size": 5, "optimizer": "SGD", "optimizer_options": {"momentum": 0.9}, "lr": 0.1}

# Each run is first cut off after its fifth step, and then resumed, by the same two processes.
CUT_AND_RESUME = """
import pathlib, sys
from tuneoff import store
from tuneoff.jobs import execute as worker
from tuneoff.train.trainer import Trainer

class PowerCut(BaseException): ...

def failing(training, indices):
    if training.step == 5:
        raise PowerCut
    return take_step(training, indices)

joined, take_step = worker.join(), Trainer.take_step
worker.join, worker.leave = lambda: joined, lambda dist: dist.barrier()
for path in sys.argv[1:]:
    folder = store.JobFolder(pathlib.Path(path))
    Trainer.take_step = failing
    try:
        worker.execute(folder)
    except PowerCut:
        Trainer.take_step = take_step
        worker.execute(folder)
"""


def settings_of(study, method, **train):
    return study(candidates=[method], train=SGD | {"checkpoint_every": 2} | train, forgetting={"passages": 3})


def assert_alike(folder, alone):
    result, expected = folder.read_result(), alone.read_result()
    assert (result.status, result.processes) == ("done", 2), result.cause
    weights = saved_weights(alone)
    assert saved_weights(folder).keys() == weights.keys()
    assert max((weight - weights[name]).abs().max() for name, weight in saved_weights(folder).items()) < 1e-5
    assert folder.read_predictions() == alone.read_predictions()
    assert (result.tokens.real, result.tokens.trained) == (expected.tokens.real, expected.tokens.trained)
    assert result.validation_loss == pytest.approx(expected.validation_loss, abs=1e-5)
    assert result.forgetting == pytest.approx(expected.forgetting, abs=1e-5)


@two_devices
@pytest.mark.full
def test_ddp_and_fsdp_match_one_process_and_resume_under_a_users_own_torchrun(study, tmp_path):
    # At this rate the validation loss jumps about, so the best weights are not the last.
    best = {"select": "best", "eval_every": 1, "schedule": "constant", "lr": 1.0}
    cases = [(method, sharding, {}) for method, sharding in CASES]
    cases += [("full", sharding, best) for sharding in ("ddp", "fsdp")]
    folders = [
        prepared_run(settings_of(study, method, processes=2, sharding=sharding, **train), tmp_path / "team")
        for method, sharding, train in cases
    ]
    rates = {"lr": [0.01, 0.1, 0.3], "checkpoint_every": None}
    shared = settings_of(study, "full", processes=2, sharding="fsdp", **rates)
    search = prepared_run(shared, tmp_path / "team", search=True)
    script = tmp_path / "cut_and_resume.py"
    script.write_text(CUT_AND_RESUME)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    paths = [folder.path for folder in [*folders, search]]
    subprocess.run([*torchrun, script, *paths], check=True, timeout=240, env=environment)

    for (method, _, train), folder in zip(cases, folders, strict=True):
        alone, expected = run_here(settings_of(study, method, **train), tmp_path / "alone")
        assert_alike(folder, alone)
        result = folder.read_result()
        assert (result.resumed_from_step, result.selected_step) == (4, expected.selected_step)
    assert expected.selected_step < expected.steps
    lone_search = execute(prepared_run(settings_of(study, "full", **rates), tmp_path / "alone", search=True))
    assert [trial.validation_loss for trial in search.read_result().search.trials] == pytest.approx(
        [trial.validation_loss for trial in lone_search.search.trials], abs=1e-4
    )


@two_devices
@pytest.mark.slow
def test_a_study_starts_its_own_team_which_saves_when_interrupted(study, tmp_path):
    settings = settings_of(study, "lora", processes=2, sharding="fsdp", steps=10**6, checkpoint_every=10**6)
    folder = prepared_run(settings, tmp_path)
    job = LocalLauncher(120).start(folder.read_spec(), folder)
    try:
        wait_for(lambda: job.has_ended() or run_in_phase(tmp_path, "train", done=2))
        job.interrupt()
        wait_for(job.has_ended)
    finally:
        job.kill()
    assert folder.read_result().status == "canceled", folder.log.read_text()
    assert (folder.read_result().processes, folder.checkpoints().latest().step >= 2) == (2, True)


@two_devices
@pytest.mark.full
@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
def test_a_whole_study_with_a_search_runs_on_two_processes(study, tmp_path, sharding):
    rates = {"lr": [0.01, 0.1, 0.3]}
    alone = run_study(settings_of(study, "lora", **rates), tmp_path / "alone")
    dist = run_study(settings_of(study, "lora", processes=2, sharding=sharding, **rates), tmp_path / "team")
    assert dist.candidates[0].lr == alone.candidates[0].lr
    assert_alike(*final_runs(dist), *final_runs(alone))


@two_devices
@pytest.mark.full
@pytest.mark.filterwarnings("ignore:Unsupported layer type")
@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
def test_a_team_adds_up_updates_too_small_for_16_bit_weights(study, tmp_path, sharding):
    def norms(**dist):
        train = {"steps": 20, "lr": 0.001, "schedule": "constant"} | dist
        settings = study(candidates=["ln-tuning"], model={"dtype": "bfloat16"}, train=train)
        (folder,) = final_runs(run_study(settings, tmp_path / str(len(dist))))
        return torch.cat([weight for _, weight in sorted(saved_weights(folder).items())]).double()

    alone = norms()
    assert (norms(processes=2, sharding=sharding) - alone).abs().mean() < (alone - 1).abs().mean() / 10


def test_a_method_that_fsdp_cannot_serve_is_refused_before_training(study, tmp_path):
    assert "Use ddp" in refusal(settings_of(study, "adalora", processes=2, sharding="fsdp"), tmp_path)
