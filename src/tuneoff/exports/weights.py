"""Write weights as an adapter or as a whole model, and load them as anyone else would."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn
from transformers import GenerationConfig
from transformers.pytorch_utils import Conv1D

from tuneoff.errors import InputError
from tuneoff.exports import plain_lora
from tuneoff.exports.trained import Trained
from tuneoff.files import write_text
from tuneoff.model.faults import describe, is_out_of_memory
from tuneoff.model.loading import load_checkpoint, load_model, load_skeleton
from tuneoff.model.setup import with_adapter
from tuneoff.toolkit import best_device, free_memory, parse_dtype
from tuneoff.toolkit.towers import find_towers, is_multimodal

_ADAPTER_CONFIG = "adapter_config.json"


def copy_weights(trained: Trained, folder: Path) -> list[str]:
    """Copy the run's weights into `folder`. Returns what their user should know about them."""
    folder.mkdir(exist_ok=True)
    if not trained.is_adapter and is_multimodal(load_skeleton(trained.spec.model)):
        _write_with_towers(trained, folder)
        return ["Only the language model was trained. The vision and audio weights are the base model's."]
    for path in trained.weights.iterdir():
        # A link could bring any file of this machine into an upload. PEFT's own card names local paths.
        if path.is_file() and not path.is_symlink() and path.name != "README.md":
            shutil.copyfile(path, folder / path.name)
    if not trained.is_adapter:
        return []

    notes = []
    with loading(trained.weights):
        config = json.loads((folder / _ADAPTER_CONFIG).read_bytes())
        config["base_model_name_or_path"] = trained.spec.model.name
        if config.get("tokenizer_kwargs"):
            config["tokenizer_kwargs"] = None  # They only start a prompt, and may hold an access token.
        if plain_lora.can_be_plain(config, trained):
            config = plain_lora.make_plain(folder, config, trained)
            notes.append(
                "Training started from a part of the base weights. The adapter is written as ordinary LoRA "
                "of twice the rank, which fits the unchanged base model."
            )
        elif plain_lora.alters_base(config):
            notes.append(
                "PEFT changes the base weights as it loads this adapter. A server that reads LoRA files "
                "by itself would not, so give it a merged export."
            )
    write_text(folder / _ADAPTER_CONFIG, json.dumps(config, indent=2, sort_keys=True) + "\n")
    return notes


def _write_with_towers(trained: Trained, folder: Path) -> None:
    """Write the trained language model together with the base model's towers, which a run does not save."""
    cpu = torch.device("cpu")
    towers = find_towers(load_checkpoint(trained.spec.model, cpu))
    free_memory()
    with loading(trained.weights):
        model = load_model(trained.spec.model.stored_in(trained.weights), cpu)
    for path, tower in towers.items():
        owner, _, name = path.rpartition(".")
        setattr(model.get_submodule(owner), name, tower)
    _save(model, folder)


def _save(model: Any, folder: Path) -> None:
    model.generation_config = GenerationConfig()  # The base model's may be one that refuses to be saved.
    model.save_pretrained(folder)


def load_adapter(trained: Trained, folder: Path) -> Any:
    # Not the run's seed, which would hide any random weights that the files lack.
    return _with_adapter(
        load_checkpoint(trained.spec.model, best_device()), trained, folder, trained.spec.seed ^ 1
    )


def load_whole(trained: Trained, folder: Path, dtype: str) -> Any:
    settings = trained.spec.model.stored_in(folder).model_copy(update={"dtype": dtype})
    with loading(trained.weights):
        return load_checkpoint(settings, best_device())


def write_merged(trained: Trained, adapter: Path, folder: Path, dtype: str) -> None:
    spec = trained.spec
    if trained.is_quantized:
        # Merging into the quantised weights themselves would round most of the update away.
        base = load_checkpoint(spec.model, best_device())
        base.dequantize(parse_dtype(dtype))
        base.to(parse_dtype(dtype))
    else:
        base = load_checkpoint(spec.model.model_copy(update={"dtype": dtype}), best_device())
    own_weights = _weight_names(base)
    model = _with_adapter(base, trained, adapter, spec.seed)
    refusal = f"{trained.label} ({spec.method.peft_type}) cannot be merged into the model's weights"
    cure = "Export it without --merge, as an adapter."
    if model.active_peft_config.is_prompt_learning:
        raise InputError(f"{refusal}, because it learns virtual tokens and changes no weight. {cure}")
    try:
        _untie_adapted(model)
        merged = model.merge_and_unload(safe_merge=True)
    except Exception as error:  # Each method refuses in its own way.
        if is_out_of_memory(error):
            raise
        raise InputError(f"{refusal}. {cure} PEFT says: {describe(error)}") from error
    if extra := sorted(_weight_names(merged) - own_weights):
        raise InputError(f"{refusal}: the model has no place for {extra[0]}. {cure}")
    if trained.is_quantized:
        _transpose_back(merged, load_skeleton(spec.model))
    _save(merged, folder)


def _weight_names(model: nn.Module) -> set[str]:
    return {name for name, _ in model.named_parameters(remove_duplicate=False)}


def _transpose_back(merged: nn.Module, skeleton: nn.Module) -> None:
    """Transpose the weights of GPT-2's Conv1D layers, which quantising made into linear ones."""
    for name, original in skeleton.named_modules():
        if isinstance(original, Conv1D) and isinstance(layer := merged.get_submodule(name), nn.Linear):
            layer.weight = nn.Parameter(layer.weight.detach().T.contiguous(), requires_grad=False)


def _untie_adapted(model: Any) -> None:
    """Untie adapted weights, so that an update to the embeddings spares the output head, or the reverse."""
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            base = layer.get_base_layer()
            if uses[id(getattr(base, "weight", None))] > 1:
                base.weight = nn.Parameter(base.weight.detach().clone(), requires_grad=False)


def _with_adapter(base: Any, trained: Trained, folder: Path, seed: int) -> Any:
    with loading(trained.weights):
        return with_adapter(base, folder, trained.spec.model, seed)


@contextmanager
def loading(weights: Path) -> Iterator[None]:
    """Turn an error in loading the weights in this folder into a short InputError."""
    try:
        yield
    except Exception as error:  # PEFT, safetensors and json each raise their own kinds.
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The weights in {weights} do not load ({describe(error.__cause__ or error)}). "
            "If they are damaged, delete their run's folder and run the study again, or export them again."
        ) from error
