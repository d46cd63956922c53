"""A run that is cut off and resumed ends as if it never was."""

import os
import pickle
import signal

import pytest

from tuneoff.jobs.execute import execute
from tuneoff.model import PRESETS
from tuneoff.telemetry import read_metrics
from tuneoff.train.trainer import Trainer

from studies import prepared_run, run_here, same_weights

QUICK = ["lora", "adalora", "full"]
DROPOUT = {"method": "lora", "options": {"lora_dropout": 0.2}}
HALF = {"method": "lora", "train": {"amp": "float16"}}
MASTERED = {"method": "ln-tuning", "model": {"dtype": "bfloat16"}}


class PowerCut(BaseException):
    """Nothing in the engine catches it, so nothing is saved on the way out."""


def cut_off(folder, monkeypatch, after_steps, how=None):
    take_step, taken = Trainer.take_step, []

    def counting(training, indices):
        if len(taken) == after_steps:
            if how is None:
                raise PowerCut
            how()
        taken.append(indices)
        return take_step(training, indices)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", counting)
        try:
            return execute(folder)
        except PowerCut:
            return None


@pytest.mark.parametrize(
    "candidate",
    [
        *QUICK,
        DROPOUT,
        HALF,
        MASTERED,
        *(pytest.param(name, marks=pytest.mark.full) for name in PRESETS if name not in QUICK),
    ],
    ids=str,
)
def test_a_resumed_run_has_the_same_weights_outputs_and_counts(study, tmp_path, monkeypatch, candidate):
    settings = study(candidates=[candidate], train={"steps": 12, "checkpoint_every": 3})
    unbroken, expected = run_here(settings, tmp_path / "unbroken")
    folder = prepared_run(settings, tmp_path / "broken")
    cut_off(folder, monkeypatch, after_steps=7)
    result = execute(folder)
    assert (expected.resumed_from_step, result.resumed_from_step, result.status) == (None, 6, "done")
    assert same_weights(folder, unbroken)
    assert folder.read_predictions() == unbroken.read_predictions()
    assert (result.tokens, result.steps) == (expected.tokens, 12)
    assert result.train_seconds == pytest.approx(
        sum(row["step_seconds"] * row["window_steps"] for row in read_metrics(folder.metrics))
    )


def test_a_damaged_checkpoint_gives_way_to_the_one_before(study, tmp_path, monkeypatch):
    settings = study(train={"steps": 12, "checkpoint_every": 3})
    folder = prepared_run(settings, tmp_path / "broken")
    cut_off(folder, monkeypatch, after_steps=10)
    state = folder.checkpoints().at(9) / "state.pt"
    content = bytearray(state.read_bytes())
    content[len(content) // 2] ^= 1
    state.write_bytes(content)
    assert execute(folder).resumed_from_step == 6
    assert same_weights(folder, run_here(settings, tmp_path / "unbroken")[0])


def test_a_sharded_checkpoint_of_format_1_is_not_unpickled(study, tmp_path, monkeypatch):
    folder = prepared_run(study(train={"steps": 6, "checkpoint_every": 3}), tmp_path)
    cut_off(folder, monkeypatch, after_steps=4)
    checkpoints = folder.checkpoints()
    record = checkpoints.latest()
    checkpoints.begin()
    (checkpoints.scratch / ".metadata").touch()
    checkpoints.commit(record)
    result = execute(folder)
    assert (result.status, result.resumed_from_step) == ("done", None)


def test_a_checkpoint_from_someone_else_runs_no_code(study, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    folder = prepared_run(study(train={"steps": 6, "checkpoint_every": 3}), tmp_path)
    cut_off(folder, monkeypatch, after_steps=4)
    checkpoints = folder.checkpoints()
    record = checkpoints.latest()
    checkpoints.begin()
    (checkpoints.scratch / "state.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    checkpoints.commit(record)
    assert execute(folder).status == "failed"
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_step_end_and_saves_it(study, tmp_path, monkeypatch, number):
    folder = prepared_run(study(train={"steps": 12}), tmp_path)
    assert cut_off(folder, monkeypatch, 4, lambda: signal.raise_signal(number)).status == "canceled"
    assert execute(folder).resumed_from_step == 5


@pytest.mark.parametrize("select", [pytest.param("last", marks=pytest.mark.full), "best"])
def test_a_search_that_loses_what_it_held_in_memory_decides_the_same(study, tmp_path, monkeypatch, select):
    settings = study(candidates=["full"], train={"steps": 10, "lr": "auto", "select": select})
    expected = execute(prepared_run(settings, tmp_path / "unbroken", search=True))
    folder = prepared_run(settings, tmp_path / "broken", search=True)
    assert cut_off(folder, monkeypatch, after_steps=13) is None
    result = execute(folder)
    assert (result.search, result.steps) == (expected.search, expected.steps)


@pytest.mark.parametrize("damaged", [False, True])
def test_the_best_weights_outlast_a_cut_or_else_are_trained_again(
    study, contrary, tmp_path, monkeypatch, damaged
):
    train = {"steps": 30, "lr": 1e-2, "select": "best", "checkpoint_every": 4, "validate_by": "metric"}
    settings = study(candidates=["full"], data={"validation": str(contrary)}, train=train)
    unbroken, expected = run_here(settings, tmp_path / "unbroken")
    assert expected.selected_step < 24
    folder = prepared_run(settings, tmp_path / "broken")
    cut_off(folder, monkeypatch, after_steps=29)
    if damaged:
        (folder.checkpoints().best.at(expected.selected_step) / "state.pt").write_bytes(b"")
    result = execute(folder)
    assert result.resumed_from_step == (None if damaged else 28)
    assert same_weights(folder, unbroken)
    assert folder.read_predictions("validation") == unbroken.read_predictions("validation")
    keys = {"selected_step", "validation_loss", "validation_score", "still_improving"}
    assert result.model_dump(include=keys) == expected.model_dump(include=keys)


@pytest.mark.parametrize("method", [pytest.param("lora", marks=pytest.mark.full), "adalora"])
def test_a_search_that_is_cut_off_again_and_again_decides_the_same(study, tmp_path, monkeypatch, method):
    settings = study(candidates=[method], train={"steps": 20, "lr": "auto", "checkpoint_every": 3})
    expected = execute(prepared_run(settings, tmp_path / "unbroken", search=True))
    folder = prepared_run(settings, tmp_path / "broken", search=True)
    attempts = [cut_off(folder, monkeypatch, after_steps=7)]
    while attempts[-1] is None:
        attempts.append(cut_off(folder, monkeypatch, after_steps=7))
    assert len(attempts) > 3
    assert attempts[-1].search == expected.search
