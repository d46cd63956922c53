"""Both paths against greedy decoding of one prompt at a time, without a cache."""

import dataclasses

import numpy as np
import pytest
import torch
from backends import models
from backends.models import assert_unchanged, moved, output_alone, snapshot

from tuneoff.backends import GenerationRequest, decoding, memory
from tuneoff.backends.drafts import Drafter
from tuneoff.backends.fast_generation import PackedGeneration
from tuneoff.backends.merging import merged
from tuneoff.backends.onednn import prepackable_layers
from tuneoff.backends.reference import PaddedGeneration
from tuneoff.spec import GenerateSpec

import studies

ARCHITECTURES = ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "gpt2", "mistral", "granite", "cohere"]
METHODS = ["dora", "pissa", "adalora", "ia3", "vera", "oft", "loha", "lokr", "miss", "ln-tuning", "full"]
STOP_IDS = (0,)


def finished(new):
    """About one token in six ends a row, so rows end at different times."""
    return new[-1] % 6 == 0


def requests(shared=0, lengths=(3, 14, 1, 9, 9, 5), limits=(8, 5, 8, 1, 8, 5)):
    prompts = models.sequences([shared + length for length in lengths], shared)
    return [GenerationRequest(prompt, limit) for prompt, limit in zip(prompts, limits, strict=True)]


@torch.no_grad()
def outputs(path, asked, finished=finished):
    found = sorted(path.generate(asked, finished))
    assert [index for index, _ in found] == list(range(len(asked)))
    return [new for _, new in found]


def alone(loaded, asked):
    return [output_alone(loaded.model, request, finished) for request in asked]


def fast(loaded, batch_size=3, micro_batch_tokens=1024):
    return PackedGeneration(loaded, batch_size, micro_batch_tokens)


def reference(loaded, batch_size=3, **options):
    return PaddedGeneration(loaded, batch_size, STOP_IDS, options)


@pytest.mark.parametrize("shared", [0, 9])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_both_paths_decode_as_each_prompt_would_alone(architecture, shared):
    loaded, asked = moved(architecture), requests(shared)
    expected = alone(loaded, asked)
    assert len({tuple(new) for new in expected}) > 3
    assert outputs(fast(loaded), asked) == expected
    assert outputs(reference(loaded), asked) == expected


@pytest.mark.parametrize("method", ["lora", "ia3"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "mistral"])
def test_prompts_with_nested_prefixes_decode_as_alone_however_they_join(architecture, method):
    loaded = moved(architecture, method)
    asked = [GenerationRequest(prompt, 5) for prompt in models.nested()]
    expected = alone(loaded, asked)
    for batch_size, micro_batch_tokens in [(1, 1024), (3, 1), (3, 30), (50, 1024)]:
        assert outputs(fast(loaded, batch_size, micro_batch_tokens), asked) == expected


@pytest.mark.parametrize("batch_size", [1, 3, 50])
def test_a_nested_prefix_is_computed_once_even_for_prompts_that_join_in_different_passes(batch_size):
    loaded, prompts, seen = moved("llama"), models.nested(), []
    embeddings = loaded.causal_lm.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    outputs(fast(loaded, batch_size), [GenerationRequest(prompt, 1) for prompt in prompts])
    assert sum(seen[1:]) == models.distinct_tokens(prompts)  # The first pass measures a slot.


@pytest.mark.parametrize(
    ("grows_batch", "free_slots", "most"), [(True, 10_000, 128), (True, 200, 50), (False, 10_000, 50)]
)
def test_a_batch_size_that_is_left_out_grows_where_memory_is_spare(
    monkeypatch, grows_batch, free_slots, most
):
    loaded, rows = moved("llama"), []
    settings = GenerateSpec(grows_batch=grows_batch)
    path = models.chooser(loaded).for_generation(loaded, settings, STOP_IDS).path
    # Two layers' keys and values, of two heads that are 16 wide, for three tokens.
    monkeypatch.setattr(memory, "free_bytes", lambda _: free_slots * 2 * 2 * 2 * 16 * 4 * 3)
    loaded.causal_lm.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    outputs(path, [GenerationRequest(prompt, 1) for prompt in models.sequences([2] * 150)])
    assert max(rows) == most


@pytest.mark.parametrize(
    ("architecture", "method"),
    [*(("llama", method) for method in METHODS), ("gpt2", "dora"), ("qwen2", "ia3")],
)
def test_merging_keeps_the_outputs_and_gives_every_weight_back_exactly(architecture, method):
    loaded, asked = moved(architecture, method), requests(shared=4)
    expected, before = alone(loaded, asked), snapshot(loaded.model)
    step = models.step_alone(loaded, models.examples())
    weights = dict(loaded.model.named_parameters())
    assert outputs(fast(loaded), asked) == expected
    assert_unchanged(loaded.model, before)
    # The optimizer holds these very objects, and training goes on after a validation.
    assert all(weight is weights[name] for name, weight in loaded.model.named_parameters())
    models.assert_same_step(models.step_alone(loaded, models.examples()), step)


def test_adapters_are_merged_while_generating_and_restored_when_it_is_cut_short():
    loaded = moved("llama")
    before, layer = snapshot(loaded.model), loaded.causal_lm.model.layers[0].mlp.up_proj

    def interrupt(_):
        assert layer.merged
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        outputs(fast(loaded), requests(), interrupt)
    assert not layer.merged
    assert_unchanged(loaded.model, before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_update_too_small_for_16_bit_weights_survives_the_merge(dtype):
    loaded = moved(models.lively_model(intermediate_size=1024).to(dtype))
    layer, before = loaded.causal_lm.model.layers[0].mlp.up_proj, snapshot(loaded.model)
    own = layer.base_layer.weight.detach().float()
    with torch.no_grad():
        layer.lora_B.default.weight *= 0.02 * torch.finfo(dtype).eps * own.std() / delta(layer).std()

    def share_kept(weight):
        return float(((weight.float() - own) * delta(layer)).sum() / delta(layer).square().sum())

    assert share_kept((own + delta(layer)).to(dtype)) < 0.3
    with merged([layer]):
        assert (layer.base_layer.weight.dtype, share_kept(layer.base_layer.weight)) == (
            dtype,
            pytest.approx(1, 0.1),
        )
    assert layer.base_layer.weight.equal(
        before["base_model.model.model.layers.0.mlp.up_proj.base_layer.weight"]
    )


def delta(layer):
    return layer.get_delta_weight("default").detach()


@pytest.mark.filterwarnings("ignore:.*(tie|tied)")
@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_on_one_of_two_tied_matrices_does_not_reach_the_other(target):
    bare = models.lively_model(tie_word_embeddings=True)
    loaded, asked = (
        moved(bare, options={"target_modules": [target, "v_proj"], "lora_alpha": 200}),
        requests(),
    )
    assert outputs(fast(loaded), asked) == alone(loaded, asked)


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_outputs_do_not_depend_on_order_batch_size_or_token_budget(architecture):
    loaded = moved(architecture)
    asked = requests(7, lengths=(3, 110, 1, 9, 60, 5, 40), limits=(9, 5, 9, 1, 9, 5, 2))
    asked += [asked[0], GenerationRequest(asked[1].prompt[:7], 4)]
    expected, random = alone(loaded, asked), np.random.default_rng(0)
    for batch_size, micro_batch_tokens in [(1, 1024), (2, 1), (4, 20), (50, 1024)]:
        order = random.permutation(len(asked))
        for path in (fast(loaded, batch_size, micro_batch_tokens), reference(loaded, batch_size)):
            assert outputs(path, [asked[index] for index in order]) == [expected[index] for index in order]


def test_scarce_memory_means_fewer_rows_at_once_and_the_same_outputs(monkeypatch):
    loaded, asked, rows = moved("llama"), requests(), []
    expected = alone(loaded, asked)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1)
    loaded.causal_lm.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    assert outputs(fast(loaded, batch_size=50), asked) == expected
    assert set(rows) == {1}


@pytest.mark.parametrize("path", [fast, reference])
def test_no_requests_give_no_outputs(path):
    assert outputs(path(moved("llama")), []) == []


@pytest.mark.parametrize("path", [fast, reference])
def test_a_long_prompt_beside_a_short_one_may_fill_the_last_position(path):
    loaded = moved(models.lively_model("gpt2", n_positions=16))
    asked = requests(lengths=(14, 2), limits=(2, 14))
    expected = [output_alone(loaded.model, request) for request in asked]
    assert outputs(path(loaded), asked, lambda _: False) == expected


@pytest.mark.filterwarnings("ignore:Position ids")
@pytest.mark.parametrize("method", ["prompt-tuning", "prefix-tuning", "p-tuning", "adaption-prompt", "lily"])
def test_methods_that_padding_or_neighbours_would_disturb_decode_as_if_alone(method):
    loaded, asked = moved("llama", method), requests(limits=[4] * 6)
    expected = [outputs(reference(loaded), [request])[0] for request in asked]
    assert outputs(reference(loaded, batch_size=6), asked) == expected
    if method != "lily":  # Its earlier tokens see later ones, so a cache changes its outputs.
        assert expected == alone(loaded, asked)


def test_a_checkpoints_own_sampling_settings_do_not_leak_in():
    loaded, asked = moved("llama"), requests()
    own = loaded.causal_lm.generation_config
    own.update(do_sample=True, temperature=5.0, repetition_penalty=3.0, suppress_tokens=list(range(1, 200)))
    assert outputs(reference(loaded), asked) == alone(loaded, asked)
    assert loaded.causal_lm.generation_config.temperature == 5.0


@pytest.mark.parametrize(
    "options", [{"num_beams": 3}, {"repetition_penalty": 0.3}, {"suppress_tokens": list(range(1, 200))}]
)
def test_options_act_as_they_do_in_generate(options):
    loaded, asked = moved("llama"), requests(limits=[5] * 6)
    expected = [
        loaded.model.generate(input_ids=torch.tensor(one.prompt[None]), max_new_tokens=5, **options)[
            0, len(one.prompt) :
        ].tolist()
        for one in asked
    ]
    path, at_stop_id = reference(loaded, **options), lambda new: new[-1] in STOP_IDS
    assert outputs(path, asked, at_stop_id) == expected
    assert outputs(dataclasses.replace(path, options={}), asked, at_stop_id) != expected


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_stop_string_cuts_the_output_before_it_even_inside_a_token(study, tmp_path, backend):
    def tested(**generate):
        train = {"steps": 20, "lr": 0.01}
        settings = study(candidates=["full"], backend=backend, train=train, generate=generate)
        folder, result = studies.run_here(settings, tmp_path)
        assert result.backend.generate == backend
        return [row.output for row in folder.read_predictions()]

    whole = tested()
    stop = whole[0][-2:]
    assert tested(stop=[stop, "never said"]) == [output.partition(stop)[0] for output in whole] != whole


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])
def test_prepacked_weights_give_the_same_outputs_and_are_let_go(architecture):
    loaded, asked = moved(architecture), requests(shared=9)
    if not prepackable_layers(loaded):
        pytest.skip("needs an x86 processor")
    assert models.choices(loaded)[1].path.prepack
    assert outputs(dataclasses.replace(fast(loaded), prepack=True), asked) == alone(loaded, asked)
    assert not any("forward" in vars(module) for module in loaded.model.modules())


def test_without_room_for_copies_nothing_is_merged_or_prepacked(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 100_000)
    path = models.choices(moved("llama"))[1].path
    assert (path.merge, path.prepack) == (False, False)


@pytest.mark.parametrize("right", [0, 2, 7])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2", "mistral"])
def test_right_guesses_save_passes_and_wrong_ones_change_nothing(monkeypatch, architecture, right):
    monkeypatch.setattr(decoding, "_CALL_COST", 10)  # So that even these short rows are attended to apart.
    loaded, asked = moved(architecture), requests(shared=4, limits=(20, 5, 20, 1, 13, 20))
    expected = [output_alone(loaded.model, request, lambda new: new[-1] % 29 == 0) for request in asked]
    truths = {
        tuple(one.prompt): [*one.prompt, *new, *[1] * 7] for one, new in zip(asked, expected, strict=True)
    }

    class Informed(Drafter):
        def __init__(self, prompt):
            super().__init__(prompt)
            self.truth = truths[tuple(prompt)]

        def draft(self):
            coming = self.truth[len(self._tokens) :][: 7 if len(self.truth) % 2 else 3]
            return coming[:right] + [token ^ 1 for token in coming[right:]]

    passes = []
    path = dataclasses.replace(fast(loaded), drafter=Informed, observe=lambda *_: passes.append(1))
    assert outputs(path, asked, lambda new: new[-1] % 29 == 0) == expected
    assert (len(passes) < sum(map(len, expected))) == bool(right)


def test_guesses_keep_to_the_micro_batch():
    class Eager(Drafter):
        def draft(self):
            return [1] * 30

    loaded, asked, fed = moved("llama"), requests(lengths=(3, 3), limits=(40, 40)), []
    path = PackedGeneration(loaded, 2, 12, drafter=Eager, observe=lambda *seen: fed.append(len(seen[2])))
    assert outputs(path, asked, lambda _: False) == [output_alone(loaded.model, one) for one in asked]
    assert (fed[2:4], max(fed) <= 12) == ([6, 6], True)


def test_a_text_that_repeats_itself_is_guessed_to_go_on_and_a_new_one_is_not():
    assert Drafter([9, *[1, 2, 3, 4] * 4, 1]).draft() == [2, 3, 4, 1, 2, 3]  # Right ten times.
    assert Drafter([9, *[1, 2, 3, 4] * 4, 5]).draft() == Drafter(range(30)).draft() == []


def test_copies_of_a_long_shared_prefix_are_not_made_for_a_whole_batch():
    loaded = moved("llama")
    asked = [GenerationRequest(prompt, 2) for prompt in models.sequences([302] * 50, shared=300)]
    # Two layers' keys and values, of two heads that are 16 wide.
    copy_for_each_row = 50 * 300 * 2 * 2 * 2 * 16 * 4
    assert (
        models.peak_bytes(lambda: outputs(PackedGeneration(loaded, 50, 768), asked)) < copy_for_each_row / 2
    )
