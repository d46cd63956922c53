"""The example notebook in a real kernel, with a tiny model."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from tuneoff.store import StudyFolder

NOTEBOOK = Path(__file__).parent.parent / "examples/notebook.ipynb"
SHORTER = [
    *("train.steps=3", "train.lr=1e-3", "seeds=1", "forgetting=false", "baselines=tfidf"),
    *("generate.max_new_tokens=3", "data.limit={validation: 4, test: 4}"),
]
# As Jupyter's stop button does, this signals the kernel's whole process group.
INTERRUPTED = """
import os, pathlib, signal, threading, time
from tuneoff.store import StudyFolder

def interrupt():
    def is_training(job):
        return (progress := job.read_progress()) and progress.phase == "train" and progress.done
    while not any(map(is_training, StudyFolder(pathlib.Path("endless")).jobs())):
        time.sleep(0.05)
    time.sleep(1)
    os.killpg(os.getpid(), signal.SIGINT)

threading.Thread(target=interrupt, daemon=True).start()
try:
    tuneoff.run_study(study, "endless", overrides=[*OVERRIDES, "train.steps=1000000"])
except KeyboardInterrupt:
    pass
"""


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebook_runs_with_tidy_progress_and_an_interrupt_saves(llama, tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\nMODEL, OVERRIDES = {str(llama)!r}, {SHORTER!r}"
    notebook.cells.append(nbformat.v4.new_code_cell(INTERRUPTED))
    kernel = AsyncKernelManager(ip="127.0.0.1")
    NotebookClient(notebook, km=kernel, timeout=300).execute(cwd=tmp_path, cleanup_kc=True)

    def outputs_of(words):
        return next(cell.outputs for cell in notebook.cells if words in cell.source and "outputs" in cell)

    ran = outputs_of("comparison = ")
    panel, table = (each.data for each in ran if "data" in each)
    ended = [line.partition(":")[0] for line in panel["text/plain"].splitlines()]
    assert ended == ["[1/3] tfidf", "[2/3] ia3 seed 0", "[3/3] lora-r4 seed 0"]
    assert "right_kind</th>" in table["text/html"]
    assert "\x1b" not in "".join(each.get("text", "") for each in ran)
    assert "The back tyre is flat" in outputs_of("tuneoff.predict")[-1].data["text/plain"]

    (stopped,) = (
        job for job in StudyFolder(tmp_path / "endless").jobs() if job.read_result().status == "canceled"
    )
    assert list(stopped.checkpoints().path.glob("step-*"))
