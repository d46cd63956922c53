"""A real Ray cluster on loopback: a head without processors, and two nodes."""

import os

import pytest

from tuneoff import TuneoffError, prepare_study, run_study
from tuneoff.files import read_jsonl
from tuneoff.jobs.execute import execute
from tuneoff.store import JobFolder
from tuneoff.study.launch.transfer import pack, unpack

from processes import finish, is_gone, start, study_file, wait_for, workers_of
from studies import final_runs, same_weights

QUIET_AND_LOCAL = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def cluster(monkeypatch):
    for name, value in QUIET_AND_LOCAL.items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    # Even with the dashboard and usage reporting off, this server asks the clouds' metadata addresses
    # where it is running. Tasks do not need it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    small = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small}
    )
    try:
        assert "dashboard" not in cluster.head_node.all_processes
        for _ in range(2):
            cluster.add_node(num_cpus=1, **small)
        yield cluster
    finally:
        cluster.shutdown()


def workers_on(node):
    return workers_of(node.all_processes["raylet"][0].process)


@pytest.mark.full
def test_a_cluster_that_loses_a_node_gives_the_results_of_a_local_run(study, cluster, tmp_path, workers_here):
    (package := tmp_path / "scorers").mkdir()
    (package / "__init__.py").touch()
    (package / "scale.py").write_text("SCALE = 10\n")
    (package / "scorer.py").write_text(
        "from . import scale\ndef length(output, reference):\n    return len(output) / scale.SCALE\n"
    )
    (tmp_path / "by_row.py").write_text(
        "def words(output, reference, row):\n    return len(row['text'].split())\n"
    )
    settings = study(
        train={"lr": [1e-3, 1e-2], "steps": 5},
        metric=[f"{package}/scorer.py:length", f"{tmp_path}/by_row.py:words"],
        forgetting={"passages": 2},
    )
    local = run_study(settings, tmp_path / "local")
    arguments = ["run", study_file(settings, tmp_path), "--out", tmp_path / "out", "--json"]
    process = start(*arguments, "--ray", cluster.address, env=os.environ)
    lost = next(iter(cluster.worker_nodes))
    wait_for(lambda: process.poll() is not None or workers_on(lost), 0.1)
    cluster.remove_node(lost, allow_graceful=False)
    status, printed, said = finish(process)
    assert status == 0, said
    for key in ("score", "lr", "forgetting"):
        assert printed["candidates"][0][key] == pytest.approx(local.to_dict()["candidates"][0][key])
    assert printed["baseline"]["scores"] == local.to_dict()["baseline"]["scores"]
    assert same_weights(*final_runs(printed), *final_runs(local))
    on_the_node = next(read_jsonl(final_runs(printed)[0].metrics))["settings"]
    assert on_the_node["model"]["name"] != settings["model"]["name"]

    status, again, said = finish(
        start(*arguments, "--ray", cluster.address, "--set", "data.limit.test=3", env=os.environ)
    )
    assert (status, said.count("trains nothing")) == (0, 1), said
    assert again["candidates"][0]["train_seconds"] == printed["candidates"][0]["train_seconds"]
    assert same_weights(*final_runs(again), *final_runs(local))


@pytest.mark.full
def test_a_callable_travels_to_the_nodes(study, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # The nodes have started with another.
    worth = 7
    settings = study(metric=lambda output, reference: worth, baselines=False)
    comparison = run_study(settings, tmp_path / "out", ray=cluster.address)
    assert comparison.candidates[0].score.mean == worth


@pytest.mark.full
def test_a_worker_on_a_node_ends_when_its_study_is_killed(study, cluster, tmp_path):
    settings = study(train={"steps": 10**6, "eval_every": 10**6})
    execute(JobFolder(prepare_study(settings, tmp_path / "out")[0]))  # Only the endless run is left.
    arguments = ["run", study_file(settings, tmp_path), "--out", tmp_path / "out"]
    process = start(*arguments, "--ray", cluster.address, env=os.environ)
    try:
        (worker,) = wait_for(
            lambda: [each for node in cluster.worker_nodes for each in workers_on(node)], 0.1
        )
    finally:
        process.kill()
    wait_for(lambda: is_gone(worker), 0.1)


def test_a_folder_is_unpacked_whole_and_only_inside_its_folder(tmp_path):
    (tmp_path / "from/inner").mkdir(parents=True)
    (tmp_path / "from/inner/file").write_bytes(b"\0\1")
    files = pack(tmp_path / "from")
    unpack(files, tmp_path / "to")
    assert (tmp_path / "to/inner/file").read_bytes() == b"\0\1"
    for name in ("../file", str(tmp_path / "file"), "..\\file", "C:/file"):
        with pytest.raises(TuneoffError, match="outside"):
            unpack({name: files["inner/file"]}, tmp_path / "to")
