"""The `format-1` folders are studies as version 1 stored them. Every later release must open them."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tuneoff import InputError, compare_runs, export, rescore, run_study, write_report
from tuneoff.spec import JobSpec
from tuneoff.store import JobFolder, Result
from tuneoff.store.versioned import FORMAT_VERSION
from tuneoff.tasks import Tokenized
from tuneoff.telemetry import read_metrics

FIGURES = (
    "name",
    "status",
    "lr",
    "forgetting",
    "train_seconds",
    "test_seconds",
    "peak_memory_bytes",
    "checkpoint_bytes",
    "backend",
    "search",
)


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


@pytest.fixture
def inputs(tmp_path):
    """A study file with its model and data, its folder `out`, and what the release printed for it."""
    return shutil.copytree(Path(__file__).parent / "format-1-with-inputs", tmp_path / "inputs")


def figures(document):
    rows = [*document["candidates"], document["baseline"]]
    return [{key: row[key] for key in FIGURES} | {"score": row["score"]["mean"]} for row in rows]


def printed_by_the_release(inputs):
    return figures(json.loads((inputs / "compared.json").read_text()))


def test_version_1_gives_the_same_scores_and_costs_and_exports(inputs):
    before = {path: path.read_bytes() for path in inputs.rglob("*") if path.is_file()}
    assert compare_runs(inputs / "out").metric == "f1"  # It was rescored.
    assert figures(compare_runs(inputs / "out", metric="exact").to_dict()) == printed_by_the_release(inputs)
    exported = export(inputs / "out", inputs / "export", candidate="lora", base=inputs / "model")
    assert exported.check.outputs == 9
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize("lost", ["nothing", "data", "runs/ia3-seed-*/weights"])
def test_version_1_needs_a_worker_only_for_the_new_baseline_when_it_is_run_again(inputs, workers_here, lost):
    for folder in inputs.glob(f"out/{lost}"):
        shutil.rmtree(folder)
    for _ in range(2):
        comparison = run_study(inputs / "study.yaml", inputs / "out")
        assert figures(comparison.to_dict()) == printed_by_the_release(inputs)
    assert workers_here == ["few-shot"]
    assert (
        export(inputs / "out", inputs / "export", candidate="lora", base=inputs / "model").check.outputs == 9
    )


def test_version_1_predicts_more_test_rows_with_its_stored_weights(inputs, workers_here, monkeypatch):
    monkeypatch.delattr("tuneoff.train.trainer.Trainer.take_step")
    comparison = run_study(inputs / "study.yaml", inputs / "out", overrides=["data.limit.test=12"])
    assert workers_here == ["untrained", "few-shot", "lora seed 0", "ia3 seed 0"]
    for row, before in zip(comparison.candidates, printed_by_the_release(inputs), strict=False):
        assert (row.status, row.train_seconds, row.forgetting) == (
            "done",
            before["train_seconds"],
            before["forgetting"],
        )
        assert JobFolder(Path(row.runs[0])).read_result().test_items == 12


def test_of_two_version_1_runs_that_now_share_an_id_the_studys_own_counts(inputs, workers_here):
    (own,) = inputs.glob("out/runs/lora-seed-0-*")
    other = JobFolder(shutil.copytree(own, own.with_name("lora-seed-0-zzz")))
    other.write_result(other.read_result().model_copy(update={"train_seconds": 99}))
    assert figures(run_study(inputs / "study.yaml", inputs / "out").to_dict()) == printed_by_the_release(
        inputs
    )


def keys_of(model):
    schema = TypeAdapter(model).json_schema()
    return {
        name: sorted(part["properties"]) for name, part in schema["$defs"].items() if "properties" in part
    }


def test_a_new_key_in_a_spec_needs_a_new_version():
    """A release calls a spec with an unknown key damaged. Once this version is released, its file stays."""
    pinned = Path(__file__).with_name(f"spec-keys-{FORMAT_VERSION}.json")
    assert keys_of(JobSpec) == json.loads(pinned.read_text())


@pytest.mark.parametrize(
    "pattern", ["study.json", "runs/ia3-seed-0-*/result.json", "runs/ia3-seed-0-*/spec.json"]
)
def test_a_newer_format_is_refused_with_the_cure(stored, pattern):
    (path,) = stored.glob(pattern)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade tuneoff"):
        compare_runs(stored)


def test_a_number_that_is_not_finite_reads_back_from_strict_json(tmp_path):
    JobFolder(tmp_path).write_result(Result(status="done", forgetting=float("inf")))
    json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert JobFolder(tmp_path).read_result().forgetting == float("inf")
