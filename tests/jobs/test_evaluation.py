"""Where generated outputs end, and outputs that are held to labels, on both backends."""

import re

import numpy as np
import pytest
import torch
from backends import models

from tuneoff.backends import GenerationRequest
from tuneoff.jobs.evaluation import Generator
from tuneoff.spec.sources import GenerateSpec

import tiny

EOS = 0
BACKENDS = ["fast", "reference"]
LABELS = [" red", " red sky", " red sky blue", " green one two three", " green one two yes", " no"]


@pytest.fixture(scope="module")
def tokenizer():
    """One in six of its tokens holds a line break and other text."""
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([f"{number}.\n{number}" for number in range(60)] + ["\n\n", "+\n"])
    return tokenizer


def model_for(tokenizer, method="lora", architecture="llama", **overrides):
    return models.moved(models.lively_model(architecture, vocab_size=len(tokenizer), **overrides), method)


def held_to(labels, tokenizer, **settings):
    tokens = tuple((*tokenizer.encode(label), EOS) for label in labels)
    return GenerateSpec(max_new_tokens=1, constrain="labels", labels=tokens, **settings)


@torch.no_grad()
def generate(loaded, tokenizer, settings, prompts, backend="auto", fed=None):
    """Each output and whether it was cut off. `fed` collects the number of tokens in each pass."""
    generator = Generator(tokenizer, (EOS,), settings, loaded.context_length)
    path = models.chooser(loaded, backend, longest=400).for_generation(loaded, settings, (EOS,)).path
    fed = [] if fed is None else fed
    embeddings = loaded.causal_lm.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, inputs, __: fed.append(inputs[0].numel())):
        return generator.outputs(path, list(map(generator.request, prompts)), lambda *_: None)


def favouring(loaded, scores):
    """Make the model prefer some tokens to all others, wherever it is."""
    bonus = torch.zeros(loaded.config.vocab_size)
    bonus[list(scores)] = torch.tensor(list(scores.values()), dtype=torch.float32)
    loaded.causal_lm.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + bonus)
    return loaded


class Reciting:
    """Writes a text for every request, until it is told that the row has ended."""

    def __init__(self, tokenizer, text):
        self.tokens, self.written = tokenizer.encode(text), []

    def generate(self, requests, finished):
        for index in range(len(requests)):
            ends = (end for end in range(1, len(self.tokens)) if finished(self.tokens[:end]))
            self.written.append(self.tokens[: next(ends, None)])
            yield index, self.written[-1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_ends_with_the_token_that_holds_its_line_break(tokenizer, backend):
    loaded, prompts, fed = model_for(tokenizer), models.sequences([4, 9, 6, 12]), []
    whole = [models.output_alone(loaded.model, GenerationRequest(prompt, 30)) for prompt in prompts]
    settings = GenerateSpec(max_new_tokens=200, one_line=True)
    assert generate(loaded, tokenizer, settings, prompts, backend, fed) == [
        (re.match(r"\s*\S[^\r\n]*", tokenizer.decode(new))[0], False) for new in whole
    ]
    assert len(fed) <= 30


def test_a_line_break_ends_nothing_in_a_thought_that_the_prompt_opened(tokenizer):
    generator = Generator(tokenizer, (EOS,), GenerateSpec(max_new_tokens=99, one_line=True), None)
    requests = [generator.request(np.array(tokenizer.encode(prompt))) for prompt in ("Q<think>\n", "Q")]
    backend = Reciting(tokenizer, "one\ntwo</think>\n\nyes\nno no")
    outputs = generator.outputs(backend, requests, lambda *_: None)
    assert outputs == [("one\ntwo</think>\n\nyes", False), ("one", False)]
    assert tokenizer.batch_decode(backend.written) == ["one\ntwo</think>\n\nyes\n", "one\n"]


def test_json_that_the_limit_ends_is_kept_and_counts_as_cut_off(tokenizer):
    generator = Generator(tokenizer, (EOS,), GenerateSpec(max_new_tokens=99, one_line=True), None)
    requests = [generator.request(np.array([5]))]
    assert generator.outputs(Reciting(tokenizer, "[\n1,\n2"), requests, lambda *_: None) == [
        ("[\n1,\n2", True)
    ]


@torch.no_grad()
def greedy_label(model, tokenizer, prompt):
    """The label that a whole forward pass for every token leads to."""
    left, new = [tokenizer.encode(label) for label in LABELS], []
    endings = [EOS, *(tokenizer.encode(text)[0] for text in ("\n", "\r", "\n\n"))]
    while len(left) > 1:
        ids = torch.tensor([[*prompt, *new]])
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, -1]
        allowed = [token for label in left for token in label[len(new) : len(new) + 1] or endings]
        best = max(allowed, key=lambda token: logits[token])
        left = [new] if best in endings else [one for one in left if one[len(new) :][:1] == [best]]
        new = [*new, best]
    return tokenizer.decode(left[0])


@pytest.mark.parametrize(
    ("backend", "method", "options"),
    [
        ("fast", "lora", {}),
        ("reference", "lora", {}),
        ("reference", "lora", {"prompt_lookup_num_tokens": 3}),
        ("auto", "prompt-tuning", {}),
        ("auto", "prefix-tuning", {}),
    ],
)
def test_the_likeliest_allowed_token_leads_to_a_whole_label_whatever_the_limit(
    tokenizer, backend, method, options
):
    loaded, prompts = model_for(tokenizer, method), models.sequences([5, 5, 9, 9, 9, 12] * 3)
    settings = held_to(LABELS, tokenizer, max_length=6, batch_size=1 if options else 4, options=options)
    expected = [greedy_label(loaded.model, tokenizer, prompt) for prompt in prompts]
    assert generate(loaded, tokenizer, settings, prompts, backend) == [(label, False) for label in expected]
    assert len(set(expected)) > 2


@pytest.mark.parametrize("method", ["lora", "prompt-tuning"])
@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "temperature": 5.0, "top_k": 3},
        {"num_beams": 5},
        {"num_beams": 3, "do_sample": True},
        {"min_new_tokens": 4, "no_repeat_ngram_size": 1},
    ],
    ids=str,
)
def test_any_decoding_writes_only_labels(tokenizer, method, options):
    settings = held_to(LABELS, tokenizer, options=options)
    torch.manual_seed(0)
    outputs = generate(model_for(tokenizer, method), tokenizer, settings, models.sequences([5, 7] * 6))
    assert set(outputs) <= {(label, False) for label in LABELS}
    assert len(set(outputs)) > 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("favourite", "label"),
    [("<eos>", "C"), ("\n", "C"), ("\n\n", "C"), (";", "C"), ("+\n", "C+"), ("x", "C#")],
)
def test_a_label_that_starts_another_ends_as_a_trained_or_a_prompted_model_ends_it(
    tokenizer, backend, favourite, label
):
    scores = {tokenizer.encode(favourite)[0]: 200, tokenizer.encode("#")[0]: 100}
    loaded = favouring(model_for(tokenizer), scores)
    settings = held_to(["C", "C+", "C#"], tokenizer, stop=(";",))
    assert generate(loaded, tokenizer, settings, models.sequences([4]), backend) == [(label, False)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_label_costs_no_pass_once_it_is_the_only_one_left(tokenizer, backend):
    labels, fed = ["a one two three", "b one two three"], []
    generate(model_for(tokenizer), tokenizer, held_to(labels, tokenizer), models.sequences([7]), backend, fed)
    assert fed[fed.index(7) :] == [7]


def test_the_fast_backend_feeds_the_tokens_that_labels_share_in_one_pass(tokenizer):
    shared, fed = tokenizer.encode(" one two three"), []
    settings = held_to([" one two three?", " one two three!"], tokenizer)
    generate(model_for(tokenizer), tokenizer, settings, models.sequences([7]), "fast", fed)
    assert fed[fed.index(7) :] == [7, len(shared)]


def test_a_single_label_is_every_output(tokenizer):
    settings = held_to([" red sky"], tokenizer)
    assert generate(model_for(tokenizer), tokenizer, settings, models.sequences([3])) == [(" red sky", False)]


def test_a_prompt_that_fills_the_context_makes_room_for_its_label(tokenizer):
    loaded = model_for(tokenizer, "full", "gpt2", n_positions=32)
    settings = held_to([" one two three?", " one two three!"], tokenizer)
    ((output, cut_off),) = generate(loaded, tokenizer, settings, models.sequences([40]))
    assert (output[:-1], cut_off) == (" one two three", False)


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_a_long_prefix_of_shots_is_computed_once(tokenizer, architecture):
    loaded, fed = model_for(tokenizer, architecture=architecture), []
    prompts = models.sequences([303, 308, 305, 311, 304, 306], shared=300)
    outputs = generate(loaded, tokenizer, held_to(LABELS, tokenizer, batch_size=2), prompts, "fast", fed)
    assert [label for label, _ in outputs] == [greedy_label(loaded.model, tokenizer, one) for one in prompts]
    assert sum(fed) < 400
