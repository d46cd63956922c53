import json

import pytest

from tuneoff.sources import answer
from tuneoff.spec import DataSettings, GenerateSpec, MetricRef, PredictSpec, RunSpec
from tuneoff.store import StudyFolder
from tuneoff.tasks import load_task

from stand_in import serving


@pytest.fixture
def server():
    with serving() as stand_in:
        yield stand_in


@pytest.fixture
def table(tmp_path):
    """Writes a file from text, or JSON Lines from rows, and returns its path."""

    def write(name, rows):
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write


@pytest.fixture
def data_of(table):
    """Makes a study's `data` of rows with a `text` and a `label`."""

    def make(test=None, train=None, **settings):
        given = {"train": train, "test": test}
        files = {name: table(f"{name}.jsonl", rows) for name, rows in given.items() if rows}
        templates = {"prompt": "{text}\nLabel:", "target": " {label}"}
        return DataSettings(**templates | files | settings)

    return make


@pytest.fixture
def task_of(data_of):
    return lambda *rows, **settings: load_task(data_of(*rows, **settings))


@pytest.fixture
def run_of():
    def make(source, **generate):
        return RunSpec(
            name="it",
            source=source,
            predict=PredictSpec(data_digest="d", items_digest="i", generate=GenerateSpec(**generate)),
            metric=MetricRef(name="exact", fingerprint="exact", higher_is_better=True),
        )

    return make


@pytest.fixture
def predict(tmp_path, run_of):
    """Carries out a source's predict stage, and returns its result and its predictions."""

    def run(source, task, outputs=None, advance=lambda *_: None, **generate):
        spec = run_of(source, **generate)
        folder = StudyFolder(tmp_path / "out").job_named(spec.folder_name)
        result = answer(spec, task, folder, advance, outputs)
        return result, folder.read_predictions() if result.status == "done" else None

    return run
