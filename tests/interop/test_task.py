"""The MetaMathQA task on local files, from a folder to stored runs and out again."""

import json

import pytest

from tuneoff import check_study, compare_runs, run_study
from tuneoff.compare import write_peft_results
from tuneoff.interop import METAMATHQA_STUDY, load_experiments
from tuneoff.tasks import load_task

import tiny

METAMATH, GSM8K = ("query", "response"), ("question", "answer")


def write_rows(path, columns, rows):
    path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))


def sums(start):
    return [(f"What is {n} + 1?", f"#### {n + 1}") for n in range(start, start + 8)]


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Overrides that put a tiny model and files in the working directory in place of the Hub's."""
    monkeypatch.chdir(tmp_path)
    tiny.save(tmp_path / "model")
    write_rows(tmp_path / "train.jsonl", GSM8K, sums(0))
    write_rows(tmp_path / "validation.jsonl", METAMATH, sums(10))
    write_rows(tmp_path / "test.jsonl", GSM8K, sums(20))
    (tmp_path / "text.txt").write_text("The colour of the sky is blue.")
    files = [f"data.{split}={split}.jsonl" for split in ("train", "validation", "test")]
    return ["model=model", "forgetting=text.txt", "train.steps=2", "generate.max_new_tokens=4", *files]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "experiments/lora/r2"
    folder.mkdir(parents=True)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "long_gone": true}')
    return folder


@pytest.mark.filterwarnings("ignore:.*long_gone")
@pytest.mark.parametrize("columns", [METAMATH, GSM8K])
def test_a_swapped_file_may_have_either_columns_and_keeps_pefts_length_limit(
    tmp_path, local, folder, columns
):
    write_rows(tmp_path / "train.jsonl", columns, [("q" * 1298, "1"), ("q" * 1299, "2")])
    [kept] = load_task(load_experiments(folder, local).data).splits["train"]
    assert (kept.prompt, kept.target) == (f"Question: {'q' * 1298} Think step by step.\nAnswer:", "1")


def test_the_example_study_checks_with_local_files(local):
    audit = check_study(METAMATHQA_STUDY, overrides=local)
    assert not audit.has_errors, audit.problems
    assert [row.peft_type for row in audit.candidates] == ["LORA", "IA3", None]


def test_check_shows_stale_keys_and_names_a_folder_that_does_not_fit_the_model(tmp_path, local, folder):
    misfit = tmp_path / "experiments/prefixtuning/3B"
    misfit.mkdir(parents=True)
    config = {"peft_type": "PREFIX_TUNING", "num_virtual_tokens": 4, "num_layers": 28, "token_dim": None}
    (misfit / "adapter_config.json").write_text(json.dumps(config))
    problems = check_study("experiments", overrides=local).problems
    assert "long_gone" in problems[0].message
    [error] = [problem.message for problem in problems if problem.level == "error"]
    assert "prefixtuning/3B" in error
    resized = [*local, "candidates.prefixtuning/3B.options.num_layers=null"]
    assert not check_study("experiments", overrides=resized).has_errors


def test_a_folder_runs_and_its_result_file_reads_back_the_same(tmp_path, local, folder):
    [ours] = run_study(folder, "out", overrides=[*local, "train.eval_every=1"], quiet=True).candidates
    assert (ours.name, ours.status, ours.lr, ours.seeds) == ("lora/r2", "done", 1e-4, (0,))
    assert ours.trainable_parameters == 2 * 2 * ((64 + 64) + (64 + 32))  # Two layers' q and v, at rank 2.

    assert write_peft_results("out", out=tmp_path) == [tmp_path / "results/lora--r2.json"]
    [back] = compare_runs("results").candidates
    for key in ("name", "score", "lr", "forgetting", "peak_memory_bytes", "checkpoint_bytes", "hardware"):
        assert getattr(back, key) == getattr(ours, key)
    assert back.train_seconds == pytest.approx(ours.train_seconds)
    assert back.tokens_per_second == pytest.approx(ours.tokens_per_second)
