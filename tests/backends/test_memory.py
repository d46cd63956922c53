import pytest
import torch
from backends import models

from tuneoff.backends import affordable_tokens, memory, probing
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.reference import PaddedLoss
from tuneoff.jobs import train
from tuneoff.model import PRESETS

import studies


def test_a_containers_limit_counts_though_the_machine_has_more(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes(torch.device("cpu")) > 1 << 20
    (tmp_path / "job/memory.max").write_text(f"{1 << 20}\n")
    assert memory.free_bytes(torch.device("cpu")) < 1 << 20


@pytest.mark.parametrize("kind", [PackedLoss, PaddedLoss])
@pytest.mark.parametrize("method", ["lora", "full"])
def test_an_affordable_micro_batch_fits_the_free_memory_and_uses_much_of_it(monkeypatch, kind, method):
    free = 30_000_000
    monkeypatch.setattr(memory, "free_bytes", lambda _: free)
    loaded, _ = models.untrained(models.lively_model(num_hidden_layers=4, vocab_size=2000), method)
    tokens = affordable_tokens(loaded, kind(loaded, 8192), "AdamW")
    step = models.examples([40] * (tokens // 40))
    assert (
        0.4 * free < models.peak_bytes(lambda: kind(loaded, tokens).backward(step, lambda loss: loss)) < free
    )


def test_activation_checkpointing_sharding_and_a_lean_optimizer_afford_more_tokens(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 3_000_000)

    def tokens(optimizer="AdamW", shards=1, **train):
        loaded, _ = models.untrained("llama", "full", **train)
        with probing(loaded):
            return affordable_tokens(loaded, PackedLoss(loaded, 8192), optimizer, shards)

    assert tokens(activation_checkpointing=True) > 2 * tokens() > 0
    assert tokens(shards=4) > 1.3 * tokens()
    assert tokens("Adafactor") > 1.3 * tokens()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"qlora", "trainable-tokens"}))
def test_every_preset_can_be_measured(method):
    loaded, _ = models.untrained("llama", method)
    assert affordable_tokens(loaded, PaddedLoss(loaded, 100), "AdamW") == 100


@pytest.mark.parametrize(("free", "cut"), [(10**9, False), (7 * 10**6, True)])
def test_a_run_says_so_only_where_its_micro_batches_had_to_be_cut(study, tmp_path, monkeypatch, free, cut):
    """On a CPU the size is fixed, so the run is made to ask as it would on an accelerator."""
    make_trainer = train.make_trainer
    monkeypatch.setattr(memory, "free_bytes", lambda _: free)
    monkeypatch.setattr(
        "tuneoff.jobs.train.make_trainer",
        lambda runtime, spec: train.fit_micro_batches(runtime) or make_trainer(runtime, spec),
    )
    _, result = studies.run_here(study(train={"batch_size": 48}), tmp_path)
    assert result.status == "done", result.cause
    assert ["to fit the free memory" in sentence for sentence in result.retries] == [True] * cut
