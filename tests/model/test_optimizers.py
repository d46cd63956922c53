import math

import pytest
import torch
from backends import models
from backends.models import untrained

from tuneoff.errors import InputError
from tuneoff.model.optimizers import make_optimizer, make_schedule
from tuneoff.spec import TrainSettings

import studies

REFUSED = ("LBFGS", "SparseAdam")
TORCH_OPTIMIZERS = [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"]


def take_step(loaded, optimizer):
    loss = models.loss_alone(loaded.model, models.examples()[0])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


@pytest.mark.parametrize(
    "name", [*(name for name in TORCH_OPTIMIZERS if name not in REFUSED), "LoRA+", "LoRA-FA", "Riemannian"]
)
def test_every_optimizer_is_found_in_any_case_and_lowers_the_loss(name):
    loaded, optimizer = untrained("llama", optimizer=name.upper(), lr=1e-3)
    assert take_step(loaded, optimizer) > take_step(loaded, optimizer)


@pytest.mark.parametrize(
    ("method", "train", "message"),
    [
        ("lora", {"optimizer": "AdamWW"}, "Did you mean 'AdamW'"),
        ("lora", {"optimizer": "LBFGS"}, "repeats each step"),
        ("lora", {"optimizer": "SparseAdam"}, "Use Adam"),
        ("lora", {"optimizer_options": {"weight_dekay": 1}}, "Did you mean 'weight_decay'"),
        ("lora", {"optimizer_options": {"betas": [2, 2]}}, "AdamW refuses"),
        ("lora-fa", {"optimizer_options": {"betas": [2, 2]}}, "lora-fa refuses"),
        ("lora+", {"optimizer_options": {"loraplus_lr_ratio": "high"}}, r"lora\+ refuses"),
        ("ia3", {"optimizer": "lora+"}, "needs a LoRA adapter"),
        ("dora", {"optimizer": "lora-fa"}, "needs plain LoRA"),
    ],
)
def test_an_optimizer_that_cannot_work_is_refused_with_a_cure(method, train, message):
    with pytest.raises(InputError, match=message):
        untrained("llama", method, **train)


@pytest.mark.parametrize("name", ["AdamW", "SGD", "lora+", "lora-fa", "riemannian"])
def test_weight_decay_reaches_every_optimizer(name):
    loaded, optimizer = untrained("llama", optimizer=name, lr=1e-3, optimizer_options={"weight_decay": 10})
    for weight in loaded.trainable.values():
        weight.data.fill_(1).diagonal().fill_(2)
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    for key, weight in loaded.trainable.items():
        rate = 16e-3 if name == "lora+" and "lora_B" in key else 1e-3
        assert weight[0, 1].item() == pytest.approx(1 - 10 * rate)


def test_a_candidate_that_sets_only_its_rate_keeps_the_studys_weight_decay(study, tmp_path):
    settings = study(
        train={"optimizer_options": {"weight_decay": 0.3}},
        candidates=[{"method": "lora", "train": {"lr": 0.5}}],
    )
    spec = studies.prepared_run(settings, tmp_path).read_spec().source
    (group,) = make_optimizer(torch.nn.Linear(1, 1), spec.train, spec.lr).param_groups
    assert (group["lr"], group["weight_decay"]) == (0.5, 0.3)


def test_lora_plus_keeps_its_ratio_under_a_schedule():
    loaded, optimizer = untrained("llama", "lora+", lr=1.0, optimizer_options={"loraplus_lr_ratio": 4})
    schedule = make_schedule(optimizer, TrainSettings(schedule="linear", warmup=0), steps=2)
    optimizer.step()
    schedule.step()
    rates = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    for name, weight in loaded.trainable.items():
        assert rates[weight] == (2 if "lora_B" in name else 0.5)


def test_lora_fa_leaves_a_as_it_began_and_counts_only_b(study, tmp_path):
    (slow, result), (fast, _) = (
        studies.run_here(study(candidates=["lora-fa"], train={"lr": lr}), tmp_path) for lr in (1e-3, 1e-2)
    )
    slow, fast = studies.saved_weights(slow), studies.saved_weights(fast)
    assert all(torch.equal(slow[name], fast[name]) == ("lora_A" in name) for name in slow)
    assert result.trainable_parameters == 16 * 2 * (64 + 32 + 32 + 64 + 128 + 128 + 64)


def test_the_riemannian_optimizer_preconditions_by_the_other_factor():
    options = {"betas": [0.0, 0.0], "eps": 1e4, "weight_decay": 0, "reg": 0.5}  # AdamW is then plain descent.
    loaded, optimizer = untrained("llama", optimizer="riemannian", lr=1e4, optimizer_options=options)
    layer = loaded.causal_lm.model.layers[0].mlp.up_proj
    a, b = layer.lora_A.default.weight, layer.lora_B.default.weight
    models.loss_alone(loaded.model, models.examples()[0]).backward()
    expected = -b.grad @ torch.linalg.inv(a @ a.T + 0.5 * torch.eye(16))
    optimizer.step()
    torch.testing.assert_close(b, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("warmup", [2, 1 / 3])
@pytest.mark.parametrize(
    ("name", "after_warmup"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]),
    ],
)
def test_a_schedule_warms_up_for_a_count_or_a_share_of_the_steps(name, warmup, after_warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule, rates = make_schedule(optimizer, TrainSettings(schedule=name, warmup=warmup), steps=6), []
    for _ in range(6):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([0, 0.5, *after_warmup])
