"""Sources without a model, from a study's file to its table."""

import json
import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from tuneoff import run_study
from tuneoff.cli.commands import app

from stand_in import error, said

ROWS = [{"text": f"{'ab'[n % 2]} number {n}", "label": "ab"[n % 2 and n > 1]} for n in range(10)]
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from tuneoff.cli import main; main()"


@pytest.fixture
def served(server, table):
    """A study of the stand-in, which is right on nine rows of ten."""
    return {
        "data": {"test": table("test.jsonl", ROWS), "prompt": "{text}", "target": "{label}"},
        "candidates": [{"name": "served", "endpoint": {"url": server.url, "model": "m", "concurrency": 1}}],
    }


def start(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_pubmedqas_published_figures_follow_from_its_file_without_torch(real_data, table, tmp_path):
    file = str(real_data / "pubmedqa-labels/test.csv")
    study = {
        "data": {"test": file, "target": "{reference}"},
        "metric": ["exact", "macro-f1"],
        "candidates": [{"name": "annotator", "outputs": {"path": file, "columns": {"output": "answer"}}}],
    }
    with start("run", table("study.yaml", [study]), "--out", tmp_path / "out", "--json") as process:
        [row] = json.load(process.stdout)["candidates"]
    means = {name: score["mean"] for name, score in row["scores"].items()}
    assert means == pytest.approx({"exact": 0.780, "macro-f1": 0.7219}, abs=5e-5)


def test_a_runs_predictions_score_the_same_as_a_file_of_outputs(served, tmp_path):
    run_study(served, tmp_path / "first")
    [predictions] = tmp_path.glob("first/runs/*/predictions.jsonl")
    served["candidates"].append({"name": "copy", "outputs": str(predictions)})
    assert [row.score.mean for row in run_study(served, tmp_path / "second").candidates] == [0.9, 0.9]


def test_a_served_base_model_ends_with_its_line_in_a_study_without_training_rows(server, served, tmp_path):
    served["candidates"][0]["endpoint"]["api"] = "completions"
    server.respond = lambda request: (200, {"choices": [{"text": f" {request.prompt[0]}\nand so on"}]}, {})
    assert run_study(served, tmp_path / "out").candidates[0].score.mean == 0.9


def test_the_comparison_warns_of_a_server_that_refuses_greedy_decoding(server, served, tmp_path):
    def warnings(out):
        return " ".join(run_study(served, tmp_path / out).warnings)

    assert "temperature" not in warnings("greedy")
    refusal = error(400, "Unsupported value: 'temperature' does not support 0.", param="temperature")
    server.respond = lambda request: refusal if "temperature" in request.body else server.first_word(request)
    for _ in ("asked", "stored"):
        assert "served's server refused a temperature of 0" in warnings("sampled")


def test_a_run_without_an_answer_has_no_score_until_the_next_asks_for_it(server, served, tmp_path):
    served["candidates"][0]["endpoint"]["retries"] = 0
    server.respond = lambda request: error(500) if "4" in request.prompt else server.first_word(request)
    [row] = run_study(served, tmp_path / "out").candidates
    assert (row.status, row.score) == ("canceled", None)
    server.respond = server.first_word
    [row] = run_study(served, tmp_path / "out").candidates
    assert (row.score.mean, len(server.requests)) == (0.9, 11)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_ends_without_the_server_and_resumes(server, served, table, tmp_path, ending):
    server.respond = lambda request: (server.hang if "4" in request.prompt else server.first_word)(request)
    with start("run", table("study.yaml", [served]), "--out", tmp_path / "out") as process:
        while len(server.requests) < 5 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, ending))
        process.wait(timeout=30)
    server.respond = server.first_word
    [row] = run_study(served, tmp_path / "out").candidates
    assert (row.score.mean, len(server.requests)) == (0.9, 11)


def test_only_run_and_a_forecast_call_the_endpoint(server, study, table, tmp_path, monkeypatch, workers_here):
    def tuneoff(*arguments):
        before = len(server.requests)
        ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return ended.exit_code, len(server.requests) - before

    monkeypatch.chdir(tmp_path)
    served = {"name": "served", "endpoint": {"url": server.url, "model": "m", "concurrency": 1}}
    table("study.yaml", [study(candidates=["lora", served], baselines=False, seeds=1)])
    assert tuneoff("check", "study.yaml") == (0, 0)

    # With rows left to ask, so that it is not the stored answers that spare the server.
    server.respond = lambda _: said("red") if len(server.requests) < 3 else error(401)
    assert tuneoff("run", "study.yaml", "--out", "out")[1] == 3
    for reading in (
        ["compare"],
        ["report"],
        ["rescore", "--metric", "chrf"],
        ["export", "--candidate", "lora", "-o", "it"],
    ):
        assert tuneoff(reading[0], "out", *reading[1:]) == (0, 0)

    server.respond = lambda _: said("red")
    table("study.yaml", [study(candidates=[served], baselines=False)])
    assert tuneoff("check", "study.yaml", "--forecast") == (0, 4)
