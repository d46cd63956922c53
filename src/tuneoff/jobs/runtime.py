"""A job's model in memory, with its tokens and the backends that run it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from tuneoff.backends import Chooser, make_probes
from tuneoff.backends.joint import JointLoss
from tuneoff.backends.retry import RetryingGeneration, RetryingLoss
from tuneoff.errors import DamagedError, InputChangedError
from tuneoff.jobs import evaluation
from tuneoff.jobs.monitor import Monitor
from tuneoff.model import adapters, setup, sharding
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loading import load_model, load_tokenizer
from tuneoff.model.locating import require_unchanged
from tuneoff.model.precision import float16_overflow, settle_precision
from tuneoff.spec import JobSpec, SearchSpec, SplitName, TrainSettings, TrainSpec
from tuneoff.spec.ids import id_of
from tuneoff.spec.sources import Adapter, GenerateSpec
from tuneoff.store import PassedChecks, Prediction, Result, StudyFolder
from tuneoff.tasks import Tokenized
from tuneoff.telemetry import package_versions
from tuneoff.toolkit import count_parameters, device_name, free_memory

_PROBE_EXAMPLES = 8
_OVERFLOW_PROBE_TOKENS = 256


class Runtime:
    """Loads the job's base model. Raises InputChangedError unless it and the tokens are those planned."""

    def __init__(self, job: JobSpec, monitor: Monitor) -> None:
        self.monitor = monitor
        self.dist = monitor.dist
        self.study = StudyFolder.around(monitor.folder)
        self.source = job.pretrained
        """The planned source, switched to float32 if float16 overflows."""
        self.decoding = _decoding(job)
        """None where the job generates nothing."""
        with monitor.phase("load"):
            self.tokens = _load_tokens(self.study.data(job.token_files.folder), job.token_files.digest)
            try:
                self.tokenizer = load_tokenizer(self.source.model)
                self._load_base_model()
                self._leave_float16_if_it_overflows()
            finally:  # Afterwards, to catch a change during the loading, and to explain a failure of it.
                require_unchanged(self.source)

    @property
    def training(self) -> TrainSpec:
        assert isinstance(self.source, TrainSpec)
        return self.source

    @property
    def settings(self) -> TrainSettings:
        if isinstance(self.source, Adapter):  # In the mixed precision that a run of ours would have used.
            return settle_precision(self.source.model, TrainSettings(), trains_all=False)[1]
        return self.source.train if isinstance(self.source, TrainSpec) else TrainSettings()

    @property
    def is_sharded(self) -> bool:
        return self.dist.size > 1 and self.settings.sharding == "fsdp"

    def _load_base_model(self) -> None:
        bare = load_model(self.source.model, self.monitor.device).requires_grad_(False)
        self.loaded = setup.as_loaded(bare, self.settings)

    def _leave_float16_if_it_overflows(self) -> None:
        if self.loaded.compute_dtype != torch.float16:
            return
        length = min(self.loaded.context_length or _OVERFLOW_PROBE_TOKENS, _OVERFLOW_PROBE_TOKENS)
        if reason := float16_overflow(self.loaded, [ids[:length] for ids in self._first_examples()]):
            self.monitor.float16_overflow, self.source = reason, self.source.in_float32()
            del self.loaded
            free_memory()
            self._load_base_model()

    def load_weights(self, folder: Path) -> None:
        """Turn the base model into the one that an earlier training saved."""
        spec = self.training
        with self.monitor.phase("load"):
            if spec.method.peft_type:
                model = setup.with_adapter(self.loaded.model, folder, spec.model, spec.seed)
            else:
                del self.loaded
                free_memory()
                model = load_model(spec.model.stored_in(folder), self.monitor.device)
            self.loaded = setup.as_loaded(model.requires_grad_(False), spec.train)

    def load_adapter(self, source: Adapter) -> Result:
        """Put someone's adapter on the base model. Returns its size."""
        with self.monitor.phase("load"):
            before = count_parameters(self.loaded.model).total
            model = adapters.load_adapter(self.loaded.model, source).requires_grad_(False)
            self.loaded = setup.as_loaded(model, self.settings)
            total, size = count_parameters(model).total, adapters.adapter_bytes(source)
        return Result(checkpoint_bytes=size, trainable_parameters=total - before, total_parameters=total)

    @cached_property
    def loss_backend(self) -> RetryingLoss:
        """The backend for losses. It is chosen on first use, so apply the method or load weights first."""
        return self.checked_loss_backend(note=True)

    def checked_loss_backend(self, *, note: bool = False) -> RetryingLoss:
        with self.monitor.phase("check"):
            choice = self._chooser.for_loss(self.loaded, self._passed_checks())
        if note:
            self.monitor.note_backend("train", choice)
        return RetryingLoss(choice.path, self.loaded.model, self.monitor.note_shortage)

    def joint_loss_backend(self) -> JointLoss | str:
        """The backend that trains several copies of the weights at once, or why there is none."""
        single = self.loss_backend.path
        with self.monitor.phase("check"):
            return self._chooser.for_joint_loss(single)

    @cached_property
    def generation_backend(self) -> RetryingGeneration:
        assert self.decoding
        with self.evaluating("check"):
            choice = self._chooser.for_generation(
                self.loaded, self.decoding, self.tokens.stop_token_ids, self._passed_checks()
            )
        self.monitor.note_backend("generate", choice)
        return RetryingGeneration(choice.path, self.monitor.note_shortage)

    @cached_property
    def _chooser(self) -> Chooser:
        longest = max(int(split.lengths.max()) for split in self.tokens.splits.values())
        longest += (self.decoding and self.decoding.max_new_tokens) or 0
        probes = make_probes(self.loaded, np.concatenate(self._first_examples()), longest)
        settings = self.settings
        return Chooser(self.source.backend, probes, settings.micro_batch_tokens, settings.compile)

    def _passed_checks(self) -> PassedChecks | None:
        """Those of the study's jobs with this model as it is now, whatever their seed and learning rate."""
        if self.dist.size > 1:
            return None
        source, loaded = self.source, self.loaded
        if isinstance(source, TrainSpec):
            source = source.model_copy(update={"seed": 0}).with_training(lr=1.0)
        model = source.id, type(loaded.model).__name__, list(loaded.trainable)
        probes = [probe.tolist() for probe in self._chooser.probes]
        return self.study.passed_checks(id_of(model, probes, device_name(loaded.device), package_versions()))

    def _first_examples(self) -> list[Ids]:
        split = self.tokens.splits["train"]
        return [split.tokens(index) for index in range(min(len(split), _PROBE_EXAMPLES))]

    @contextmanager
    def evaluating(self, phase: str) -> Iterator[None]:
        seed = self.source.seed if isinstance(self.source, TrainSpec) else 0
        with (
            self.monitor.phase(phase),
            sharding.gathered(self.loaded),
            evaluation.eval_mode(self.loaded, seed),
        ):
            yield

    def mean_loss(self, examples: Sequence[Tokens], phase: str, backend: RetryingLoss | None = None) -> float:
        backend = backend or self.loss_backend
        with self.evaluating(phase):
            loss = evaluation.mean_loss(backend, examples, self.monitor.advance(phase), self.dist)
            free_memory()  # Or what this left cached would count as training's peak.
        return loss

    def predict(self, name: SplitName, phase: str) -> list[Prediction]:
        """An output for each example of a split or, where the job generates nothing, its loss."""
        split, advance = self.tokens.splits[name], self.monitor.advance(phase)
        if self.decoding is None:
            losses = self.loss_backend
            with self.evaluating(phase):
                return evaluation.predict_losses(losses, self.loaded, split, advance, self.dist)
        backend = self.generation_backend
        with self.evaluating(phase):
            return self._generator.predict(backend, name, split, advance)

    @cached_property
    def _generator(self) -> evaluation.Generator:
        assert self.decoding
        return evaluation.Generator(
            self.tokenizer, self.tokens.stop_token_ids, self.decoding, self.loaded.context_length, self.dist
        )


def _decoding(job: JobSpec) -> GenerateSpec | None:
    if isinstance(job, SearchSpec):
        return job.source.validation.generate if job.source.validation else None
    return None if job.predict.losses else job.predict.generate


def _load_tokens(folder: Path, planned_digest: str) -> Tokenized:
    try:
        if (tokens := Tokenized.load(folder)).digest == planned_digest:
            return tokens
    except DamagedError as error:
        raise InputChangedError(f"The token files in {folder}") from error
    raise InputChangedError(f"The token files in {folder}")
