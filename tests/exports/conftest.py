import shutil

import pytest

from tuneoff import run_study

import studies
import tiny

_CANDIDATES = [
    {"method": "lora", "train": {"lr": 1e-2}},
    {"method": "qlora", "model": {"compute_dtype": "float32"}, "train": {"lr": 1e-2}},
    {"method": "ia3", "train": {"lr": 0.3}},
    {"method": "prompt-tuning", "train": {"lr": 0.1}},
    {"method": "full", "train": {"lr": 1e-2}},
]


@pytest.fixture(scope="session")
def tied(tmp_path_factory):
    """A tiny Llama whose output head is its embeddings, with weights large enough for clear choices."""
    return tiny.save(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True, initializer_range=0.1)


@pytest.fixture
def run(tied, colours, workers_here):
    """Runs a study of that model into a folder, and returns the folder."""

    def run(out, **overrides):
        settings = studies.study(tied, colours, **({"train": {"steps": 12, "lr": 1e-2}} | overrides))
        comparison = run_study(settings, out, quiet=True)
        assert [row.cause for row in comparison.candidates if row.status != "done"] == []
        return out

    return run


@pytest.fixture
def finished(run, tmp_path_factory):
    """The folder of a study of five methods, which is run once and which no test may change."""
    folder = tmp_path_factory.getbasetemp() / "five-methods"
    return folder if folder.exists() else run(folder, candidates=_CANDIDATES)


@pytest.fixture
def own_copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")
