import pytest
import torch

from tuneoff.backends.joint import JointLoss
from tuneoff.files import read_jsonl, remove, size_bytes
from tuneoff.jobs.execute import execute
from tuneoff.jobs.monitor import Monitor
from tuneoff.jobs.train import Validator
from tuneoff.model import PRESETS
from tuneoff.store import Checkpoints, Search
from tuneoff.study.rates import Rates

from studies import prepared_run, refusal, write_colours


@pytest.mark.parametrize("method", ["lora", "adalora", "full"])
def test_a_survivor_carries_on_like_a_lone_run_that_ends_at_the_last_rung(study, tmp_path, method):
    settings = study(candidates=[method], train={"steps": 20, "lr": [1e-3, 3e-3, 1e-2], "eval_every": 1})
    folder = prepared_run(settings, tmp_path, search=True)
    search = execute(folder).search
    short = study(candidates=[method], train={"steps": 20, "lr": search.lr, "eval_every": 1})
    alone = prepared_run(short, tmp_path, folder.read_spec().seed)
    spec = alone.read_spec()
    alone.reset(spec.model_copy(update={"source": spec.source.with_training(steps=15, warmup=2)}))
    execute(alone)
    losses = {
        row["step"]: row["validation_loss"] for row in read_jsonl(alone.metrics) if "validation_loss" in row
    }
    found = {trial.step: trial.validation_loss for trial in search.trials if trial.lr == search.lr}
    rounding = 1e-5 if method == "lora" else 0  # Its rates train together.
    assert found == pytest.approx({step: losses[step] for step in (4, 8, 15)}, rel=rounding, abs=0)


@pytest.fixture
def copies(monkeypatch):
    """For each step that rates took together, how many they were."""
    counts, backward_each = [], JointLoss.backward_each

    def counting(backend, weights, examples):
        if backend.loaded.model.training:
            counts.append(len(weights))
        return backward_each(backend, weights, examples)

    monkeypatch.setattr(JointLoss, "backward_each", counting)
    return counts


def searched(settings, folder):
    result = execute(prepared_run(settings, folder, search=True))
    assert result.status == "done", result.cause
    return {(trial.lr, trial.step): trial.validation_loss for trial in result.search.trials}


@pytest.mark.parametrize(
    "candidate", ["lora", "ia3", {"method": "lora", "name": "plus", "train": {"optimizer": "lora+"}}], ids=str
)
def test_rates_that_train_together_measure_what_they_would_in_turns(
    study, tmp_path, monkeypatch, copies, candidate
):
    settings = study(candidates=[candidate], train={"steps": 20, "lr": [1e-4, 3e-4, 1e-3, 2e-3]})
    together = searched(settings, tmp_path / "together")
    monkeypatch.setattr("tuneoff.backends.choose.why_not_joint", lambda _: "a test says so")
    assert searched(settings, tmp_path / "in turns") == pytest.approx(together, rel=1e-4)
    assert copies == [4] * 4 + [2] * 11


def test_a_rate_that_diverges_beside_others_spoils_none(study, tmp_path, copies):
    def losses(*rates):
        train = {"steps": 10, "lr": [1e-2, 2e-2, *rates], "optimizer": "SGD", "clip_norm": 0}
        return searched(study(train=train), tmp_path / str(len(rates)))

    beside, without = losses(1e38), losses()
    assert (beside.pop((1e38, 2)), copies[0]) == (None, 3)
    assert beside == pytest.approx(without, rel=1e-5)


def test_rates_take_turns_where_together_they_would_not_fit_a_micro_batch(study, tmp_path, copies, capsys):
    searched(study(train={"steps": 5, "lr": [1e-3, 1e-2], "micro_batch_tokens": 16}), tmp_path)
    assert copies == []
    assert "one at a time: together they would not fit" in capsys.readouterr().out


def test_rates_take_turns_where_memory_is_short(study, tmp_path, monkeypatch, copies, capsys):
    monkeypatch.setattr("tuneoff.backends.memory.free_bytes", lambda _: 1_000_000)
    searched(study(train={"steps": 5, "lr": [1e-3, 1e-2]}), tmp_path)
    assert copies == []
    assert "would not fit the free memory" in capsys.readouterr().out


def test_a_rate_that_was_dropped_and_is_tried_again_trains_on_its_own(study, tmp_path, monkeypatch, copies):
    def dropping_and_recalling(bracket, trials, _):
        for step, rates in zip(bracket.rungs, ([1e-3, 1e-2], [1e-2], [1e-3, 1e-2]), strict=True):
            trials.expect(rates, step)
            found = [trials.measure(lr, step) for lr in rates]
        return Search(trials=found, lr=1e-2)

    settings = study(train={"steps": 20, "lr": [1e-3, 1e-2]})
    kept = searched(settings, tmp_path / "kept")
    monkeypatch.setattr("tuneoff.jobs.search.choose_rate", dropping_and_recalling)
    recalled = searched(settings, tmp_path / "recalled")
    assert recalled == pytest.approx({key: kept[key] for key in [(1e-3, 15), (1e-2, 15)]}, rel=1e-4)
    assert copies[15:] == [2] * 4 + [1] * 11


def test_rates_go_on_in_turns_when_memory_runs_out_under_them(study, tmp_path, monkeypatch, copies):
    settings = study(train={"steps": 20, "lr": [1e-3, 3e-3, 1e-2]})
    unbroken, backward_each = searched(settings, tmp_path / "unbroken"), JointLoss.backward_each

    def running_out(*arguments):
        if len(copies) == 15 + 6:
            raise torch.OutOfMemoryError
        return backward_each(*arguments)

    monkeypatch.setattr(JointLoss, "backward_each", running_out)
    assert searched(settings, tmp_path / "short") == pytest.approx(unbroken, rel=1e-4)
    assert len(copies) == 15 + 6


@pytest.mark.parametrize(("killed", "repeated"), [(False, 0), (True, 6)])
def test_rates_that_train_together_resume_to_the_last_bit(
    study, tmp_path, monkeypatch, copies, killed, repeated
):
    settings = study(train={"steps": 20, "lr": [1e-3, 3e-3, 1e-2]})
    unbroken, report = execute(prepared_run(settings, tmp_path / "unbroken", search=True)), Monitor.report

    def interrupting(monitor, progress):
        monitor.interrupted |= len(copies) == 15 + 6
        report(monitor, progress)

    folder = prepared_run(settings, tmp_path / "broken", search=True)
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "report", interrupting)
        assert execute(folder).status == "canceled"
    if killed:
        remove(folder.checkpoints("cohort").path)
    assert execute(folder).search == unbroken.search
    assert len(copies) == 2 * 15 + repeated


def test_the_sample_grows_with_the_training_and_is_the_same_for_all_rates(study, tmp_path, monkeypatch):
    samples, validate = [], Validator.__call__
    monkeypatch.setattr(
        Validator, "__call__", lambda run, sample: samples.append(sample) or validate(run, sample)
    )
    data = {"validation": str(write_colours(tmp_path / "validation.csv", rows=200))}
    settings = study(data=data, train={"steps": 20, "batch_size": 40, "lr": [1e-3, 1e-2]})
    assert execute(prepared_run(settings, tmp_path / "out", search=True)).status == "done"
    assert [len(set(sample)) for sample in samples] == [64, 64, 80, 80, 150, 150]
    assert samples[::2] == samples[1::2]


def test_a_search_that_lost_its_trials_but_not_its_checkpoints_measures_the_same(
    study, tmp_path, monkeypatch
):
    settings = study(train={"steps": 20, "lr": [1e-3, 3e-3, 1e-2]})
    unbroken = execute(prepared_run(settings, tmp_path / "unbroken", search=True))
    folder, validate = prepared_run(settings, tmp_path / "broken", search=True), Validator.__call__

    def stopping_at_the_last_rung(run, sample):
        run._runtime.monitor.interrupted = len(folder.read_search().trials) == 5
        return validate(run, sample)

    with monkeypatch.context() as patch:
        patch.setattr(Validator, "__call__", stopping_at_the_last_rung)
        assert execute(folder).status == "canceled"
    (folder.path / "search.json").write_text("{")
    resumed = execute(folder)
    assert (resumed.search, resumed.steps) == (unbroken.search, 3 * 4 + 2 * 11)


def test_a_search_keeps_no_weights_sees_no_test_and_reports_no_costs(study, tmp_path):
    folder = prepared_run(study(train={"steps": 10, "lr": "auto"}), tmp_path, search=True)
    result = execute(folder)
    assert result.status == "done"
    assert (result.score, result.train_seconds, result.peak_memory_bytes) == (None, None, None)
    assert {path.name for path in folder.path.iterdir()} - {".lock"} == {
        "spec.json",
        "result.json",
        "metrics.jsonl",
    }


def test_a_rate_that_diverges_does_not_spoil_the_next(study, tmp_path):
    train = {"steps": 10, "lr": [1e-2, 1e30, 1e31], "optimizer": "SGD", "clip_norm": 0}
    search = execute(prepared_run(study(candidates=["full"], train=train), tmp_path, search=True)).search
    assert search.trials[0].validation_loss is None
    assert search.lr == 1e-2


def test_a_method_whose_loss_does_not_compare_is_chosen_by_the_metric(study, tmp_path):
    settings = study(candidates=["lily"], train={"steps": 5, "lr": [1e-3, 1e-2]})
    result = execute(prepared_run(settings, tmp_path, search=True))
    assert result.status == "done", result.cause
    assert all(trial.validation_score is not None for trial in result.search.trials)


def test_such_a_method_cannot_be_scored_by_its_loss(study, tmp_path):
    assert "sees later tokens" in refusal(study(candidates=["lily"], metric="loss"), tmp_path)


@pytest.fixture
def written(monkeypatch):
    """The bytes of each checkpoint, with a clock on which one is always due."""
    sizes, commit = [], Checkpoints.commit

    def counting(checkpoints, record):
        sizes.append(size_bytes(checkpoints.scratch))
        commit(checkpoints, record)

    monkeypatch.setattr(Checkpoints, "commit", counting)
    monkeypatch.setattr("tuneoff.jobs.resuming.CHECKPOINT_SECONDS", 0)
    return sizes


@pytest.mark.parametrize("method", ["full", pytest.param("adalora", marks=pytest.mark.full)])
def test_trials_wait_in_memory_or_else_on_disk_and_measure_the_same(
    study, tmp_path, monkeypatch, written, method
):
    settings = study(candidates=[method], train={"steps": 10, "lr": "auto"})
    in_memory = execute(prepared_run(settings, tmp_path / "memory", search=True))
    assert (written == []) == (method == "full")
    ladder = Rates.of("auto", PRESETS[method].lr)
    assert {trial.lr for trial in in_memory.search.trials} - {*ladder.tried, *ladder.reserve}, "it refined"
    monkeypatch.setattr("tuneoff.train.state_files.free_bytes", lambda _: 0)
    on_disk = execute(prepared_run(settings, tmp_path / "disk", search=True))
    assert len(written) > 3
    assert (on_disk.status, on_disk.search) == ("done", in_memory.search)


def test_where_runs_keep_their_best_weights_a_rate_is_judged_by_its_best_rung(study, contrary, tmp_path):
    def losses(select):
        train = {"steps": 40, "lr": [1e-2, 2e-2], "select": select}
        settings = study(candidates=["full"], data={"validation": str(contrary)}, train=train)
        trials = execute(prepared_run(settings, tmp_path, search=True)).search.trials
        return [trial.validation_loss for trial in trials if trial.lr == 1e-2]

    last = losses("last")
    assert last[-1] > min(last)
    assert losses("best") == [min(last[:rung]) for rung in (1, 2, 3)]
