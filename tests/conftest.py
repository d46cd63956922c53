import gc
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

# Set before any of these libraries loads, and inherited by every process that a test starts.
os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Every run collects garbage several times, and would walk through all that torch imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that TUNEOFF_TEST_DATA names."""
    folder = os.environ.get("TUNEOFF_TEST_DATA")
    if not folder:
        pytest.skip("TUNEOFF_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def llama_cpp():
    """llama.cpp's converter and server, from the folder that TUNEOFF_TEST_LLAMA_CPP names."""
    from servers import LlamaCpp

    folder = os.environ.get("TUNEOFF_TEST_LLAMA_CPP")
    if not folder or not (llama_cpp := LlamaCpp(Path(folder).resolve())).converter.exists():
        pytest.skip("llama.cpp is missing: `make llama-cpp` fetches it")
    return llama_cpp


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny random Llama."""
    import tiny

    return tiny.save(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    import studies

    return studies.write_colours(tmp_path_factory.mktemp("data") / "colours.csv")


@pytest.fixture
def study(llama, colours):
    """Makes a short study of the tiny Llama on the colours, with overrides."""
    import studies

    return partial(studies.study, llama, colours)


@pytest.fixture
def workers_here(monkeypatch):
    """Runs are carried out in the test's own process. Yields the labels of those that were started."""
    from tuneoff.jobs.execute import execute

    started = []

    class Ended:
        def has_ended(self):
            return True

        interrupt = kill = has_ended

    def start(_, spec, folder):
        started.append(spec.label)
        execute(folder)
        return Ended()

    monkeypatch.setattr("tuneoff.study.launch.LocalLauncher.start", start)
    monkeypatch.setattr("tuneoff.study.launch.LocalLauncher.warm_up", lambda _: None)
    return started
