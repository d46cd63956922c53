"""Find trained weights in a study, a run or an export, with all that asking them needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuneoff.compare import compare_runs
from tuneoff.errors import DamagedError, InputError
from tuneoff.exports.record import RECORD, ExportRecord
from tuneoff.exports.source import base_model, choose_run, training_as_run, with_own_trust
from tuneoff.exports.trained import Trained
from tuneoff.files import StrPath, read_json
from tuneoff.redaction import is_absolute
from tuneoff.spec import GenerateSpec, ModelSettings, Pretrained, TrainSettings
from tuneoff.tasks import PromptFormat

_NOT_OPTIONS = ("bos_token_id", "eos_token_id", "pad_token_id", "max_new_tokens", "transformers_version")


@dataclass(frozen=True)
class Weights:
    label: str
    source: Pretrained
    """The whole model, or the base of the adapter."""
    adapter: Path | None
    tokenizer: ModelSettings
    """The model whose tokenizer it uses."""
    base_template: str | dict[str, str] | None
    """The base model's own chat template, where that tokenizer has another."""
    seed: int
    train: TrainSettings
    generate: GenerateSpec
    prompt_format: PromptFormat
    stop_ids: tuple[int, ...]
    notes: tuple[str, ...]
    """What was adapted to the tokenizer."""


def find_weights(folder: Path, candidate: str | None, base: StrPath | None, trust: bool) -> Weights:
    if not (folder / RECORD).is_file():
        return _of_study(folder, candidate, base, trust)
    if candidate is not None:
        raise InputError(f"--candidate: {folder} is an export, which holds one model. Leave it out.")
    return _of_export(folder.resolve(), base, trust)


def _of_study(folder: Path, candidate: str | None, base: StrPath | None, trust: bool) -> Weights:
    run = choose_run(compare_runs(folder), candidate).run
    trained = Trained.read(run, base_model(training_as_run(run), base, trust))
    spec = trained.spec
    return Weights(
        label=trained.label,
        source=spec if trained.is_adapter else _with_model(spec, spec.model.stored_in(trained.weights)),
        adapter=trained.weights if trained.is_adapter else None,
        tokenizer=spec.model,
        base_template=None,
        seed=spec.seed,
        train=spec.train,
        generate=trained.generate,
        prompt_format=trained.prompt_format,
        stop_ids=trained.data.stop_token_ids,
        notes=trained.data.notes,
    )


def _of_export(folder: Path, base: StrPath | None, trust: bool) -> Weights:
    record = ExportRecord.read(folder)
    source, usage = record.base or _unrecorded_base(folder, record, trust), record.usage
    if record.kind == "adapter":
        beside = folder / record.base_path if record.base_path else None
        model = base_model(source, base or beside, trust)
    elif base is not None:
        raise InputError(f"--base: {folder} holds a whole model, which needs no other. Leave --base out.")
    else:
        whole = with_own_trust(source.model, trust).stored_in(folder)
        model = whole.overridden({"dtype": record.dtype, "compute_dtype": "auto"}, RECORD)
    return Weights(
        label=folder.name,
        source=_with_model(source, model),
        adapter=folder if record.kind == "adapter" else None,
        tokenizer=model.stored_in(folder),
        base_template=usage.base_template,
        seed=record.seed,
        # A merge that went to float32 did so because 16 bits lost the update.
        train=TrainSettings(amp=record.amp if record.kind != "merged" else False),
        generate=usage.generate or _unrecorded_decoding(folder, usage.stop_strings),
        prompt_format=usage.prompt_format,
        stop_ids=usage.stop_token_ids,
        notes=usage.notes,
    )


def _with_model(source: Pretrained, model: ModelSettings) -> Pretrained:
    return source.model_copy(update={"model": model})


def _unrecorded_base(folder: Path, record: ExportRecord, trust: bool) -> Pretrained:
    """The base model of an export whose record names none, as far as its other files tell."""
    name = str(folder)
    if record.kind == "adapter":
        name = str(_config(folder / "adapter_config.json").get("base_model_name_or_path"))
    revision = None if record.base_path or is_absolute(name) else "main"
    model = {"name": name, "revision": revision, "dtype": record.dtype, "trust_remote_code": trust}
    return Pretrained(model=ModelSettings.parse(model, RECORD), model_digest="", backend="auto")


def _unrecorded_decoding(folder: Path, stop: tuple[str, ...]) -> GenerateSpec:
    config = _config(folder / "generation_config.json")
    options = {key: value for key, value in config.items() if key not in _NOT_OPTIONS}
    settings = {"max_new_tokens": config.get("max_new_tokens", 0), "stop": stop, "options": options}
    return GenerateSpec.parse(settings, "generation_config.json")


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError) as error:
        raise DamagedError(f"{path} is missing or damaged. Export the model again.") from error
