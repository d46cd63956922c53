"""Expand a study into runs: settle every `auto`, tokenise the data once, and vet each candidate."""

from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

from tuneoff import __version__, tasks
from tuneoff.errors import InputError
from tuneoff.files import digest, replacing
from tuneoff.model import (
    ModelOrigin,
    find_preset,
    load_skeleton,
    load_tokenizer,
    locate_model,
    resolve_method,
    settle_precision,
    steps_per_epoch,
    validate_generation,
    validate_method,
)
from tuneoff.spec import Candidate, DataRef, GenerateSettings, ModelSettings, RunSpec, Study, TrainSettings
from tuneoff.store import StudyFolder
from tuneoff.study.rates import Rates
from tuneoff.study.rescore import metric_ref
from tuneoff.telemetry import check_sinks

if TYPE_CHECKING:
    from tuneoff.toolkit import ParameterCount

DEFAULT_STEPS = 200
BASELINE_NAME = "untrained"
# Far from the usual seeds, so that adding a seed to a study does not repeat its searches.
_SEARCH_SEED = 1_000_003


@dataclass(frozen=True)
class CandidatePlan:
    name: str
    spec: RunSpec | None = None
    """A final run of this candidate at its middle rate. None if it cannot run."""
    rates: tuple[float, ...] = ()
    reserve_rates: tuple[float, ...] = ()
    parameters: "ParameterCount | None" = None
    error: str | None = None

    @property
    def template(self) -> RunSpec:
        assert self.spec, "a plan with errors is not run"
        return self.spec

    def search(self, final_seeds: tuple[int, ...]) -> RunSpec | None:
        """On a seed that no final run uses. A single rate needs no search."""
        if len(self.rates) == 1:
            return None
        seed = next(seed for seed in count(_SEARCH_SEED) if seed not in final_seeds)
        return self.template.with_training(lr=self.rates).model_copy(
            update={"role": "search", "seed": seed, "reserve_rates": self.reserve_rates}
            | {"general_text": None, "sinks": ()}
        )

    def finals(self, rate: float, seeds: tuple[int, ...]) -> list[RunSpec]:
        return [
            self.template.with_training(lr=rate).model_copy(update={"seed": seed}) for seed in sorted(seeds)
        ]

    def forecast(self) -> RunSpec:
        return self.template.model_copy(update={"role": "forecast", "sinks": ()})


@dataclass(frozen=True)
class Plan:
    study: Study
    baseline: RunSpec
    candidates: tuple[CandidatePlan, ...]
    metric_reason: str | None
    """Why this metric was chosen, where the study named none."""
    data: tasks.DataAudit
    columns: dict[str, str]
    problems: tuple[tasks.Problem, ...]


@dataclass(frozen=True)
class _Model:
    """All that can be known of a model without its weights."""

    origin: ModelOrigin
    tokenizer: Any
    skeleton: Any

    def within_context(self, length: int | None) -> int | None:
        context = getattr(self.skeleton.config.get_text_config(), "max_position_embeddings", None)
        return min(filter(None, [length, context]), default=None)


def make_plan(study: Study, task: tasks.Task, folder: StudyFolder) -> Plan:
    """A fault of the whole study raises. A fault of one candidate becomes a problem of the plan."""
    planner = _Planner(study, task, folder)
    baseline = planner.baseline()
    candidates = tuple(map(planner.candidate, study.candidates))
    audits = list(planner.audits.values())
    problems = [problem for audit in audits for problem in audit.problems]
    problems += [tasks.Problem("error", plan.error) for plan in candidates if plan.error]
    problems += _twins(candidates)
    reason = None if study.metric else task.metric_reason
    return Plan(study, baseline, candidates, reason, audits[0], task.columns, tuple(dict.fromkeys(problems)))


def _twins(candidates: tuple[CandidatePlan, ...]) -> list[tasks.Problem]:
    names: dict[object, list[str]] = {}
    for plan in candidates:
        if plan.spec:
            names.setdefault((plan.spec.candidate_id, plan.rates), []).append(plan.name)
    return [
        tasks.Problem("warning", f"{' and '.join(twins)} have the same settings, so they share their runs.")
        for twins in names.values()
        if len(twins) > 1
    ]


class _Planner:
    """Candidates may differ in their model or their masks. What they have in common is worked out once."""

    def __init__(self, study: Study, task: tasks.Task, folder: StudyFolder) -> None:
        check_sinks(study.sinks)
        self.study = study
        self.task = task
        self.folder = folder
        self.metric = tasks.get_metric(study.metric or task.default_metric)
        self.audits: dict[str, tasks.DataAudit] = {}
        self._models: dict[object, _Model] = {}
        self._general_texts = cache(self._read_general_texts)

    def baseline(self) -> RunSpec:
        study = self.study
        model, _ = settle_precision(study.model, TrainSettings(), trains_all=False)
        spec = self._spec(BASELINE_NAME, model, study.train, study.generate)
        self._general_texts()  # A fault in them is the study's, not a candidate's.
        return spec.model_copy(update={"role": "baseline", "train": TrainSettings()})

    def candidate(self, candidate: Candidate) -> CandidatePlan:
        try:
            return self._candidate(candidate)
        except InputError as error:
            return CandidatePlan(candidate.name, error=f"candidate {candidate.name!r}: {error}")

    def _candidate(self, candidate: Candidate) -> CandidatePlan:
        study, preset = self.study, find_preset(candidate.method)
        another_model = {"revision": None} if "name" in candidate.model else {}
        model, train = settle_precision(
            study.model.overridden(another_model | preset.model | candidate.model, "model"),
            study.train.overridden(preset.train | candidate.train, "train"),
            trains_all=preset.peft_type is None,
        )
        spec = self._spec(
            candidate.name, model, train, study.generate.overridden(candidate.generate, "generate")
        )
        steps = train.steps or DEFAULT_STEPS
        if train.epochs:
            per_epoch = steps_per_epoch(self.audits[spec.data.folder].splits["train"].rows, train.batch_size)
            steps = max(round(train.epochs * per_epoch), 1)
        rates = Rates.of(train.lr, preset.lr)

        loaded = self._model(model)
        method = resolve_method(preset, candidate.options, loaded.skeleton, steps)
        spec = spec.model_copy(update={"method": method, "general_text": self._general_text(loaded)})
        spec = spec.with_training(steps=steps, epochs=None, lr=rates.middle)
        parameters = validate_method(spec, loaded.skeleton)
        return CandidatePlan(candidate.name, spec, rates.tried, rates.reserve, parameters)

    def _spec(
        self, name: str, settings: ModelSettings, train: TrainSettings, generate: GenerateSettings
    ) -> RunSpec:
        validate_generation(generate)
        model = self._model(settings)
        data_folder, tokenized = self._tokenized(model, train)
        origin = model.origin
        # A loss is per token, and a tokenizer that cuts the same text finer would win by that alone.
        test_digest = self.task.digests["test"] if self.metric.generates else tokenized.splits["test"].digest
        return RunSpec(
            name=name,
            role="final",
            seed=0,
            model=settings.model_copy(update={"revision": origin.commit}),
            model_digest=origin.digest,
            train=train,
            generate=generate.model_copy(
                update={"max_new_tokens": generate.max_new_tokens or tokenized.default_max_new_tokens}
            ),
            data=DataRef(folder=data_folder, digest=tokenized.digest, test_digest=test_digest),
            metric=metric_ref(self.metric),
            backend=self.study.backend,
            origin={
                "model": {"name": origin.name, "commit": origin.commit, "created_at": origin.created_at},
                "data": {
                    name: source | {"digest": self.task.digests[name]}
                    for name, source in self.task.sources.items()
                },
            },
            sinks=self.study.sinks,
        )

    def _model(self, settings: ModelSettings) -> _Model:
        key = settings.name, settings.revision, settings.attention, settings.trust_remote_code
        if key not in self._models:
            origin = locate_model(settings)
            pinned = settings.model_copy(update={"revision": origin.commit})
            skeleton = load_skeleton(pinned)
            self._models[key] = _Model(origin, load_tokenizer(pinned), skeleton)
        return self._models[key]

    def _tokenized(self, model: _Model, train: TrainSettings) -> tuple[str, tasks.Tokenized]:
        max_length = model.within_context(train.max_length)
        name = digest([__version__, self.task.digests, model.origin.digest, train.loss_on, max_length])[:16]
        path = self.folder.data(name)
        if not path.is_dir():
            with replacing(path) as scratch:
                tasks.tokenize(
                    self.task, model.tokenizer, scratch, loss_on=train.loss_on, max_length=max_length
                )
        tokenized = tasks.Tokenized.load(path)
        if name not in self.audits:
            self.audits[name] = tasks.audit(self.task, tokenized, model.tokenizer, self.metric)
        return name, tokenized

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
