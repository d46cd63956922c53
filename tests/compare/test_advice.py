import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from compare.stored import right, store_study
from typer.testing import CliRunner

from tuneoff import compare_runs, rescore, run_study
from tuneoff.cli.commands import app
from tuneoff.compare import needs_seed
from tuneoff.report import write_report
from tuneoff.spec import Study
from tuneoff.spec.overrides import overridden
from tuneoff.store import StudyFolder

NOISY = {"a": [right(320), right(300), right(280)], "b": [right(270), right(280), right(260)]}
FEW_ITEMS = {"a": [right(12, of=20)] * 3, "b": [right(10, of=20)] * 3}


def advised(out, scores, *, origin=None, **manifest):
    results = {name: {"spec": {"origin": {"data": origin or {}}}} for name in scores}
    return compare_runs(store_study(out, scores, results=results, **manifest)).verdict


@pytest.mark.parametrize(
    ("seeds", "cap", "expected"),
    [(3, None, (0, 1, 2)), ([7, 4, 5], None, (4, 5, 7, 8)), ({"max": 3}, 3, (0, 1, 2, 3))],
)
def test_the_advised_seeds_keep_those_already_run(tmp_path, seeds, cap, expected):
    study = {"model": "m", "data": {"train": "t.csv"}, "seeds": seeds}
    verdict = advised(tmp_path, NOISY, study=study, max_seeds=cap)
    again = Study.parse(overridden(study, verdict.overrides, tmp_path), "study")
    assert verdict.bottleneck == "seeds"
    assert again.possible_seeds[: len(expected)] == expected
    assert len(again.possible_seeds) >= 3 + verdict.more_seeds
    assert verdict.overrides[0].startswith("seeds.max=") == bool(cap)


@pytest.mark.parametrize(
    ("limit", "carved", "test_rows", "train_rows", "keys"),
    [
        (20, False, 9000, 30, ["data.limit.test"]),
        (20, True, 9000, 9000, ["data.limit.test"]),
        (20, False, 21, 9000, ["data.test", "data.limit.test"]),
        (None, True, 20, 9000, ["data.holdout.test"]),
        (20, True, 21, 9000, ["data.holdout.test", "data.limit.test"]),
        (None, True, 20, 30, ["data.test"]),
        (None, False, 20, 9000, ["data.test"]),
        (5000, False, 20, 9000, ["data.test"]),
    ],
)
def test_more_test_items_come_from_wherever_the_study_has_them(
    tmp_path, limit, carved, test_rows, train_rows, keys
):
    origin = {
        "test": {"carved": carved, "rows_before_limit": test_rows},
        "train": {"rows_before_limit": train_rows},
    }
    verdict = advised(tmp_path, FEW_ITEMS, origin=origin, study={"data": {"limit": {"test": limit}}})
    wanted = 20 + verdict.more_test_items
    assert verdict.bottleneck == "test_items"
    assert list(verdict.overrides) == [f"{key}={'FILE' if key == 'data.test' else wanted}" for key in keys]


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_command_gives_the_items_that_it_promises_under_the_metric_of_the_verdict(
    tmp_path, monkeypatch, split
):
    monkeypatch.chdir(tmp_path)
    rows = (f"row {n},{'ab'[n % 2]},{'ab'[n % 3 % 2]},{'ab'[n % 5 % 2]}" for n in range(3000))
    Path("rows.csv").write_text("\n".join(["text,label,one,two", *rows]))
    study = {
        "data": {split: "rows.csv", "prompt": "{text}", "target": "{label}", "limit": {"test": 20}},
        "candidates": [
            {"name": name, "outputs": {"path": "rows.csv", "columns": {"output": name}}}
            for name in ("one", "two")
        ],
        "baselines": False,
        "margin": 0.1,
    }
    Path("study.yaml").write_text(json.dumps(study))
    run_study("study.yaml", "out")
    verdict = rescore("out", "macro-f1").verdict
    assert CliRunner().invoke(app, shlex.split(verdict.command)[1:]).exit_code == 0
    again = compare_runs("out")
    assert (again.metric, len(again.predictions())) == ("macro-f1", 20 + verdict.more_test_items)
    strict = compare_runs("out", margin=0.001).verdict
    assert {"margin=0.001", 'metric=["macro-f1"]'} <= set(shlex.split(strict.command))


def test_a_lone_candidate_races_the_untrained_model_and_is_told_what_is_short(tmp_path):
    def outcome(scores, cap):
        folder = StudyFolder(store_study(tmp_path, {"lora": scores}, baseline=right(200), max_seeds=cap))
        verdict = compare_runs(tmp_path).verdict
        return needs_seed(folder, folder.read_manifest()), verdict.kind, verdict.overrides

    scores = [right(240), right(280), right(260)]
    assert outcome(scores, 10)[:2] == (("lora",), "undecided")
    assert outcome(scores, 3) == ((), "undecided", ("seeds.max=6",))
    assert outcome([*scores, right(260), right(260)], 10) == ((), "winner", ())
    assert outcome([right(100)] * 3, 10) == ((), "undecided", ())


def test_noise_that_no_likely_number_of_seeds_would_settle_is_still_named(tmp_path):
    scores = {"a": [right(20), right(380)] * 5, "b": [right(380), right(20)] * 5}
    verdict = advised(tmp_path, scores, max_seeds=10)
    assert (verdict.bottleneck, verdict.more_seeds, verdict.overrides) == ("seeds", None, ("seeds.max=20",))


def test_the_command_is_quoted_for_a_shell_and_its_paths_stay_out_of_a_report(tmp_path):
    typed = ["run", "../Ann's secret/study.yaml", "--out", "out", "--set", "train.steps=9", "--ray", "auto"]
    verdict = advised(tmp_path, NOISY, command=(*typed, "--set", "seeds=3", "--budget", "60s"))
    assert verdict.text.endswith(verdict.command)
    assert "Without --budget" in verdict.text
    assert shlex.split(verdict.command) == ["tuneoff", *typed, "--set", f"seeds={3 + verdict.more_seeds}"]
    headline = next(
        line
        for line in write_report(tmp_path, out=tmp_path / "r.md").read_text().splitlines()
        if "bottleneck" in line
    )
    assert "secret" not in headline
    assert "seeds" in headline.rpartition("tuneoff run")[2]


@pytest.mark.parametrize("cap", [10, None])
def test_a_small_test_set_is_the_bottleneck_though_three_seeds_weigh_more(tmp_path, cap):
    rng = np.random.default_rng(0)
    difficulty = rng.random(40)
    scores = {name: (1.0 * (difficulty + rng.normal(0, 0.2, (3, 40)) < 0.5)).tolist() for name in "ab"}
    verdict = advised(tmp_path, scores, max_seeds=cap)
    assert (verdict.bottleneck, verdict.overrides[-1]) == ("test_items", "data.test=FILE")
    assert "Test items are the bottleneck" in verdict.text
