"""The doctor passes on a sound machine, and each of its comparisons can fail."""

import json

import pytest
import torch
from typer.testing import CliRunner

from tuneoff.backends import fast_generation, fast_loss
from tuneoff.cli.commands import app
from tuneoff.study.doctor import api, run_checks
from tuneoff.study.doctor.checks import CHECKS
from tuneoff.study.doctor.toy import Toy
from tuneoff.train.trainer import Trainer

from processes import finish, start
from studies import plan


@pytest.mark.slow
def test_the_real_command_passes_offline_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    status, printed, said = finish(start("doctor", "--json"))
    assert status == 0, (printed, said)
    not_passed = {check["name"] for check in printed["checks"] if check["status"] != "passed"}
    assert not_passed <= {"variable-length attention", "fused norms"}
    assert (len(printed["checks"]), list(tmp_path.glob("tuneoff*"))) == (len(CHECKS), [])


def test_the_toy_study_has_only_the_baseline_that_the_doctor_names(tmp_path):
    planned = plan(Toy(tmp_path).study(), tmp_path / "out")
    assert [each.name for each in planned.baselines] == ["untrained"]


def only(monkeypatch, *names):
    monkeypatch.setattr(api, "CHECKS", {name: CHECKS[name] for name in names})


def after(monkeypatch, owner, name, spoil):
    own = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *given: spoil(self, own(self, *given)))


def lose_the_optimizer(monkeypatch):
    after(monkeypatch, Trainer, "load_state_dict", lambda training, _: training.optimizer.state.clear())


def drop_an_example_when_packing(monkeypatch):
    own = fast_loss._even_runs
    monkeypatch.setattr(
        fast_loss, "_even_runs", lambda sizes, budget: [run[:3] for run in own(sizes, budget)]
    )


def drop_a_pass(monkeypatch):
    own = fast_loss._even_runs
    monkeypatch.setattr(fast_loss, "_even_runs", lambda *given: own(*given)[:1])


def cut_outputs_short(monkeypatch):
    after(monkeypatch, fast_generation._Row, "take", lambda row, ended: ended or len(row.new) == 3)


def lose_scaled_updates(monkeypatch):
    step = torch.amp.GradScaler.step
    monkeypatch.setattr(
        torch.amp.GradScaler, "step", lambda self, given: self.is_enabled() or step(self, given)
    )
    monkeypatch.setattr(
        torch.amp.GradScaler,
        "update",
        lambda self: self._per_optimizer_states.clear() if self.is_enabled() else None,
    )


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("checkpoint and resume", lose_the_optimizer, "the trained weights differ"),
        ("packed attention", drop_an_example_when_packing, "the trained weights differ"),
        ("memory retry", drop_a_pass, "the trained weights differ"),
        ("generation", cut_outputs_short, "outputs are those of"),
        ("float16", lose_scaled_updates, "and in float32 to"),
    ],
)
def test_a_planted_fault_fails_its_check(monkeypatch, name, fault, said):
    only(monkeypatch, name)
    fault(monkeypatch)
    (check,) = run_checks()
    assert (check.status, said in check.detail) == ("failed", True), check


def test_a_crash_shows_its_traceback_and_the_other_checks_go_on(monkeypatch):
    only(monkeypatch, "float32", "export")
    monkeypatch.setattr(Trainer, "take_step", lambda *_: {}["odd"])
    text, document = (CliRunner().invoke(app, ["doctor", *flags]) for flags in ([], ["--json"]))
    assert (text.exit_code, document.exit_code) == (1, 1)
    for words in (torch.__version__, "failed   float32", "    Traceback", "0 passed, 1 failed, 1 skipped."):
        assert words in text.stdout
    assert [check["status"] for check in json.loads(document.stdout)["checks"]] == ["failed", "skipped"]
