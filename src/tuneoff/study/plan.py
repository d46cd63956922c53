"""Expand a study into jobs: settle the defaults, tokenise the data once, and validate each candidate."""

from dataclasses import asdict, dataclass
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

from tuneoff import __version__, tasks
from tuneoff.errors import DamagedError, InputError
from tuneoff.files import digest
from tuneoff.jobs.score import metric_ref
from tuneoff.model import (
    ModelOrigin,
    find_preset,
    load_skeleton,
    load_tokenizer,
    locate_model,
    resolve_method,
    settle_precision,
    validate_generation,
    validate_method,
)
from tuneoff.model.vocabulary import read_vocabulary
from tuneoff.spec import (
    Candidate,
    GenerateSettings,
    GenerateSpec,
    ModelSettings,
    PredictSpec,
    Pretrained,
    ProfileSpec,
    RunSpec,
    SearchSpec,
    Seen,
    Study,
    TokensRef,
    TrainSettings,
    TrainSpec,
    ValidationByMetric,
)
from tuneoff.store import StudyFolder
from tuneoff.study.items import items_of
from tuneoff.study.length import settle_length
from tuneoff.study.rates import Rates
from tuneoff.tasks.tokens import Vocabulary
from tuneoff.tasks.tokens.files import VERSION as TOKENS_VERSION
from tuneoff.telemetry import check_sinks

if TYPE_CHECKING:
    from tuneoff.toolkit import ParameterCount

# Far from the usual seeds, so that adding a seed to a study does not repeat its searches.
_SEARCH_SEED = 1_000_003


@dataclass(frozen=True)
class CandidatePlan:
    run: RunSpec
    """The template for its jobs, with seed 0 and the middle learning rate."""
    training: TrainSpec
    """`run.source`, typed as a TrainSpec."""
    rates: Rates
    seeds: tuple[int, ...]
    parameters: "ParameterCount | None"

    @property
    def name(self) -> str:
        return self.run.name

    def runs(self, lr: float | None = None) -> list[RunSpec]:
        return [self.run.model_copy(update={"source": self._source(seed, lr)}) for seed in sorted(self.seeds)]

    @property
    def search(self) -> SearchSpec | None:
        """The search for its learning rate, on a seed that no run uses. A single rate needs none."""
        if len(self.rates.tried) == 1:
            return None
        seed = next(seed for seed in count(_SEARCH_SEED) if seed not in self.seeds)
        return SearchSpec(
            name=self.name,
            source=self._source(seed, self.rates.tried[0]),
            tokens=self.run.token_files,
            items=self.run.items,
            origin=self.run.origin,
            rates=self.rates.tried,
            reserve_rates=self.rates.reserve,
            refine=bool(self.rates.reserve),
        )

    @property
    def profile(self) -> ProfileSpec:
        return ProfileSpec(
            **{key: value for key, value in self.run if key in ProfileSpec.model_fields and key != "job"}
        )

    def _source(self, seed: int, lr: float | None) -> TrainSpec:
        return self.training.with_training(lr=lr or self.training.lr).model_copy(update={"seed": seed})


@dataclass(frozen=True)
class Plan:
    study: Study
    metric: tasks.Metric
    metric_reason: str | None
    """Why this metric was chosen, where the study named none."""
    untrained: RunSpec
    candidates: tuple[CandidatePlan, ...]
    """Those that can run. Each of the others is an error among the problems."""
    tokens: dict[str, tasks.Tokenized]
    """By the name of their folder."""
    data: tasks.DataAudit
    columns: dict[str, str]
    problems: tuple[tasks.Problem, ...]

    @property
    def most_processes(self) -> int:
        return max(candidate.run.processes for candidate in self.candidates)


@dataclass(frozen=True)
class _Model:
    """All that can be known of a model without its weights."""

    origin: ModelOrigin
    tokenizer: Any
    skeleton: Any
    vocabulary: Vocabulary

    def within_context(self, length: int | None) -> int | None:
        context = getattr(self.skeleton.config.get_text_config(), "max_position_embeddings", None)
        return min(filter(None, [length, context]), default=None)


def make_plan(study: Study, task: tasks.Task, folder: StudyFolder) -> Plan:
    """Plan a study, and write its tokens. A candidate's fault becomes a problem, and any other raises."""
    planner = _Planner(study, task, folder)
    untrained = planner.untrained()
    candidates, errors = [], []
    for candidate in study.candidates:
        try:
            candidates.append(planner.candidate(candidate))
        except InputError as error:
            errors.append(tasks.Problem("error", f"candidate {candidate.name!r}: {error}"))
    problems = [problem for audit in planner.audits.values() for problem in audit.problems]
    return Plan(
        study=study,
        metric=planner.metric,
        metric_reason=None if study.metric else task.metric_reason,
        untrained=untrained,
        candidates=tuple(candidates),
        tokens=planner.tokens,
        data=planner.audits[untrained.token_files.folder],
        columns=task.columns,
        problems=tuple(dict.fromkeys([*problems, *errors, *_twins(candidates)])),
    )


def _twins(candidates: list[CandidatePlan]) -> list[tasks.Problem]:
    names: dict[object, list[str]] = {}
    for plan in candidates:
        names.setdefault((plan.run.id, plan.rates), []).append(plan.name)
    return [
        tasks.Problem("warning", f"{' and '.join(twins)} have the same settings, so they share their runs.")
        for twins in names.values()
        if len(twins) > 1
    ]


class _Planner:
    """Makes specs. What candidates have in common, such as a model or its tokens, is worked out once."""

    def __init__(self, study: Study, task: tasks.Task, folder: StudyFolder) -> None:
        check_sinks(study.sinks)
        self.study = study
        self.task = task
        self.folder = folder
        self.metric, *self.other_metrics = map(tasks.get_metric, study.metric or [task.default_metric])
        self.items = folder.write_items(items_of(task))
        self.tokens: dict[str, tasks.Tokenized] = {}
        self.audits: dict[str, tasks.DataAudit] = {}
        self._models: dict[object, _Model] = {}
        self._general_texts = cache(self._read_general_texts)

    def untrained(self) -> RunSpec:
        study = self.study
        assert study.model
        model, _ = settle_precision(study.model, TrainSettings(), trains_all=False)
        run = self._run("untrained", model, study.train, study.generate)
        self._general_texts()  # A fault in them is the study's, not a candidate's.
        return run

    def candidate(self, candidate: Candidate) -> CandidatePlan:
        """Resolve and validate a candidate's settings, and build its template run."""
        study, preset = self.study, find_preset(str(candidate.method))
        assert study.model
        another_model = {"revision": None} if "name" in candidate.model else {}
        settings, train = settle_precision(
            study.model.overridden(another_model | preset.model | candidate.model, "model"),
            study.train.overridden(preset.train | candidate.train, "train"),
            trains_all=preset.peft_type is None,
        )
        run = self._run(
            candidate.name, settings, train, study.generate.overridden(candidate.generate, "generate")
        )
        model, tokens = self._model(settings), self.tokens[run.token_files.folder]
        rows = len(tokens.splits["train"])
        train = settle_length(train, rows)
        steps = train.steps or 0
        rates = Rates.of(train.lr, preset.lr)
        method = resolve_method(preset, candidate.options, model.skeleton, steps)
        if method.sees_later_tokens and not self.metric.generates:
            raise InputError(
                "this method sees later tokens, so its loss does not compare. Score its outputs instead."
            )

        validation = None
        if self.metric.generates and (train.validate_by == "metric" or method.sees_later_tokens):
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
                "general_text": self._general_text(model),
                "seen": Seen(
                    rows=rows,
                    examples=Seen.examples_in(steps, train.batch_size, rows),
                    digest=self.task.digests["train"],
                ),
            }
        )
        return CandidatePlan(run, training, rates, study.possible_seeds[: study.certain_seeds], parameters)

    def _run(
        self, name: str, settings: ModelSettings, train: TrainSettings, generate: GenerateSettings
    ) -> RunSpec:
        """The run of an untrained model."""
        validate_generation(generate)
        model = self._model(settings)
        folder, origin = self._tokenize(model, train), model.origin
        tokens = self.tokens[folder]
        limit = generate.max_new_tokens or tokens.default_max_new_tokens
        # A loss is per token, and a tokenizer that cuts the same text finer would win by that alone.
        items_digest = self.task.digests["test"] if self.metric.generates else tokens.splits["test"].digest
        return RunSpec(
            name=name,
            source=Pretrained(
                model=settings.model_copy(update={"revision": origin.commit}),
                model_digest=origin.digest,
                backend=self.study.backend,
            ),
            tokens=TokensRef(folder=folder, digest=tokens.digest),
            predict=PredictSpec(
                data_digest=tokens.prediction_digest("test"),
                items_digest=items_digest,
                generate=GenerateSpec.model_validate(dict(generate) | {"max_new_tokens": limit}),
                losses=not self.metric.generates,
            ),
            metric=metric_ref(self.metric),
            other_metrics=tuple(map(metric_ref, self.other_metrics)),
            items=self.items,
            baseline=name == "untrained",
            origin={
                "model": {"name": origin.name, "commit": origin.commit, "created_at": origin.created_at},
                "data": {
                    name: source | {"digest": self.task.digests[name]}
                    for name, source in self.task.sources.items()
                },
            },
            keep=self.study.keep,
            sinks=self.study.sinks,
            warnings=tuple(problem.message for problem in self.audits[folder].problems),
        )

    def _model(self, settings: ModelSettings) -> _Model:
        key = settings.name, settings.revision, settings.attention, settings.trust_remote_code
        if key not in self._models:
            origin = locate_model(settings)
            pinned = settings.model_copy(update={"revision": origin.commit})
            skeleton, tokenizer = load_skeleton(pinned), load_tokenizer(pinned)
            vocabulary = read_vocabulary(pinned, skeleton, tokenizer)
            self._models[key] = _Model(origin, tokenizer, skeleton, vocabulary)
        return self._models[key]

    def _tokenize(self, model: _Model, train: TrainSettings) -> str:
        """Make the token folder, unless it is stored and whole, and audit it. Returns its name."""
        max_length = model.within_context(train.max_length)
        inputs = [
            self.task.digests,
            asdict(self.task.prompt_format),
            model.origin.digest,
            model.vocabulary.is_unread,
            train.loss_on,
            max_length,
        ]
        name = digest([__version__, TOKENS_VERSION, *inputs])[:16]
        if name not in self.tokens:
            try:
                tokens = tasks.Tokenized.load(self.folder.data(name))
            except DamagedError:
                tokens = tasks.tokenize(
                    self.task,
                    model.tokenizer,
                    self.folder.data(name),
                    loss_on=train.loss_on,
                    max_length=max_length,
                    vocabulary=model.vocabulary,
                )
            self.audits[name] = tasks.audit(
                self.task, tokens, model.tokenizer, [self.metric], context=model.within_context(None)
            )
            self.tokens[name] = tokens
        return name

    def _read_general_texts(self) -> list[str]:
        settings = self.study.forgetting
        if not settings:
            return []
        source = settings.text and settings.text.model_copy(
            update={"first": settings.text.first or settings.passages}
        )
        return tasks.load_texts(source)[: settings.passages]

    def _general_text(self, model: _Model) -> str | None:
        if not self.study.forgetting:
            return None
        length = model.within_context(self.study.forgetting.max_length)
        encoded = model.tokenizer(self._general_texts(), truncation=True, max_length=length)["input_ids"]
        passages = [passage for passage in encoded if len(passage) > 1]
        if not passages:
            raise InputError("forgetting: no passage of the text has two tokens. Name a longer text.")
        return self.folder.write_general_text(passages)
