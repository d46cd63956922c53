"""Write an export, load it again, and keep it only if it repeats the run."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError, TuneoffError
from tuneoff.exports import weights
from tuneoff.exports.check import Check, MismatchError, Reloaded, checked_items
from tuneoff.exports.companions import write_companions
from tuneoff.exports.llama_cpp import write_grammar
from tuneoff.exports.local_paths import redact_configs
from tuneoff.exports.ollama import write_modelfile
from tuneoff.exports.prompts import Prompter
from tuneoff.exports.record import Kind, Usage
from tuneoff.exports.template_check import check_template, spelled_special_token
from tuneoff.exports.trained import Trained
from tuneoff.files import remove
from tuneoff.jobs.score import split_score
from tuneoff.model.faults import is_out_of_memory
from tuneoff.model.loading import load_tokenizer
from tuneoff.model.preview import validate_generation
from tuneoff.spec import ModelSettings
from tuneoff.store import JobFolder
from tuneoff.tasks import Metric
from tuneoff.toolkit import free_memory


@dataclass(frozen=True)
class Written:
    kind: Kind
    dtype: str
    """The type of the reloaded model's weights: for an adapter, its base model's."""
    usage: Usage
    check: Check
    notes: tuple[str, ...]
    merged_score: float | None = None
    """The score on the whole test split, after merging into dequantised weights."""
    unmerged_score: float | None = None
    """The score of the run's stored outputs, by the same metric."""


def write_export(
    run: JobFolder, base: ModelSettings, folder: Path, *, merge: bool, metric: Metric | None
) -> Written:
    """Write the run's export into `folder`. A `metric` scores a merge into dequantised weights."""
    trained = Trained.read(run, base)
    validate_generation(trained.generate)  # Stored options are passed to `generate`, which can run code.
    if metric and metric.generates != trained.has_outputs:
        kind = "outputs" if trained.has_outputs else "losses"
        raise InputError(f"--metric: this run stored {kind}, which {metric.name} cannot score. Leave it out.")
    merging = merge and trained.is_adapter
    try:
        return _merged(trained, folder, metric) if merging else _as_trained(trained, folder)
    except MismatchError as error:
        other_way = " Try it without --merge." if merging else " Try --merge." if trained.is_adapter else ""
        raise MismatchError(
            f"The export of {trained.label} does not repeat the run, so nothing was written: {error}. "
            f"Its files may have changed since, or the libraries may not be those that trained it.{other_way}"
        ) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise TuneoffError(
            "Memory ran out while exporting, so nothing was written. Merging needs room for the whole model, "
            "unquantised. To use the CPU's memory and not a GPU's, set CUDA_VISIBLE_DEVICES to nothing."
        ) from error


def _as_trained(trained: Trained, folder: Path) -> Written:
    notes = weights.copy_weights(trained, folder)
    dtype = trained.spec.model.dtype
    if trained.is_adapter:
        return _finish("adapter", dtype, weights.load_adapter(trained, folder), trained, folder, notes)[0]
    return _finish("full", dtype, weights.load_whole(trained, folder, dtype), trained, folder, notes)[0]


def _merged(trained: Trained, folder: Path, metric: Metric | None) -> Written:
    model = trained.spec.model
    dtype = "float16" if (model.dtype, model.compute_dtype) == ("int8", "auto") else model.float_type
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        adapter = Path(scratch)
        weights.copy_weights(trained, adapter)
        try:
            return _merged_as(dtype, trained, adapter, folder, metric, [])
        except MismatchError:
            if dtype == "float32":
                raise
        remove(folder)
        free_memory()
        note = f"The weights are in float32, because in {dtype} the merged model did not repeat the run."
        return _merged_as("float32", trained, adapter, folder, metric, [note])


def _merged_as(
    dtype: str, trained: Trained, adapter: Path, folder: Path, metric: Metric | None, notes: list[str]
) -> Written:
    weights.write_merged(trained, adapter, folder, dtype)
    free_memory()
    written, reloaded = _finish(
        "merged", dtype, weights.load_whole(trained, folder, dtype), trained, folder, notes
    )
    if not (trained.is_quantized and metric):
        return written
    stored = split_score(trained.predictions, metric, trained.items)[1]
    return replace(written, merged_score=reloaded.score(metric), unmerged_score=stored)


def _finish(
    kind: Kind,
    dtype: str,
    model: Any,
    trained: Trained,
    folder: Path,
    notes: list[str],
) -> tuple[Written, Reloaded]:
    """Add what goes with the weights, and check the model that was loaded from them."""
    form, test = trained.prompt_format, trained.data.splits["test"]
    prompter = Prompter(load_tokenizer(trained.spec.model), form, trained.data.notes)
    usage = write_companions(trained, prompter, folder)
    redact_configs(folder)
    tokenizer = load_tokenizer(trained.spec.model.stored_in(folder))
    prompts = None
    if special := spelled_special_token(form, prompter.encoder):
        notes = [
            *notes,
            f"Training read {special} in the prompt as text. A chat template makes it one token.",
        ]
    else:
        stored = [test.prompt(at).tolist() for at in checked_items(trained)]
        prompts = check_template(tokenizer, prompter, form, stored)
    reloaded = Reloaded(model, tokenizer, trained)
    check = replace(reloaded.check(), prompts=prompts)
    if kind != "adapter":
        write_grammar(folder, usage)
        write_modelfile(folder, tokenizer, usage, int(test.prompt_lengths.max()))
    if trained.has_outputs and not reloaded.is_greedy:
        notes = [
            *notes,
            "The study's decoding was not greedy, so the check compares the loss and no outputs.",
        ]
    return Written(kind, dtype, usage, check, tuple(notes)), reloaded
