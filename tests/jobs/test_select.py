"""Which weights a run keeps."""

import pytest

from tuneoff.jobs.execute import execute
from tuneoff.jobs.train import Validator
from tuneoff.telemetry.log import read_log

from studies import prepared_run, run_here, same_weights

# Under a constant rate, a shorter run is the start of a longer one.
CONSTANT = {"schedule": "constant", "warmup": 0, "eval_every": 3}


def logged(folder, key="validation_loss"):
    return {event["step"]: event[key] for event in read_log(folder.metrics).events}


@pytest.mark.parametrize(("method", "lr"), [("full", 1e-2), ("lora", 1.0)])
def test_a_run_keeps_the_weights_and_the_outputs_of_its_best_validation(
    study, contrary, tmp_path, method, lr
):
    def run(**train):
        train |= CONSTANT | {"lr": lr, "validate_by": "metric"}
        return run_here(study(candidates=[method], data={"validation": str(contrary)}, train=train), tmp_path)

    folder, result = run(steps=30, select="best")
    losses, scores = logged(folder), logged(folder, "validation_score")
    best = min(losses, key=lambda step: (-scores[step], losses[step]))
    assert result.selected_step == best < result.steps == 30
    assert (result.validation_loss, result.validation_score) == (losses[best], scores[best])

    shorter, ended = run(steps=best)
    assert ended.selected_step is None
    assert same_weights(folder, shorter)
    for split in ("validation", "test"):
        assert folder.read_predictions(split) == shorter.read_predictions(split)


def test_by_default_an_overfitted_end_is_not_kept_and_with_a_given_length_it_is(study, contrary, tmp_path):
    def run(steps):
        train = {"steps": steps, "lr": 1e-2}
        return run_here(study(candidates=["full"], data={"validation": str(contrary)}, train=train), tmp_path)

    folder, default = run(None)
    _, given = run(default.steps)
    losses = logged(folder)
    assert default.validation_loss == min(losses.values()) < given.validation_loss == losses[default.steps]
    assert default.still_improving is False


def test_a_run_that_improves_to_its_end_keeps_that_and_says_so(study, tmp_path):
    _, result = run_here(study(candidates=["full"], train={"steps": 20, "select": "best"}), tmp_path)
    assert (result.selected_step, result.still_improving) == (20, True)


def test_adalora_keeps_no_weights_from_before_its_pruning_is_done(study, tmp_path, monkeypatch):
    validate = Validator.__call__

    def ever_worse(validator):
        loss = float(validator._runtime.monitor.recorder.state.steps)
        return validate(validator).model_copy(update={"loss": loss})

    monkeypatch.setattr(Validator, "__call__", ever_worse)
    train = {"steps": 10, "select": "best", "eval_every": 1}
    best = execute(prepared_run(study(candidates=["adalora"], train=train), tmp_path))
    _, last = run_here(study(candidates=["adalora"], train={"steps": 10}), tmp_path)
    assert best.selected_step == 7
    assert best.checkpoint_bytes == pytest.approx(last.checkpoint_bytes, rel=0.01)
