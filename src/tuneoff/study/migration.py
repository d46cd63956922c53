"""Give the jobs of a format-1 folder the ids and stage records of format 2. No file moves."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from tuneoff.errors import DamagedError
from tuneoff.spec import JobSpec, RunSpec, SearchSpec
from tuneoff.store import Backend, JobFolder, Result, StudyFolder
from tuneoff.tasks import Tokenized
from tuneoff.tasks.tokens import format_1

_OF_PREDICTING = {"test_items", "test_seconds"}


def migrate(study: StudyFolder, planned: Iterable[Tokenized]) -> None:
    """Migrate every job whose tokens are stored, or are among those that were just `planned`."""

    @cache
    def tokens_of(folder: str, digest: str) -> Tokenized | None:
        with suppress(DamagedError):
            return Tokenized.load(study.data(folder))
        return next((tokens for tokens in planned if format_1.digest_of(tokens) == digest), None)

    for folder in study.jobs():
        with suppress(DamagedError):
            spec = folder.read_spec()
            if _has_one_digest(spec) and (
                tokens := tokens_of(spec.token_files.folder, spec.token_files.digest)
            ):
                spec = _with_stage_digests(spec, tokens)
                if isinstance(spec, RunSpec):
                    _write_stages(spec, folder)
                folder.write_spec(spec)  # Last, so that an interrupted migration is done again.


def _has_one_digest(spec: JobSpec) -> bool:
    stage = spec.source if isinstance(spec, SearchSpec) else spec.predict
    return spec.tokens is not None and stage.data_digest == spec.tokens.digest


def _with_stage_digests(spec: JobSpec, tokens: Tokenized) -> JobSpec:
    fields = spec.model_dump()
    if spec.training:
        fields["source"]["data_digest"] = tokens.training_digest
        if spec.training.validation:
            fields["source"]["validation"]["data_digest"] = tokens.prediction_digest("validation")
    if not isinstance(spec, SearchSpec):
        fields["predict"]["data_digest"] = tokens.prediction_digest("test")
    return spec.model_validate(fields)


def _write_stages(spec: RunSpec, folder: JobFolder) -> None:
    """Divide a run's one result among its stages. The costs that they shared go to the first."""
    whole = folder.read_result()
    rest = whole.model_dump(exclude={"status", "cause", "bad_input", "score", "forgetting"})
    if spec.training and whole.checkpoint_bytes is not None:
        trained = {key: value for key, value in rest.items() if key not in _OF_PREDICTING} | {
            "backend": Backend(train=whole.backend.train),
            "fallbacks": {key: why for key, why in whole.fallbacks.items() if key != "generate"},
            "phases": {name: phase for name, phase in whole.phases.items() if name != "test"},
            "weights_digest": folder.weights_digest(),
        }
        folder.write_stage(spec, "train", Result.model_validate(trained))
        test_phase = {name: phase for name, phase in whole.phases.items() if name == "test"}
        rest = {key: rest[key] for key in (*_OF_PREDICTING, "backend", "fallbacks")} | {"phases": test_phase}
    if whole.status == "done":
        if spec.general_text:
            folder.write_stage(spec, "forgetting", Result(forgetting=whole.forgetting))
        folder.write_stage(spec, "predict", Result.model_validate(rest))
