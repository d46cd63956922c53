"""What every kind of run is made of: a loaded model, its paths, and measured phases."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tuneoff.backends import Choice, Chooser, make_probes
from tuneoff.backends.retry import RetryingGeneration, RetryingLoss
from tuneoff.files import digest
from tuneoff.jobs import evaluate
from tuneoff.jobs.interrupts import Interrupts
from tuneoff.model import setup, sharding
from tuneoff.model.examples import Ids, Tokens
from tuneoff.model.loading import load_model, load_tokenizer
from tuneoff.model.precision import float16_overflow
from tuneoff.spec import RunSpec, SplitName
from tuneoff.store import Prediction, Progress, RunFolder, StudyFolder
from tuneoff.tasks import Tokenized, get_metric
from tuneoff.telemetry import Recorder
from tuneoff.toolkit import device_name, free_memory
from tuneoff.train.distributed import Distributed
from tuneoff.train.trainer import DivergedError

_PROGRESS_INTERVAL_SECONDS = 0.5
_PROBE_EXAMPLES = 8
_OVERFLOW_PROBE_TOKENS = 256


class Run:
    """`findings` fills with fields of the result, so a failure keeps those before it."""

    def __init__(
        self, spec: RunSpec, folder: RunFolder, recorder: Recorder, dist: Distributed, device: torch.device
    ) -> None:
        self.spec = spec
        self.folder = folder
        self.recorder = recorder
        self.dist = dist
        self.device = device
        self.study = StudyFolder.around(folder)
        self.interrupts = Interrupts()
        self.findings: dict[str, Any] = {"backend": {}, "fallbacks": {}, "retries": []}
        self.predictions: dict[SplitName, list[Prediction]] = {}
        self._reported_at, self._reported_phase = -math.inf, ""

    def load(self) -> None:
        spec = self.spec
        with self.phase("load"):
            self.data = Tokenized.load(self.study.data(spec.data.folder))
            self.metric = get_metric(spec.metric.name)
            self.tokenizer = load_tokenizer(spec.model)
            self._load_model()
            if self.loaded.compute_dtype == torch.float16:
                self._leave_float16_if_it_overflows()

    def _load_model(self) -> None:
        bare = load_model(self.spec.model, self.device).requires_grad_(False)
        self.loaded = setup.as_loaded(bare, self.spec.train)

    def _leave_float16_if_it_overflows(self) -> None:
        length = min(self.loaded.context_length or _OVERFLOW_PROBE_TOKENS, _OVERFLOW_PROBE_TOKENS)
        if reason := float16_overflow(self.loaded, [ids[:length] for ids in self._first_examples()]):
            self.findings["fallbacks"]["float16"] = reason
            self.spec = self.spec.in_float32()
            del self.loaded
            free_memory()
            self._load_model()

    def _first_examples(self) -> list[Ids]:
        split = self.data.splits["train"]
        return [Tokens.of(split, index).ids for index in range(min(len(split), _PROBE_EXAMPLES))]

    @property
    def is_sharded(self) -> bool:
        return self.dist.size > 1 and self.spec.train.sharding == "fsdp"

    @property
    def validates_by_metric(self) -> bool:
        wanted = self.spec.train.validate_by == "metric" or self.loaded.quirks.rows_interact
        return wanted and self.metric.generates

    def validate(self, sample: Sequence[int] | None = None) -> dict[str, float]:
        """The loss on the validation split or a sample of it, and the score where that is asked for."""
        found = {}
        if self.validates_by_metric:
            found["validation_score"] = self.examine("validation", "validate")
        path, split = self.loss_path, self.data.splits["validation"]
        with self.evaluation("validate"):
            examples = evaluate.examples_of(split, self.loaded, sample)
            found["validation_loss"] = evaluate.mean_loss(path, examples, self.advance("validate"), self.dist)
            free_memory()  # Or what validation left cached would count as training's peak.
        self.recorder.log(**found)
        if not math.isfinite(found["validation_loss"]):
            raise DivergedError("The validation loss was no longer finite. Try a lower rate.")
        return found

    def examine(self, name: SplitName, phase: str) -> float:
        """Score every example of a split, and return the mean."""
        split, advance = self.data.splits[name], self.advance(phase)
        if self.metric.generates:
            path = self.generation_path
            with self.evaluation(phase):
                self.predictions[name] = self.evaluator.predict(path, name, split, advance)
        else:
            loss_path = self.loss_path
            with self.evaluation(phase):
                self.predictions[name] = evaluate.predict_by_loss(
                    loss_path, self.loaded, split, advance, self.dist
                )
        return fmean(row.score for row in self.predictions[name])

    @property
    def evaluator(self) -> evaluate.Evaluator:
        return evaluate.Evaluator(
            self.tokenizer,
            self.data.stop_token_ids,
            self.spec.generate,
            self.metric,
            self.loaded.context_length,
            self.dist,
        )

    def bare_loss(self) -> float | None:
        """The untrained model's loss on the general text. Runs that would get the same figure share it."""
        spec = self.spec
        if spec.general_text is None:
            return None
        numerics = [
            spec.model.model_dump(exclude={"name"}),
            spec.train.amp,
            spec.backend,
            device_name(self.device),
        ]
        key = digest([spec.model_digest, spec.general_text, numerics])[:16]
        loss = self.dist.broadcast(self.study.read_bare_loss(key))
        if loss is None:
            with self.phase("check"):
                path = self._chooser.for_loss(self.loaded).path
            loss = self.general_loss(RetryingLoss(path, self.loaded.model, self.note_shortage))
            if self.dist.is_main:
                self.study.write_bare_loss(key, loss)
        return loss

    def general_loss(self, path: RetryingLoss) -> float:
        assert self.spec.general_text is not None
        passages = self.study.read_general_text(self.spec.general_text)
        with self.evaluation("forgetting"):
            examples = [Tokens.all_trained(passage).tail(self.loaded.context_length) for passage in passages]
            return evaluate.mean_loss(path, examples, self.advance("forgetting"), self.dist)

    @cached_property
    def loss_path(self) -> RetryingLoss:
        with self.phase("check"):
            choice = self._chooser.for_loss(self.loaded)
        self._note_choice("train", choice)
        return RetryingLoss(choice.path, self.loaded.model, self.note_shortage)

    @cached_property
    def generation_path(self) -> RetryingGeneration:
        with self.evaluation("check"):
            choice = self._chooser.for_generation(self.loaded, self.spec.generate, self.data.stop_token_ids)
        self._note_choice("generate", choice)
        return RetryingGeneration(choice.path, self.note_shortage)

    @cached_property
    def _chooser(self) -> Chooser:
        spec, text = self.spec, np.concatenate(self._first_examples())
        longest = max(int(split.lengths.max()) for split in self.data.splits.values())
        probes = make_probes(self.loaded, text, longest + (spec.generate.max_new_tokens or 0))
        return Chooser(
            spec.backend, probes, spec.train.micro_batch_tokens, spec.train.compile, self.is_sharded
        )

    def _note_choice(self, job: str, choice: Choice[Any]) -> None:
        self.findings["backend"][job] = choice.name
        self.findings["fallbacks"] |= choice.forgone
        if choice.fallback:
            self.findings["fallbacks"][job] = choice.fallback

    def note_shortage(self, sentence: str) -> None:
        """Record what was made smaller for lack of memory. A failed attempt does not count in the peak."""
        print(sentence)
        self.recorder.reset_peak_memory()
        if sentence not in self.findings["retries"]:
            self.findings["retries"].append(sentence)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        with self.recorder.phase(name):
            self.report(Progress(phase=name))
            yield

    @contextmanager
    def evaluation(self, phase: str) -> Iterator[None]:
        with (
            self.phase(phase),
            sharding.gathered(self.loaded),
            evaluate.evaluating(self.loaded, self.spec.seed),
        ):
            yield

    def advance(self, phase: str) -> evaluate.Advance:
        def advance(done: int, total: int) -> None:
            self.report(Progress(phase=phase, done=done, total=total))
            # A team stops between steps, where all its processes can agree to.
            if self.interrupts.asked and self.dist.size == 1:
                raise KeyboardInterrupt

        return advance

    def report(self, progress: Progress) -> None:
        overdue = time.monotonic() - self._reported_at > _PROGRESS_INTERVAL_SECONDS
        if self.dist.is_main and (overdue or progress.phase != self._reported_phase):
            self._reported_at, self._reported_phase = time.monotonic(), progress.phase
            self.folder.write_progress(progress)
