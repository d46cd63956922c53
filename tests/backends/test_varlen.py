"""The real kernel where there is a GPU. Elsewhere, a stand-in that does what its manual says."""

import pytest
import torch
import torch.nn.functional as F
from backends import models
from backends.models import assert_same_step, examples, moved, output_alone, step_alone, step_by

from tuneoff.backends import GenerationRequest, choose, varlen
from tuneoff.backends.fast_generation import PackedGeneration
from tuneoff.backends.fast_loss import PackedLoss
from tuneoff.model.examples import Tokens

ARCHITECTURES = ["llama", "qwen3", "mistral", "gemma3_text", "gpt2"]


def by_the_manual(
    query, key, value, query_starts, key_starts, most_q, most_k, *, scale, window_size, enable_gqa=True
):
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert (most_q, most_k) == (query_starts.diff().max(), key_starts.diff().max())
    left, right = window_size
    outputs = []
    pieces = (
        query.split(query_starts.diff().tolist()),
        *(x.split(key_starts.diff().tolist()) for x in (key, value)),
    )
    for q, k, v in zip(*pieces, strict=True):
        back = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
        mask = ((back <= left) | (left < 0)) & ((-back <= right) | (right < 0))
        heads_first = (x.transpose(0, 1) for x in (q, k, v))
        outputs.append(F.scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=enable_gqa))
    return torch.cat(outputs, dim=1).transpose(0, 1)


STEPS = {
    "apart": examples(),
    "one prefix": examples(shared=8),
    "nested prefixes": list(map(Tokens.all_trained, models.nested())),
}


@pytest.mark.parametrize("case", STEPS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernel_is_given_the_right_keys_and_windows(monkeypatch, architecture, case):
    calls = []
    monkeypatch.setattr(
        varlen, "varlen_attn", lambda *given, **named: calls.append(1) or by_the_manual(*given, **named)
    )
    loaded, step = moved(architecture), STEPS[case]
    assert_same_step(step_by(PackedLoss(loaded, 1024, varlen=True), step), step_alone(loaded, step))
    requests = [GenerationRequest(example.ids, 3) for example in step]
    with torch.no_grad():
        found = dict(PackedGeneration(loaded, 3, 1024, varlen=True).generate(requests, lambda _: False))
    assert found == {index: output_alone(loaded.model, request) for index, request in enumerate(requests)}
    assert calls


def test_a_kernel_that_fails_its_check_gives_way_to_masks_and_not_to_the_reference(monkeypatch):
    monkeypatch.setattr(choose, "has_varlen", lambda _: True)  # On a CPU, the real kernel raises.
    for choice in models.choices(moved("llama")):
        assert (choice.name, choice.path.varlen) == ("fast", False)
        assert "its check raised" in choice.forgone["varlen"]
    monkeypatch.setattr(varlen, "varlen_attn", by_the_manual)
    assert [each.path.varlen for each in models.choices(moved("llama"))] == [True] * 2
    assert models.choices(moved("gpt2"))[0].forgone == {"varlen": "the model has attention dropout"}


@pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0),
    reason="needs a recent CUDA GPU",
)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_on_cuda_the_real_kernel_and_a_fused_optimizer_are_used(architecture):
    bare = models.lively_model(architecture, attn_pdrop=0.0).to("cuda", torch.bfloat16)
    loaded, optimizer = models.untrained(bare, amp="bfloat16")
    choices = models.choices(loaded)
    assert [(each.fallback, each.forgone) for each in choices] == [(None, {})] * 2
    assert [each.path.varlen for each in choices] == [True] * 2
    assert optimizer.defaults["fused"]
    step = examples(shared=8)
    with_kernel, with_masks = (PackedLoss(loaded, 1024, varlen=each).losses(step) for each in (True, False))
    torch.testing.assert_close(with_kernel, with_masks, rtol=0.02, atol=0)
