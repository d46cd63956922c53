import pytest
import torch
from backends import models
from backends.models import assert_same_step, examples, moved, step_alone, step_by
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from tuneoff.backends import choose
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.backends.norms import fusable_norms


@pytest.mark.parametrize(("architecture", "count"), [("llama", 5), ("qwen3", 9), ("gemma2", 0), ("gpt2", 0)])
def test_fused_norms_keep_every_gradient_also_where_layers_are_recomputed(architecture, count):
    loaded, step = moved(architecture, "full"), examples()
    assert len(fusable_norms(loaded)) == count
    path = PackedLoss(loaded, 12, recompute=True, fused_norms=True)
    assert_same_step(step_by(path, step), step_alone(loaded, step))


def test_a_norm_that_only_looks_like_llamas_is_left_as_it_is(monkeypatch):
    own = LlamaRMSNorm.forward
    monkeypatch.setattr(choose, "has_fused_norms", lambda _: True)
    assert [choice.path.fused_norms for choice in models.choices(moved("llama"))] == [True, True]
    monkeypatch.setattr(LlamaRMSNorm, "forward", lambda self, x: own(self, x - torch.mean(x, -1, True)))
    for choice in models.choices(moved("llama")):
        assert (choice.name, choice.path.fused_norms) == ("fast", False)
        assert "differ" in choice.forgone["fused_norms"]
