"""Real processes, signals and limits."""

import itertools
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
import torch

from tuneoff import compare_runs, prepare_study, run_study
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder, StudyFolder

import tiny
from processes import finish, is_gone, run_in_phase, start, study_file, wait_for, workers_of
from studies import final_runs, prepared_run, run_here, same_weights, saved_weights

pytestmark = pytest.mark.slow
ENDLESS = {"steps": 1_000_000, "eval_every": 1_000_000}
two_devices = pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")


def with_baseline_done(settings, tmp_path):
    """The arguments that run the rest of this study."""
    execute(JobFolder(prepare_study(settings, tmp_path / "out")[0]))
    return "run", study_file(settings, tmp_path), "--out", tmp_path / "out", "--json"


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, pytest.param(signal.SIGHUP, marks=pytest.mark.full)]
)
def test_an_interrupted_study_saves_stops_its_worker_and_exits(study, tmp_path, number):
    process = start(*with_baseline_done(study(train=ENDLESS), tmp_path), start_new_session=True)
    run = wait_for(lambda: run_in_phase(tmp_path / "out", "train", done=2))
    (worker,) = workers_of(process)
    assert compare_runs(tmp_path / "out").candidates[0].status == "pending"
    if number != signal.SIGTERM:
        process.stderr.close()  # The terminal is gone, or the `tee` that Ctrl-C also ended.
        process.stderr = None
    os.killpg(process.pid, number)  # As a terminal does.
    status, _, said = finish(process)
    assert (status, is_gone(worker), run.read_result().status) == (130, True, "canceled")
    assert run.checkpoints().latest().step >= 2
    assert "Traceback" not in (said or "")


@two_devices
@pytest.mark.full
def test_torchrun_and_its_ranks_end_when_their_study_is_killed(study, tmp_path):
    process = start(*with_baseline_done(study(train=ENDLESS | {"processes": 2}), tmp_path))
    try:
        wait_for(lambda: run_in_phase(tmp_path / "out", "train"), 0.1)
        workers = workers_of(process)
    finally:
        process.kill()  # And not waited for, so that it stays in the table of processes.
    assert len(workers) == 3
    wait_for(lambda: all(map(is_gone, workers)), 0.1)
    process.communicate()


def test_a_worker_that_is_killed_or_hangs_is_marked_and_the_study_goes_on(study, tmp_path):
    candidates = [{"method": "lora", "train": ENDLESS}, {"method": "dora", "train": ENDLESS}, "ia3"]
    process = start(*with_baseline_done(study(candidates=candidates, hang_seconds=5), tmp_path))
    for number in (signal.SIGKILL, signal.SIGSTOP):
        run = wait_for(lambda: run_in_phase(tmp_path / "out", "train"))
        workers_of(process)[0].send_signal(number)
        wait_for(lambda run=run: run.read_progress() is None)
    status, printed, _ = finish(process)
    killed, hung, _ = printed["candidates"]
    assert (status, killed["status"], hung["status"], printed["verdict"]["pick"]) == (
        1,
        "failed",
        "failed",
        "ia3",
    )
    assert "signal 9" in killed["cause"]
    assert "hung in its train phase" in hung["cause"]


def test_two_commands_on_one_folder_do_each_run_once(study, tmp_path):
    arguments = with_baseline_done(study(), tmp_path)
    (status, printed, said), (other_status, other_printed, other_said) = map(
        finish, [start(*arguments), start(*arguments)]
    )
    assert (status, printed) == (other_status, other_printed)
    assert (status, (said + other_said).count("started")) == (0, 1)


def test_a_full_disk_stops_the_study_clearly_and_it_carries_on_with_room(study, tmp_path, workers_here):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    settings = study(candidates=["full"], train={"steps": 4, "checkpoint_every": 2})
    status, printed, said = finish(start(*with_baseline_done(settings, tmp_path), preexec_fn=limit_files))
    assert (status, "Traceback" in said) == (2, False)
    assert "File too large" in printed["error"]
    assert not list(tmp_path.rglob("*.partial"))
    assert compare_runs(tmp_path / "out").baseline.status == "done"
    (run,) = final_runs(run_study(settings, tmp_path / "out"))
    assert same_weights(run, run_here(settings, tmp_path / "unbroken")[0])


UNDER_A_MEMORY_LIMIT = """
import resource, sys, pathlib, psutil
from tuneoff import store
from tuneoff.jobs.execute import execute
warm_up, run = (store.JobFolder(pathlib.Path(path)) for path in sys.argv[1:])
execute(warm_up)
room = psutil.Process().memory_info().vms + (250 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
execute(run)
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="limits the memory of a run on the CPU")
def test_memory_that_runs_out_cuts_the_micro_batches_and_changes_no_result(study, tmp_path):
    model = {"name": str(tiny.save(tmp_path / "wide", intermediate_size=16_384))}
    train = {
        "steps": 2,
        "batch_size": 48,
        "optimizer": "SGD",
        "lr": 0.1,
        "warmup": 0,
        "micro_batch_tokens": 4096,
    }
    settings = study(model=model, train=train, backend="reference")
    warm_up, run = prepared_run(study(), tmp_path / "out"), prepared_run(settings, tmp_path / "out")
    subprocess.run([sys.executable, "-c", UNDER_A_MEMORY_LIMIT, warm_up.path, run.path], check=True)
    result = run.read_result()
    assert result.status == "done", result.cause
    assert "micro-batches were cut" in result.retries[0]
    with_room = saved_weights(run_here(settings, tmp_path / "with-room")[0])
    assert all(weight.allclose(with_room[name], atol=1e-6) for name, weight in saved_weights(run).items())


class Moments:
    """When to kill: after random numbers of a run's changes of phase, and in a final run's last phases."""

    def __init__(self, out, draw):
        self.out, self.draw = out, draw
        self.ahead, self.phases = {}, {}
        self.endings = itertools.cycle([("save", "test"), ("test",)])

    def come(self):
        """The run and its phase, if now is the moment."""
        for run in StudyFolder(self.out).jobs():
            progress = run.read_progress()
            if not progress or progress.phase in ("load", "check", self.phases.get(run)):
                continue
            self.phases[run] = progress.phase
            if run not in self.ahead:
                kills, ending = (7, []) if run.read_spec().job == "search" else (3, [next(self.endings)])
                self.ahead[run] = [self.draw.randint(1, 8) for _ in range(kills)] + ending
            ahead = self.ahead[run]
            if ahead and isinstance(ahead[0], int):
                ahead[0] -= 1
            if ahead and (ahead[0] == 0 or (isinstance(ahead[0], tuple) and progress.phase in ahead[0])):
                del ahead[0]
                return run, progress.phase
        return None


def kill_at_random(arguments, out, kills, draw):
    """Run the study to its end, killing it or its worker on the way. Returns the phases that were hit."""
    hit, moments = [], Moments(out, draw)
    while True:
        for stale in out.glob("runs/*/progress.json"):  # A killed study leaves its worker's last word.
            stale.unlink()
        process, before = start(*arguments, "--retry-failed"), len(hit)
        while process.poll() is None:
            time.sleep(0.001)
            if len(hit) == kills or not (moment := moments.come()):
                continue
            (run, phase), workers = moment, workers_of(process)
            time.sleep(draw.uniform(0, 0.005))
            for victim in [process] if draw.random() < 0.5 else workers:
                victim.kill()
            hit.append(phase)
            for worker in workers:  # They do not outlive a killed study either.
                wait_for(lambda worker=worker: is_gone(worker))
            wait_for(lambda run=run, process=process: process.poll() is not None or not run.read_progress())
        status, printed, said = finish(process)
        if status == 0:
            return hit, printed
        assert len(hit) > before, said


@pytest.mark.parametrize(
    ("kills", "candidates", "seeds"),
    [(2, ["adalora"], 1), pytest.param(30, ["adalora", "full"], {"max": 4}, marks=pytest.mark.full)],
)
def test_a_study_killed_at_random_ends_like_an_unbroken_one(
    study, tmp_path, workers_here, kills, candidates, seeds
):
    train = {"steps": 30, "lr": "auto", "checkpoint_every": 2, "eval_every": 5}
    settings = study(
        candidates=candidates, seeds=seeds, train=train, generate={"max_new_tokens": 40, "batch_size": 1}
    )
    unbroken = run_study(settings, tmp_path / "unbroken")
    hit, printed = kill_at_random(
        with_baseline_done(settings, tmp_path), tmp_path / "out", kills, random.Random(0)
    )
    print(hit)
    assert len(hit) == kills
    assert kills < 30 or {"search", "train", "checkpoint", "validate", "test"} <= set(hit)
    for run, expected in zip(final_runs(printed), final_runs(unbroken), strict=True):
        assert same_weights(run, expected)
        assert run.read_predictions() == expected.read_predictions()
        assert run.read_result().tokens == expected.read_result().tokens
    # Size breaks a tie here, since two measurements of memory would differ.
    found, expected = (compare_runs(tmp_path / name, prefer="size") for name in ("out", "unbroken"))
    assert (found.verdict.kind, found.verdict.pick) == (expected.verdict.kind, expected.verdict.pick)
    assert [(row.search, row.score) for row in found.candidates] == [
        (row.search, row.score) for row in expected.candidates
    ]
