"""Tiny models with a method applied, and the plainest way to compute their losses and outputs."""

from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F

from tuneoff.backends import Chooser, make_probes
from tuneoff.model import find_preset, resolve_method
from tuneoff.model.examples import Tokens
from tuneoff.model.setup import make_trainable
from tuneoff.spec import GenerateSpec, ModelSettings, TrainSettings, TrainSpec

import tiny

STEPS = 10


def lively_model(architecture="llama", **overrides):
    """With the usual small weights attention is nearly uniform, and a wrong position would barely show."""
    return tiny.model(architecture, **({"initializer_range": 0.15} | overrides))


def spec_for(bare, method="lora", options=None, **train):
    """Only the parts of a training's spec that setting up a model reads."""
    preset = find_preset(method)
    return TrainSpec.model_construct(
        seed=0,
        model=ModelSettings(name="tiny", dtype="float32"),
        method=resolve_method(preset, options or {}, bare, STEPS),
        train=TrainSettings(**({"steps": STEPS, "lr": 0.01, "amp": False} | preset.train | train)),
    )


def untrained(bare, method="lora", options=None, **train):
    """A loaded model and its optimizer. `bare` is a model or the name of an architecture."""
    bare = lively_model(bare) if isinstance(bare, str) else bare
    loaded, optimizer = make_trainable(bare, spec_for(bare, method, options, **train))
    loaded.model.eval()
    return loaded, optimizer


def moved(bare, method="lora", options=None, **train):
    """A model whose trainable weights have left their initial values, where most adapters do nothing."""
    loaded, _ = untrained(bare, method, options, **train)
    random = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in loaded.trainable.values():
            weight.add_(0.03 * torch.randn(weight.shape, generator=random))
    return loaded


def sequences(lengths, shared=0):
    """Random ids of these lengths, of which exactly the first `shared` are the same in all."""
    random = np.random.default_rng(0)
    rows = [random.integers(2, tiny.VOCABULARY_SIZE, length) for length in lengths]
    for number, row in enumerate(rows):
        row[:shared] = rows[0][: len(row[:shared])]
        row[shared : shared + 1] = 2 + number
    return rows


def nested():
    """Two instructions, passages behind each, questions on those and a chat's next turn, shuffled."""
    one, other, *parts = sequences([11, 6, 14, 9, 4, 5, 3, 7])
    first, second, who, why, when, later = parts
    trees = [
        (one, first, who),
        (other, second, why),
        (one, second, when),
        (one, first, why, later),
        (later,),
        (other, second, who),
        (one, first, why),
    ]
    return list(map(np.concatenate, trees))


def distinct_tokens(rows):
    """The size of the rows' prefix tree."""
    return len({tuple(row[:end]) for row in rows for end in range(1, len(row) + 1)})


def examples(lengths=(9, 23, 12, 17), shared=0):
    """Each has a third of its tokens as the target, and ends in the id that is also used for padding."""
    rows = [np.append(row[:-1], 0) for row in sequences(lengths, shared)]
    return [Tokens(row, np.arange(len(row)) >= max(len(row) * 2 // 3, 1)) for row in rows]


def chooser(loaded, backend="auto", micro_batch_tokens=None, longest=40):
    return Chooser(backend, make_probes(loaded, sequences([200])[0], longest), micro_batch_tokens)


def choices(loaded, backend="auto", options=None, **settings):
    choosing = chooser(loaded, backend, **settings)
    generate = GenerateSpec(options=options or {})
    return choosing.for_loss(loaded), choosing.for_generation(loaded, generate, (0,))


def loss_alone(model, example):
    """The summed loss of one example, from a forward pass that holds nothing else."""
    ids, trained = torch.tensor(example.ids), torch.tensor(example.trained)
    logits = model(input_ids=ids[None], attention_mask=torch.ones_like(ids[None])).logits[0, -len(ids) :]
    return F.cross_entropy(logits[:-1][trained[1:]].float(), ids[trained], reduction="sum")


@torch.no_grad()
def output_alone(model, request, finished=lambda _: False):
    """Greedy decoding without a cache, a batch or `generate`."""
    new = []
    while len(new) < request.limit and not (new and finished(new)):
        ids = torch.tensor([[*request.prompt, *new]])
        new.append(int(model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, -1].argmax()))
    return new


def take_gradients(loaded):
    gradients = {name: weight.grad for name, weight in loaded.trainable.items() if weight.grad is not None}
    loaded.model.zero_grad()
    return gradients


def step_by(path, step):
    """The loss and every gradient of one step."""
    loss, _ = path.backward(step, lambda loss: loss)
    return loss, take_gradients(path.loaded)


def step_alone(loaded, step):
    loss = sum(loss_alone(loaded.model, one) for one in step) / sum(int(one.trained.sum()) for one in step)
    loss.backward()
    return loss.detach(), take_gradients(loaded)


def assert_same_step(found, expected):
    torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=0)
    assert found[1].keys() == expected[1].keys()
    largest = max(gradient.norm() for gradient in expected[1].values())
    assert largest > 0
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= 2e-4 * gradient.norm() + 1e-6 * largest, name


def snapshot(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def assert_unchanged(model, before):
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)


def peak_bytes(work):
    """The most that torch's CPU allocator has handed out at one time during the work."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
