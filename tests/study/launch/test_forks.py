"""Real fork servers, most of them around imports and an engine that only do what a test says."""

import json
import os
import signal
import subprocess
import sys
from textwrap import indent

import psutil
import pytest

from tuneoff.store import Store, StudyFolder
from tuneoff.study.launch.local import LocalLauncher, Machine

import studies
from processes import PATIENCE_SECONDS, finish, is_gone, servers_of, study_file, wait_for
from studies import prepared_run, same_weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

ENGINE = """
import json, os, sys, threading, time, types
from tuneoff import worker
from tuneoff.store import Result

loaded = {{name: os.getenv(name) for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "GLIBC_TUNABLES")}}
loaded["adapters"] = False

def warm_up(adapters):
    loaded["adapters"] |= adapters
{}

def execute(folder):
    print(json.dumps(loaded | {{"pid": os.getpid(), "parent": os.getppid()}}))
    while not (folder.path / "finish").exists():
        time.sleep(0.01)
    folder.write_result(result := Result(status="done"))
    return result

sys.modules["tuneoff.jobs.execute"] = types.SimpleNamespace(execute=execute)
worker._warm_up = warm_up
worker._exit(worker.main(sys.argv[1:]))
"""
NEVER_WARM = "print('importing'); time.sleep(10**6)"
CPU = Machine(threads=1)


def engine(imports=""):
    return [sys.executable, "-u", "-c", ENGINE.format(indent(imports, "    "))]


class Job:
    def __init__(self, worker, folder):
        self.worker, self.folder = worker, folder

    def said(self):
        """What the engine said of itself, once it is under way."""
        wait_for(lambda: not self.worker.has_ended() and self.folder.log.read_text().endswith("}\n"))
        return json.loads(self.folder.log.read_text().splitlines()[-1])

    def finish(self):
        said = self.said()
        (self.folder.path / "finish").touch()
        assert self.result().status == "done"
        return said

    def result(self):
        wait_for(self.worker.has_ended)
        return self.folder.read_result()


@pytest.fixture(scope="module")
def specs(llama, colours, tmp_path_factory):
    out = tmp_path_factory.mktemp("specs")
    return {
        method: prepared_run(studies.study(llama, colours, candidates=[method]), out).read_spec()
        for method in ("lora", "full")
    }


@pytest.fixture
def start(specs, tmp_path_factory, monkeypatch):
    jobs = []

    def start(launcher, method="lora", imports="", processes=1):
        monkeypatch.setattr("tuneoff.study.launch.process._command", lambda _: engine(imports))
        spec = specs[method]
        spec = spec.model_copy(update={"source": spec.source.with_training(processes=processes)})
        folder = Store(StudyFolder(tmp_path_factory.mktemp("out"))).folder(spec)
        folder.reset(spec)
        jobs.append(Job(launcher.start(spec, folder), folder))
        return jobs[-1]

    yield start
    for job in jobs:
        job.worker.kill()


@pytest.fixture
def launcher():
    with LocalLauncher(PATIENCE_SECONDS, CPU) as launcher:
        yield launcher


def test_each_job_has_a_process_and_a_log_of_its_own_from_a_server_that_ends_with_the_launcher(start):
    with LocalLauncher(PATIENCE_SECONDS, CPU) as launcher:
        one = (first := start(launcher)).finish()
        other = start(launcher).finish()
    assert one["pid"] != other["pid"]
    assert one["parent"] == other["parent"] != os.getpid()
    assert "glibc.malloc" in other["GLIBC_TUNABLES"]
    assert json.loads(first.folder.log.read_text()) == one
    assert not psutil.pid_exists(one["parent"])


def test_the_libraries_are_imported_with_the_workers_own_gpu_and_threads(start):
    with LocalLauncher(PATIENCE_SECONDS, Machine(6, ("4", "7"), "CUDA_VISIBLE_DEVICES")) as launcher:
        jobs = [start(launcher), start(launcher)]
        second = jobs[1].finish()
        third, first = start(launcher).finish(), jobs[0].finish()
    found = [(each["CUDA_VISIBLE_DEVICES"], each["OMP_NUM_THREADS"]) for each in (first, second, third)]
    assert found == [("4", "3"), ("7", "3"), ("7", "3")]
    assert first["parent"] != second["parent"] == third["parent"]
    assert not third["adapters"]


def test_what_is_imported_for_adapters_never_counts_in_another_jobs_memory(start, launcher):
    said = [start(launcher, method).finish() for method in ("full", "lora", "full", "lora")]
    assert [each["adapters"] for each in said] == [False, True, False, True]
    assert said[0]["parent"] == said[1]["parent"] == said[3]["parent"]


def test_a_server_that_is_warmed_up_imports_before_any_job_and_forks_the_first(
    start, launcher, monkeypatch, tmp_path
):
    imports = f"open({str(said := tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    monkeypatch.setattr("tuneoff.study.launch.process._command", lambda _: engine(imports))
    launcher.warm_up()
    wait_for(lambda: said.exists() and said.read_text())
    assert start(launcher).finish()["parent"] == int(said.read_text())


def test_a_warm_up_that_fails_fails_no_run_and_prints_nothing(start, launcher, monkeypatch, capfd):
    monkeypatch.setattr("tuneoff.study.launch.process._command", lambda _: engine("raise ImportError"))
    launcher.warm_up()
    assert start(launcher).finish()["parent"] == os.getpid()
    assert capfd.readouterr() == ("", "")


def test_torchrun_is_not_forked(start, launcher):
    assert start(launcher, processes=2).finish()["parent"] == os.getpid()


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_only_linux_forks(start, monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    with LocalLauncher(PATIENCE_SECONDS, CPU) as launcher:
        monkeypatch.undo()
        assert start(launcher).finish()["parent"] == os.getpid()


@pytest.mark.parametrize(
    ("imports", "reason"),
    [
        ("os.open('/dev/zero', os.O_RDONLY)", "the imports started /dev/zero"),
        ("threading.Thread(target=time.sleep, args=[10**6], daemon=True).start()", "started a thread"),
        ("raise ImportError('broken')", "ImportError: broken"),
        ("print('dying'); os.kill(os.getpid(), 9)", "dying"),
    ],
)
def test_workers_start_afresh_if_the_server_cannot_fork_safely(start, launcher, imports, reason):
    for is_first in (True, False):
        job = start(launcher, imports=imports)
        assert job.finish()["parent"] == os.getpid()
        assert (reason in job.folder.log.read_text()) == is_first


@pytest.mark.parametrize("busy", [True, False])
def test_a_server_that_dies_fails_no_run_and_is_replaced(start, launcher, busy):
    job = start(launcher)
    server = psutil.Process((job.said() if busy else job.finish())["parent"])
    server.kill()
    wait_for(lambda: is_gone(server))
    if busy:
        job.finish()
    assert start(launcher).finish()["parent"] not in (server.pid, os.getpid())


@pytest.mark.parametrize(("orphaned", "cause"), [(False, "by signal 9"), (True, "The worker ended in its")])
def test_a_killed_worker_is_explained_as_far_as_is_known(start, launcher, orphaned, cause):
    said = (job := start(launcher)).said()
    for pid in [said["parent"]] * orphaned + [said["pid"]]:
        os.kill(pid, signal.SIGKILL)
    assert job.result().status == "failed"
    assert cause in job.result().cause


def test_a_worker_that_hangs_is_killed_and_the_next_is_forked(start):
    with LocalLauncher(1, CPU) as launcher:
        worker = psutil.Process((job := start(launcher)).said()["pid"])
        worker.suspend()
        assert "hung" in job.result().cause
        assert is_gone(worker)
        assert start(launcher).finish()["parent"] != os.getpid()


def test_an_interruption_does_not_wait_for_the_imports(start, launcher):
    job = start(launcher, imports=NEVER_WARM)
    wait_for(job.folder.log.read_text)
    job.worker.interrupt()
    assert job.worker.has_ended()
    assert job.result().status == "canceled"


def test_a_server_dies_with_its_study_even_while_it_imports(tmp_path):
    study = f"""
import pathlib
from tuneoff.store import JobFolder
from tuneoff.study.launch import forks, process
process._command = lambda _: {engine(NEVER_WARM)!r}
fork = forks.Fork(process.start_server({{}}), JobFolder(pathlib.Path({str(tmp_path)!r})))
input()
"""
    with subprocess.Popen([sys.executable, "-c", study], stdin=subprocess.PIPE) as process:
        wait_for(lambda: any(log.read_text() for log in tmp_path.glob("*.log")))
        (server,) = servers_of(process)
        process.kill()
    wait_for(lambda: is_gone(server))


@pytest.mark.slow
def test_a_forked_run_has_the_weights_and_the_peak_memory_of_one_started_afresh(study, tmp_path):
    def run(launcher, name):
        folder = prepared_run(study(), tmp_path / name)
        wait_for(launcher.start(folder.read_spec(), folder).has_ended, 0.1)
        return folder

    launcher = LocalLauncher(PATIENCE_SECONDS)
    afresh = run(launcher, "afresh")
    with launcher:
        forked = [run(launcher, name) for name in ("first", "second")][-1]
        assert servers_of(psutil.Process()), forked.log.read_text()
    assert same_weights(forked, afresh)
    assert forked.read_predictions() == afresh.read_predictions()
    peak = afresh.read_result().peak_memory_bytes
    assert forked.read_result().peak_memory_bytes == pytest.approx(peak, abs=5e6)


UNGUARDED_SCRIPT = """
import json, sys, psutil, tuneoff
(lora,) = tuneoff.run_study(*sys.argv[1:]).candidates
print(json.dumps({"status": lora.status, "left": [each.cmdline() for each in psutil.Process().children()]}))
"""
SCORER = """
import os, sys
with open(os.path.join(os.path.dirname(__file__), "loaded-by"), "a") as file:
    if "--serve" in sys.argv:
        print("server" if os.getsid(0) == os.getpid() else "worker", file=file)

def length(output, reference):
    return len(output)
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_its_scorer_stays_out_of_the_server(study, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    (tmp_path / "scorer.py").write_text(SCORER)
    path = study_file(study(metric=f"{tmp_path}/scorer.py:length"), tmp_path)
    command = [sys.executable, script, path, tmp_path / "out"]
    status, printed, said = finish(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    )
    assert (status, printed) == (0, {"status": "done", "left": []}), said
    assert set((tmp_path / "loaded-by").read_text().split()) == {"worker"}
