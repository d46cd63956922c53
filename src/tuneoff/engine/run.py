"""One run, phase by phase: load, check, train, validate, save, test."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tuneoff.engine import evaluate, setup
from tuneoff.engine.examples import Tokens
from tuneoff.engine.loading import load_model, load_tokenizer
from tuneoff.engine.paths import Chooser, GenerationPath, LossPath, make_probes
from tuneoff.engine.train import DivergedError, train
from tuneoff.files import digest, replacing, size_bytes
from tuneoff.spec import RunSpec, SplitName
from tuneoff.store import Prediction, Progress, RunFolder, StudyFolder
from tuneoff.tasks import Tokenized, get_metric
from tuneoff.telemetry import Recorder
from tuneoff.toolkit import count_parameters, device_name, flops_per_token, free_memory

_PROGRESS_INTERVAL_SECONDS = 0.5
_PROBE_EXAMPLES = 8


class Run:
    """Carries out a spec. `findings` fills with fields of the result, so a failure keeps those before it."""

    def __init__(self, spec: RunSpec, folder: RunFolder, recorder: Recorder, device: torch.device) -> None:
        self.spec = spec
        self.folder = folder
        self.recorder = recorder
        self.device = device
        self.study = StudyFolder.around(folder)
        self.findings: dict[str, Any] = {"backend": {}, "fallbacks": {}}
        self._predictions: dict[SplitName, list[Prediction]] = {}
        self._reported_at = -math.inf

    def carry_out(self) -> None:
        spec = self.spec
        with self._phase("load"):
            self.data = Tokenized.load(self.study.data(spec.data.folder))
            self.metric = get_metric(spec.metric.name)
            self.tokenizer = load_tokenizer(spec.model)
            self.trainee = setup.as_trainee(
                load_model(spec.model, self.device).requires_grad_(False), spec.train
            )
        if spec.role != "baseline":
            # Before any wrapping: some methods change the base weights for good.
            bare_loss = self._bare_loss()
            self._train()
            if spec.role == "final":
                self._save()
            if bare_loss is not None and not self.trainee.quirks.rows_interact:
                self.findings["forgetting"] = self._general_loss(self.loss_path) - bare_loss
        if spec.role != "trial":
            self._test()
        self.folder.write_predictions(row for rows in self._predictions.values() for row in rows)

    def _train(self) -> None:
        spec = self.spec
        with self._phase("load"):
            self.trainee, optimizer = setup.make_trainable(self.trainee.model, spec)
            if spec.train.prefix_text:
                setup.start_prefix_from_text(self.trainee, self.tokenizer, spec.train.prefix_text)
            count = count_parameters(self.trainee.model)
            self.findings |= {"trainable_parameters": count.trainable, "total_parameters": count.total}
            length = round(self.data.splits["train"].lengths.mean())
            self.recorder.flops_per_token = flops_per_token(self.trainee.model, sequence_length=length)
        path = self.loss_path
        if spec.backend == "fast" and self.metric.generates:
            _ = self.generation_path  # If this is to fail, let it fail before the training.
        with self._phase("load"):
            if spec.train.compile:
                setup.compile_layers(self.trainee)
            free_memory()
        train(
            self.trainee,
            path,
            optimizer,
            self.data.splits["train"],
            spec.train,
            steps=spec.steps,
            seed=spec.seed,
            recorder=self.recorder,
            after_step=self._after_step,
        )

    def _after_step(self, step: int) -> None:
        self._report("train", step, self.spec.steps)
        if (
            step == self.spec.steps
            or step % (self.spec.train.eval_every or max(self.spec.steps // 10, 50)) == 0
        ):
            self._validate()

    def _validate(self) -> None:
        found = {}
        if self.metric.generates and (
            self.spec.train.validate_by == "metric" or self.trainee.quirks.rows_interact
        ):
            found["validation_score"] = self._examine("validation", "validate")
        with self._evaluation("validate"):
            examples = evaluate.examples_of(self.data.splits["validation"], self.trainee)
            found["validation_loss"] = evaluate.mean_loss(self.loss_path, examples)
            free_memory()  # Or what validation left cached would count as training's peak.
        self.recorder.log(**found)
        if not math.isfinite(found["validation_loss"]):
            raise DivergedError("The validation loss was no longer finite. Try a lower rate.")
        self.findings |= found

    def _save(self) -> None:
        with self._phase("save"), replacing(self.folder.weights) as scratch:
            self.trainee.model.save_pretrained(scratch)
            self.findings["checkpoint_bytes"] = size_bytes(scratch)

    def _test(self) -> None:
        split = self.data.splits["test"]
        if self.metric.generates:
            score = self._examine("test", "test")
        else:
            path = self.loss_path
            with self._evaluation("test"):
                self._predictions["test"] = evaluate.predict_by_loss(
                    path, self.trainee, split, lambda done: self._report("test", done, len(split))
                )
            score = fmean(row.score for row in self._predictions["test"])
        if not math.isfinite(score):
            raise DivergedError("The test loss is not finite.")
        self.findings |= {"score": score, "test_items": len(split)}

    def _examine(self, name: SplitName, phase: str) -> float:
        split, path = self.data.splits[name], self.generation_path
        examiner = evaluate.Examiner(
            self.tokenizer,
            self.data.stop_token_ids,
            self.spec.generate,
            self.metric,
            self.trainee.context_length,
        )
        with self._evaluation(phase):
            predictions = examiner.predict(
                path, name, split, lambda done: self._report(phase, done, len(split))
            )
        self._predictions[name] = predictions
        return fmean(row.score for row in predictions)

    def _bare_loss(self) -> float | None:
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
        loss = self.study.read_bare_loss(key)
        if loss is None:
            with self._phase("check"):
                path = self.chooser.for_loss(self.trainee).path
            loss = self._general_loss(path)
            self.study.write_bare_loss(key, loss)
        return loss

    def _general_loss(self, path: LossPath) -> float:
        assert self.spec.general_text is not None
        passages = self.study.read_general_text(self.spec.general_text)
        with self._evaluation("forgetting"):
            examples = [Tokens.all_trained(passage).tail(self.trainee.context_length) for passage in passages]
            return evaluate.mean_loss(path, examples)

    @cached_property
    def chooser(self) -> Chooser:
        split = self.data.splits["train"]
        text = np.concatenate(
            [Tokens.of(split, index).ids for index in range(min(len(split), _PROBE_EXAMPLES))]
        )
        longest = max(int(split.lengths.max()) for split in self.data.splits.values())
        probes = make_probes(self.trainee, text, longest + (self.spec.generate.max_new_tokens or 0))
        return Chooser(self.spec.backend, probes, self.spec.train.micro_batch_tokens)

    @cached_property
    def loss_path(self) -> LossPath:
        with self._phase("check"):
            choice = self.chooser.for_loss(self.trainee)
        self._note("train", choice.name, choice.fallback)
        return choice.path

    @cached_property
    def generation_path(self) -> GenerationPath:
        with self._evaluation("check"):
            choice = self.chooser.for_generation(self.trainee, self.spec.generate, self.data.stop_token_ids)
        self._note("generate", choice.name, choice.fallback)
        return choice.path

    def _note(self, job: str, path_name: str, fallback: str | None) -> None:
        self.findings["backend"][job] = path_name
        if fallback:
            self.findings["fallbacks"][job] = fallback

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        with self.recorder.phase(name):
            self.folder.write_progress(Progress(phase=name))
            yield

    @contextmanager
    def _evaluation(self, phase: str) -> Iterator[None]:
        with self._phase(phase), evaluate.evaluating(self.trainee, self.spec.seed):
            yield

    def _report(self, phase: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._reported_at > _PROGRESS_INTERVAL_SECONDS:
            self._reported_at = time.monotonic()
            self.folder.write_progress(Progress(phase=phase, done=done, total=total))
