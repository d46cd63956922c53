"""`format-1` is a study as version 1 stored it. Every later release must open it as it is."""

import json
import shutil
from pathlib import Path

import pytest

from tuneoff import InputError, compare_runs, rescore, write_report
from tuneoff.store import Result, RunFolder, StudyFolder
from tuneoff.tasks import Tokenized
from tuneoff.telemetry import read_metrics


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "study")


def test_version_1_opens_whole(stored):
    comparison = compare_runs(stored)
    assert [(row.name, row.status, row.seeds) for row in comparison.candidates] == [("ia3", "done", (0, 1))]
    (ia3,) = comparison.candidates
    rows = [
        json.loads(line)
        for run in ia3.runs
        for line in Path(run, "predictions.jsonl").read_text().splitlines()
    ]
    assert ia3.score.mean == pytest.approx(sum(row["score"] for row in rows) / len(rows))
    assert ia3.lr == ia3.search.lr
    assert all(read_metrics(Path(run, "metrics.jsonl")) for run in ia3.runs)
    (tokens,) = stored.glob("data/*/")
    assert len(Tokenized.load(tokens).splits["test"]) == len(rows) / 2
    assert "ia3" in write_report(stored, out=stored / "report.md").read_text()
    assert rescore(stored, "f1").metric == "f1"


def test_version_1_keeps_its_run_ids_so_nothing_trains_again(stored):
    runs = StudyFolder(stored).runs()
    assert [run.read_spec().folder_name for run in runs] == [run.path.name for run in runs]
    assert len(runs) == 4


def keys_of(record):
    return {key: keys_of(value) for key, value in record.items()} if isinstance(record, dict) else None


def test_a_new_key_in_a_spec_needs_a_new_version_or_an_earlier_release_would_call_it_damaged(stored):
    run = StudyFolder(stored).runs()[0]
    before = json.loads((run.path / "spec.json").read_text())
    run.reset(run.read_spec())
    after = json.loads((run.path / "spec.json").read_text())
    assert after["format_version"] > 1 or keys_of(after) == keys_of(before)


@pytest.mark.parametrize(
    "pattern", ["study.json", "runs/ia3-seed-0-*/result.json", "runs/ia3-seed-0-*/spec.json"]
)
def test_a_newer_format_is_refused_with_the_cure(stored, pattern):
    (path,) = stored.glob(pattern)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade tuneoff"):
        compare_runs(stored)


def test_a_number_that_is_not_finite_reads_back_from_strict_json(tmp_path):
    RunFolder(tmp_path).write_result(Result(status="done", forgetting=float("inf")))
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert RunFolder(tmp_path).read_result().forgetting == float("inf")
