"""Plan the sources that run a model here: untrained, few-shot, someone's adapter, or trained."""

from tuneoff import tasks
from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.model import (
    find_preset,
    resolve_method,
    settle_precision,
    validate_generation,
    validate_method,
)
from tuneoff.model.adapters import locate_adapter, validate_adapter
from tuneoff.spec import (
    Adapter,
    Candidate,
    GenerateSpec,
    ModelSettings,
    Options,
    PredictSpec,
    Pretrained,
    RunSpec,
    Seen,
    TrainSettings,
    TrainSpec,
    ValidationByMetric,
)
from tuneoff.study.length import settle_length
from tuneoff.study.plan import CandidatePlan, ReadyPlan, TrainedPlan
from tuneoff.study.planning.context import Context
from tuneoff.study.planning.models import Models
from tuneoff.study.rates import Rates
from tuneoff.tasks.few_shot import (
    DEFAULT_SHOT_TOKENS,
    draw_shots,
    shots_within,
    stop_after_answer,
    with_shots,
)
from tuneoff.tasks.tokens.labels import label_tokens


class ModelPlanner:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._study = context.study
        self.models = Models(context)

    def check_study(self) -> None:
        """Raise for a fault in the study's own model, tokens or general text, which is no candidate's."""
        if self._study.model:
            self.plan(Candidate(name="untrained", method="untrained"))
        _ = self.models.general_texts

    def with_base(self, candidate: Candidate) -> Candidate:
        """An adapter's candidate with the base model that the adapter names, unless it names one itself."""
        if not candidate.adapter or "name" in candidate.model:
            return candidate
        base, own = locate_adapter(candidate.adapter).base, self._study.model
        if not (base or own):
            raise InputError("the adapter names no base model that is here. Give the candidate a `model`.")
        if not base:
            self._context.warn(f"{candidate.name} names no base model that is here, so the study's is used.")
            return candidate
        named: Options = base.model_dump(exclude_unset=True)
        if own and own.name == base.name:
            named["revision"] = base.revision or own.revision
        else:  # Trust in the study's model does not extend to one that a stranger's file names.
            named["trust_remote_code"] = False
        return candidate.model_copy(update={"model": named | candidate.model})

    def plan(self, candidate: Candidate) -> CandidatePlan:
        if candidate.kind == "trained":
            return self._trained(candidate)
        settings, _ = settle_precision(self._settings(candidate, {}), TrainSettings(), trains_all=False)
        if candidate.kind == "few-shot":
            return self._few_shot(candidate, settings)
        run = self._untrained(candidate, settings, self._study.train)
        if candidate.adapter:
            model = self.models.get(settings)
            origin = locate_adapter(candidate.adapter)
            source = Adapter(**dict(run.source), adapter=candidate.adapter, adapter_digest=origin.digest)
            validate_adapter(source, model.skeleton)
            run = run.model_copy(update={"source": source, "general_text": self.models.general_text(model)})
        return ReadyPlan((run,), self._context.task_of(candidate))

    def _settings(self, candidate: Candidate, of_preset: Options) -> ModelSettings:
        if not self._study.model:
            return ModelSettings.parse(of_preset | candidate.model, "model")
        another_model = {"revision": None} if "name" in candidate.model else {}
        return self._study.model.overridden(another_model | of_preset | candidate.model, "model")

    def _trained(self, candidate: Candidate) -> TrainedPlan:
        context, preset = self._context, find_preset(str(candidate.method))
        settings, train = settle_precision(
            self._settings(candidate, preset.model),
            self._study.train.overridden(preset.train | candidate.train, "train"),
            trains_all=preset.peft_type is None,
        )
        run = self._untrained(candidate, settings, train)
        model, tokens = self.models.get(settings), self.models.tokens[run.token_files.folder]
        rows = len(tokens.splits["train"])
        train = settle_length(train, rows, len(tokens.splits["validation"]))
        rates = Rates.of(train.lr, preset.lr)
        assert train.steps
        method = resolve_method(preset, candidate.options, model.skeleton, train.steps)
        if method.sees_later_tokens and not context.generates:
            raise InputError(
                "this method sees later tokens, so its loss does not compare. Score its outputs instead."
            )

        validation = None
        if context.generates and (train.validate_by == "metric" or method.sees_later_tokens):
            validation = ValidationByMetric(
                data_digest=tokens.prediction_digest("validation"),
                generate=run.predict.generate,
                metric=run.metric,
            )
        training = TrainSpec(
            **dict(run.source),
            seed=0,
            method=method,
            train=train.model_copy(update={"lr": rates.middle}),
            data_digest=tokens.training_digest,
            validation=validation,
        )
        parameters = validate_method(training, model.skeleton)
        run = run.model_copy(
            update={
                "source": training,
                "general_text": self.models.general_text(model),
                "seen": context.seen(candidate, Seen.examples_in(train.steps, train.batch_size, rows)),
            }
        )
        return TrainedPlan(run, training, rates, self._study.possible_seeds, parameters)

    def _few_shot(self, candidate: Candidate, settings: ModelSettings) -> ReadyPlan:
        """The untrained model behind as many shots as fit. On a label task it is held to the labels."""
        context, task, model = self._context, self._context.task_of(candidate), self.models.get(settings)
        if context.task.has_bare_labels:
            candidate = candidate.model_copy(
                update={"generate": {"constrain": "labels"} | candidate.generate}
            )
        run, wanted = self._untrained(candidate, settings, self._study.train), context.shots(candidate)
        generate, test = run.predict.generate, self.models.tokens[run.token_files.folder].splits["test"]

        drawn = draw_shots(task, wanted)
        longest = int(test.prompt_lengths.max()) + (generate.max_new_tokens or 0)
        allowed = model.within_context(
            generate.max_length or (None if wanted else longest + DEFAULT_SHOT_TOKENS)
        )
        shots = shots_within(drawn, allowed - longest, model.count_tokens) if allowed else drawn
        if not shots:
            raise InputError(
                f"no shot fits in {allowed:,} tokens beside the longest test prompt and its answer."
            )
        if wanted and len(shots) < wanted:
            context.warn(
                f"{candidate.name} has {len(shots):,} of its {wanted:,} shots: no more fit, or exist."
            )

        if not generate.one_line:
            generate = generate.model_copy(update={"stop": generate.stop + stop_after_answer(task)})
        task = with_shots(task, shots)
        files = self.models.tokenize(task, model, TrainSettings())
        changes = {
            "tokens": files,
            "predict": self._predict(self.models.tokens[files.folder], generate),
            "seen": context.seen(candidate, len(shots)),
        }
        return ReadyPlan((run.model_copy(update=changes),), task)

    def _untrained(self, candidate: Candidate, settings: ModelSettings, train: TrainSettings) -> RunSpec:
        """The run of the candidate's base model as it is, from which its own run follows."""
        context, task, generate = (
            self._context,
            self._context.task_of(candidate),
            self._context.decoding(candidate),
        )
        validate_generation(generate)
        model = self.models.get(settings)
        files, origin = self.models.tokenize(task, model, train), model.origin
        tokens = self.models.tokens[files.folder]
        generate = generate.model_copy(
            update={
                "max_new_tokens": generate.max_new_tokens or tokens.default_max_new_tokens,
                "labels": label_tokens(tokens.splits["train"]) if generate.constrain else (),
            }
        )
        if generate.constrain and not generate.labels:
            raise InputError("generate.constrain: train.max_length cuts every label short. Raise it.")
        return context.run(
            candidate,
            origin={"model": {"name": origin.name, "commit": origin.commit, "created_at": origin.created_at}},
            source=Pretrained(
                model=settings.model_copy(update={"revision": origin.commit}),
                model_digest=origin.digest,
                backend=self._study.backend,
            ),
            tokens=files,
            predict=self._predict(tokens, generate),
            warnings=self.models.audit(task, model, files),
        )

    def _predict(self, tokens: tasks.Tokenized, generate: GenerateSpec) -> PredictSpec:
        predict, test = (
            self._context.predict(tokens.prediction_digest("test"), generate),
            tokens.splits["test"],
        )
        if self._context.generates:
            return predict
        # A loss is per token, and a tokenizer that cuts the same text finer would win by that alone.
        targets = [test.tokens(at)[test.trained(at)].tolist() for at in range(len(test))]
        pairing = {"items_digest": test.digest, "rows_digest": digest([predict.rows_digest, targets])}
        return predict.model_copy(update={"losses": True, **pairing})
