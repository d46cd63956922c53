import pytest
import torch

from tuneoff.backends import choose
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.jobs.execute import execute
from tuneoff.store import Backend
from tuneoff.tasks import Tokenized
from tuneoff.telemetry import read_metrics

from studies import prepared_run, run_here, same_weights, saved_weights


def test_a_run_learns_the_task_and_stores_every_output(study, tmp_path):
    folder, result = run_here(study(candidates=["full"], train={"steps": 120, "lr": 3e-3}), tmp_path)
    predictions = folder.read_predictions()
    assert (result.status, result.steps, result.score) == ("done", 120, 1)
    assert [row.output.strip() for row in predictions] == [row.reference.strip() for row in predictions]
    assert result.checkpoint_bytes == sum(file.stat().st_size for file in folder.weights.iterdir())
    assert {"load", "train", "validate", "save", "test"} <= result.phases.keys()
    assert result.tokens.trained < result.tokens.computed < result.tokens.real
    assert [row["step"] for row in read_metrics(folder.metrics)] == list(range(4, 121, 4))
    assert not (folder.path / "checkpoints").exists()


def test_the_same_seed_gives_the_same_weights_and_another_seed_others(study, tmp_path):
    # At a rate this small, A is still what it started as.
    settings = study(candidates=[{"method": "lora", "options": {"lora_dropout": 0.1}}], train={"lr": 1e-7})
    first, again, other = (run_here(settings, tmp_path / str(n), seed)[0] for n, seed in enumerate((1, 1, 2)))
    assert same_weights(first, again)
    name = next(name for name in saved_weights(first) if "lora_A" in name)
    assert (saved_weights(first)[name] - saved_weights(other)[name]).abs().max() > 0.01


def test_full_fine_tuning_differs_between_seeds_by_its_order_of_data(study, tmp_path):
    first, other = (run_here(study(candidates=["full"]), tmp_path, seed)[0] for seed in (1, 2))
    assert not same_weights(first, other)


def test_epochs_see_every_row_that_often(study, tmp_path):
    folder, result = run_here(study(train={"epochs": 2, "batch_size": 5}), tmp_path)
    rows = len(Tokenized.load(tmp_path / "data" / folder.read_spec().tokens.folder).splits["train"])
    assert result.steps == 2 * -(-rows // 5)
    assert read_metrics(folder.metrics)[-1]["samples"] == 2 * rows


def test_a_loss_that_is_no_number_ends_as_diverged(study, tmp_path):
    settings = study(candidates=["full"], train={"lr": 1e30, "optimizer": "SGD", "clip_norm": 0, "steps": 5})
    folder, _ = run_here(settings, tmp_path)
    assert folder.read_result().status == "diverged"
    assert "lower learning rate" in folder.read_result().cause


@pytest.mark.parametrize(
    ("error", "status"), [(KeyError("odd"), "failed"), (torch.OutOfMemoryError("none left"), "out_of_memory")]
)
def test_a_fault_at_the_first_step_is_stored_with_its_cause(study, tmp_path, monkeypatch, error, status):
    backward = PackedLoss.backward

    def failing(path, *arguments):
        if path.loaded.model.training:
            raise error
        return backward(path, *arguments)

    monkeypatch.setattr(PackedLoss, "backward", failing)
    folder = prepared_run(study(), tmp_path)
    execute(folder)
    result = folder.read_result()
    assert (result.status, result.score, result.train_seconds) == (status, None, None)
    assert error.args[0] in result.cause


def test_provenance_names_the_versions_and_the_data(study, tmp_path):
    provenance = run_here(study(), tmp_path)[1].provenance
    assert torch.__version__ in str(provenance)
    assert all(len(source["digest"]) >= 16 for source in provenance["data"].values())


def test_a_study_checks_a_candidates_backends_once_whatever_the_seed_and_learning_rate(
    study, tmp_path, monkeypatch
):
    checks, nudged = [], choose.nudged
    monkeypatch.setattr(choose, "nudged", lambda loaded: checks.append(1) or nudged(loaded))

    def checks_of(seed=0, lr=0.01, **settings):
        checks.clear()
        folder = prepared_run(study(train={"steps": 2, "lr": lr}, **settings), tmp_path, seed)
        assert execute(folder).backend == Backend(train="fast", generate="fast")
        return len(checks)

    assert (checks_of(), checks_of(seed=1), checks_of(lr=0.02), checks_of(candidates=["ia3"])) == (2, 0, 0, 2)
    monkeypatch.setattr("tuneoff.jobs.runtime.device_name", lambda _: "another device")
    assert checks_of(seed=2) == 2
