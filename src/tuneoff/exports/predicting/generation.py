"""Load trained weights, and generate with the backend and the decoding of their run."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tuneoff.backends import Chooser, make_probes
from tuneoff.backends.retry import RetryingGeneration
from tuneoff.errors import TuneoffError
from tuneoff.exports.predicting.progress import Progress
from tuneoff.exports.predicting.weights import Weights
from tuneoff.exports.prompts import Prompter
from tuneoff.exports.weights import loading
from tuneoff.jobs.evaluation import Generator, eval_mode
from tuneoff.model import load_tokenizer, settle_precision, setup, validate_generation
from tuneoff.model.examples import Ids
from tuneoff.model.faults import is_out_of_memory
from tuneoff.model.loaded import LoadedModel
from tuneoff.model.loading import load_model
from tuneoff.tasks import Example
from tuneoff.tasks.reading import Row
from tuneoff.tasks.tokens.chat_template import TemplateError
from tuneoff.toolkit import best_device

_PROBE_PROMPTS = 8


def generate(
    weights: Weights, rows: Sequence[Row], questions: Sequence[Example], progress: Progress
) -> list[str]:
    """An output for each question. Its row names it in an error."""
    validate_generation(weights.generate)  # Stored options are passed to `generate`, which can run code.
    tokenizer = load_tokenizer(weights.tokenizer)
    if weights.base_template is not None:
        tokenizer.chat_template = weights.base_template or None
    prompter = Prompter(tokenizer, weights.prompt_format, weights.notes)
    prompts = [_tokens(prompter, *pair) for pair in zip(rows, questions, strict=True)]
    try:
        loaded = _load(weights)
        generator = Generator(tokenizer, weights.stop_ids, weights.generate, loaded.context_length)
        requests = list(map(generator.request, prompts))
        longest = max(len(request.prompt) + request.limit for request in requests)
        probes = make_probes(loaded, np.concatenate(prompts[:_PROBE_PROMPTS]), longest)
        chooser = Chooser(weights.source.backend, probes, weights.train.micro_batch_tokens)
        with eval_mode(loaded, weights.seed):
            choice = chooser.for_generation(loaded, weights.generate, weights.stop_ids)
        progress.say(f"Answering with {weights.label}, on the {choice.name} backend.")
        with eval_mode(loaded, weights.seed), progress.bar(len(requests)) as advance:
            outputs = generator.outputs(RetryingGeneration(choice.path, progress.say), requests, advance)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise TuneoffError(
            "Memory ran out. To use the CPU's memory and not a GPU's, set CUDA_VISIBLE_DEVICES to nothing."
        ) from error
    if cut := sum(len(each.prompt) < len(prompt) for each, prompt in zip(requests, prompts, strict=True)):
        progress.say(f"Warning: {cut:,} of the prompts lost their start, to fit the model's context.")
    if cut := sum(cut_off for _, cut_off in outputs):
        progress.say(f"Warning: the study's length limit ended {cut:,} of the outputs.")
    return [output for output, _ in outputs]


def _tokens(prompter: Prompter, row: Row, question: Example) -> Ids:
    try:
        return prompter.tokens(question)
    except TemplateError as error:
        raise row.error(f"{error}. Change or remove this chat.") from error


def _load(weights: Weights) -> LoadedModel:
    settings, _ = settle_precision(weights.source.model, weights.train, trains_all=False)
    with _without_remark_on_temperature():
        model = load_model(settings, best_device())
    if weights.adapter:
        with loading(weights.adapter):
            model = setup.with_adapter(model, weights.adapter, settings, weights.seed)
    return setup.as_loaded(model.requires_grad_(False), weights.train)


@contextmanager
def _without_remark_on_temperature() -> Iterator[None]:
    """An export names a temperature for servers, and transformers remarks that greedy decoding needs none."""
    logger = logging.getLogger("transformers.generation.configuration_utils")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
