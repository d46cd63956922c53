"""Forgetting is the rise in loss per token on general text, from the bare model's."""

import pytest
import torch
from model.methods.reloading import bare_model, reloaded

import studies
import tiny

PASSAGES = [
    "the sky is blue",
    "Question: what is the colour of it? Answer: red or green, yes or no",
    "one two",
]


@pytest.fixture
def run(colours, llama, tmp_path):
    text = tmp_path / "general.csv"
    text.write_text("text\n" + "".join(f'"{passage}"\n' for passage in PASSAGES))

    def run(candidate="lora", model=llama, backend="auto", **train):
        settings = studies.study(
            model, colours, candidates=[candidate], backend=backend, forgetting=str(text), train=train
        )
        folder, result = studies.run_here(settings, tmp_path / "out")
        assert result.status == "done", result.cause
        return folder, result

    return run


@torch.no_grad()
def loss_per_token(model):
    """From transformers' own loss, a passage at a time."""
    rows = [torch.tensor([ids]) for ids in tiny.tokenizer()(PASSAGES)["input_ids"]]
    total = sum(float(model(input_ids=row, labels=row).loss) * (row.numel() - 1) for row in rows)
    return total / sum(row.numel() - 1 for row in rows)


def rise(folder):
    return loss_per_token(reloaded(folder)) - loss_per_token(bare_model(folder))


def test_an_adapter_that_has_learnt_nothing_has_forgotten_nothing(run):
    assert run(lr=1e-20)[1].forgetting == pytest.approx(0, abs=2e-6)


@pytest.mark.parametrize(
    ("backend", "micro_batch_tokens"), [("fast", 1000), ("reference", 1), ("reference", 1000)]
)
def test_batching_does_not_change_it_on_a_model_with_learned_positions(
    run, tmp_path, backend, micro_batch_tokens
):
    gpt2 = tiny.save(tmp_path / "gpt2", "gpt2")
    folder, result = run("full", gpt2, backend, lr=0.01, micro_batch_tokens=micro_batch_tokens)
    assert result.forgetting == pytest.approx(rise(folder), abs=1e-5)
    assert abs(result.forgetting) > 0.01


def test_what_a_method_does_to_the_base_weights_counts(run):
    folder, result = run({"method": "lora", "options": {"kasa_config": {"beta": 1e-4}}}, lr=1e-20)
    assert result.forgetting == pytest.approx(rise(folder), abs=1e-5)
    assert abs(result.forgetting) > 1e-4


def test_adaloras_penalty_is_no_part_of_it(run):
    assert run("adalora", lr=1e-20)[1].forgetting == pytest.approx(0, abs=2e-6)


def test_it_is_not_reported_for_a_method_that_sees_later_tokens(run):
    assert run("lily", lr=0.01)[1].forgetting is None
