"""Choose a run, write and check its export, and upload it."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import InputError
from tuneoff.exports.card import model_card
from tuneoff.exports.local_paths import name_base
from tuneoff.exports.record import RECORD, ExportRecord, Kind
from tuneoff.exports.source import Chosen, base_model, choose_run, is_on_hub, training_as_run
from tuneoff.exports.staging import staged
from tuneoff.files import (
    StrPath,
    from_json,
    read_json,
    size_bytes,
    to_json,
    why_unwritable,
    write_json,
    write_text,
)
from tuneoff.redaction import file_name
from tuneoff.report import printable
from tuneoff.spec import ModelSettings, Pretrained, anchored_metric
from tuneoff.tasks import BUILT_IN_METRICS, Metric, get_metric
from tuneoff.telemetry.console import format_bytes

if TYPE_CHECKING:
    from tuneoff.exports.check import Check
    from tuneoff.exports.write import Written

_KINDS = {"adapter": "a PEFT adapter", "merged": "a merged model", "full": "a whole model"}


@dataclass(frozen=True)
class Exported:
    path: str
    kind: Kind
    candidate: str
    seed: int
    run: str
    """The folder of the run that was exported."""
    dtype: str
    """The type of the weights: for an adapter, its base model's."""
    size_bytes: int
    check: "Check"
    metric: str
    merged_score: float | None
    """The score on the whole test split, where the adapter was merged into dequantised weights."""
    unmerged_score: float | None
    """The score of this run's stored outputs, for comparison."""
    notes: tuple[str, ...]
    pushed_to: str | None = None

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = from_json(to_json(asdict(self)))
        return document

    def describe(self) -> str:
        lines = [
            f"Exported {self.candidate}, seed {self.seed}, as {_KINDS[self.kind]} "
            f"({format_bytes(self.size_bytes)}) to {self.path}",
            f"Reloaded with the stock libraries: {self.check.describe()}.",
            *self.notes,
            f"Uploaded to {self.pushed_to}" if self.pushed_to else "Its README.md shows how to load it.",
        ]
        return printable("\n".join(lines))


def export(
    folder: StrPath,
    out: StrPath,
    *,
    candidate: str | None = None,
    merge: bool = False,
    push: str | None = None,
    private: bool = True,
    force: bool = False,
    base: StrPath | None = None,
    metric: str | None = None,
    trust_remote_code: bool = False,
) -> Exported:
    """Write the pick of the study in `folder` to `out`, reload it, and check it against the stored run.

    Args:
        candidate: export this one instead. Its seed is the best on validation.
        merge: fold the adapter into the base weights, for a plain transformers model.
        push: a Hub repository to upload it to, which is created if need be.
        private: refuse a public repository, and create a private one.
        force: replace an earlier export in `out`, and a model in the repository.
        base: where the base model's folder is now, if it has moved.
        metric: what scores a merge into dequantised weights. The study's own is used only if it is built in.
        trust_remote_code: let the base model run its own code. A stored study cannot allow that.

    Nothing is written unless the check passes. Bad input raises InputError, and a failed check TuneoffError.
    """
    comparison = compare_runs(folder)
    chosen = choose_run(comparison, candidate)
    out = Path(out).resolve()
    _validate_out(out, force)
    if push is not None:
        from tuneoff.exports import hub

        push = hub.validate_repository(push, private=private, force=force)
    model = base_model(training_as_run(chosen.run), base, trust_remote_code)
    if str(out) == model.name:
        raise InputError(f"{out} is this study's base model. Name another folder with -o.")
    dequantizes = merge and model.is_quantized
    if metric and not dequantizes:
        raise InputError("--metric scores only a --merge into quantised weights. Leave it out.")
    scorer = _scorer(comparison, metric) if dequantizes else None
    scored_by = file_name(scorer.name if scorer else comparison.metric)

    from tuneoff.exports.write import write_export

    try:
        with staged(out) as scratch:
            written = write_export(chosen.run, model, scratch, merge=merge, metric=scorer)
            notes = (*chosen.notes, *written.notes, *([_merge_note(written, model, scored_by)] * dequantizes))
            needs_local_base = written.kind == "adapter" and not is_on_hub(model)
            base_path = name_base(scratch, Path(model.name), out) if needs_local_base else None
            card = model_card(comparison, chosen, model, written, notes, repository=push, base_path=base_path)
            write_text(scratch / "README.md", card)
            write_json(scratch / RECORD, _record(chosen, written, base_path, scratch).model_dump())
            for weights in scratch.glob("*.safetensors"):
                shutil.copymode(scratch / RECORD, weights)  # They are written for their owner alone.
            _validate_out(out, force)  # Minutes may have passed.
    except Exception as error:  # safetensors and tokenizers report a full disk in their own kinds of error.
        if not (reason := why_unwritable(error) or (isinstance(error, OSError) and error)):
            raise
        raise InputError(f"Cannot export to {out}: {reason}. Choose another folder, or make room.") from error
    exported = Exported(
        path=str(out),
        kind=written.kind,
        candidate=chosen.candidate.name,
        seed=chosen.spec.seed,
        run=str(chosen.run.path),
        dtype=written.dtype,
        size_bytes=size_bytes(out),
        check=written.check,
        metric=scored_by,
        merged_score=written.merged_score,
        unmerged_score=written.unmerged_score,
        notes=notes,
    )
    if push is None:
        return exported
    return replace(exported, pushed_to=hub.upload(out, push, private=private, force=force))


def _record(chosen: Chosen, written: "Written", base_path: str | None, folder: Path) -> ExportRecord:
    training = training_as_run(chosen.run)
    model = training.model
    shown = model if is_on_hub(model) else model.model_copy(update={"name": file_name(model.name)})
    return ExportRecord.model_validate(
        asdict(written)
        | {
            "run_id": chosen.spec.id,
            "seed": training.seed,
            "base": Pretrained(model=shown, model_digest=training.model_digest, backend=training.backend),
            "amp": training.train.amp,
            "base_path": base_path,
            "files": _files(folder),
        }
    )


def _validate_out(out: Path, force: bool) -> None:
    """Refuse a folder that holds anything but an export, since it is replaced whole."""
    if Path.cwd().is_relative_to(out):
        raise InputError(f"An export replaces its folder, and you are in {out}. Name a new folder with -o.")
    if out.is_file():
        raise InputError(f"{out} is a file. Name a new folder with -o.")
    if not (present := _files(out)):
        return
    try:
        ours = {RECORD, *read_json(out / RECORD)["files"]}
    except (OSError, ValueError, KeyError, TypeError):
        ours = set()
    if others := [file for file in present if file not in ours]:
        raise InputError(
            f"{out} holds files that no export wrote, such as {others[0]}, and they would be lost. "
            "Name a new folder with -o."
        )
    if not force:
        raise InputError(
            f"{out} holds an earlier export. Name another folder, or pass --force to replace it."
        )


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _scorer(comparison: Comparison, named: str | None) -> Metric | None:
    """The metric that is named now, or else the study's if it is built in. A study may name any code."""
    if named is not None:
        return get_metric(anchored_metric(named, Path.cwd()))
    return get_metric(comparison.metric) if comparison.metric in BUILT_IN_METRICS else None


def _merge_note(written: "Written", base: ModelSettings, metric: str) -> str:
    merged = f"The adapter is merged into the {base.dtype} base weights, dequantised to {written.dtype}."
    if written.merged_score is None:
        return f"{merged} That was not scored, as {metric} is your own code: name it with --metric to run it."
    return (
        f"{merged} On the test split, {metric} is now {written.merged_score:.3f}, "
        f"and was {written.unmerged_score:.3f} for this seed."
    )
