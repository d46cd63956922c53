"""What the planning of every candidate shares: the study, its rows, and the parts that all runs have."""

from functools import cache
from typing import Any

from tuneoff import tasks
from tuneoff.errors import InputError
from tuneoff.jobs.score import metric_ref
from tuneoff.spec import Candidate, GenerateSpec, PredictSpec, RunSpec, Seen, Study
from tuneoff.store import StudyFolder
from tuneoff.study.planning.items import items_of
from tuneoff.tasks.few_shot import MOST_SHOTS
from tuneoff.tasks.scoring import get_metrics
from tuneoff.tasks.views import reworded, with_fewer_rows


class Context:
    def __init__(self, study: Study, task: tasks.Task, folder: StudyFolder) -> None:
        self.study = study
        self.task = task
        self.folder = folder
        self.metrics = get_metrics(study.metric or [task.default_metric])
        self.problems: list[tasks.Problem] = []
        self._items = folder.write_items(items_of(task))
        self._limited = cache(lambda rows: with_fewer_rows(task, rows))
        self._worded = cache(self._reword)

    @property
    def generates(self) -> bool:
        return self.metrics[0].generates

    def warn(self, message: str) -> None:
        self.problems.append(tasks.Problem("warning", message))

    def task_of(self, candidate: Candidate) -> tasks.Task:
        """The study's rows as this candidate gets them."""
        wording = candidate.data.model_dump(exclude_unset=True, exclude={"limit"})
        return self._worded(candidate.data.limit.train, tuple(wording.items()))

    def _reword(self, rows: int | None, wording: tuple[tuple[str, Any], ...]) -> tasks.Task:
        data = self.study.data.model_copy(update=dict(wording))
        return reworded(self._limited(rows), data) if wording else self._limited(rows)

    def seen(self, candidate: Candidate, examples: int | None = None) -> Seen:
        """The candidate's training data, of which it is shown so many examples, or each row once."""
        task = self._limited(candidate.data.limit.train)
        rows = len(task.splits["train"])
        return Seen(rows=rows, examples=examples or rows, digest=task.digests["train"])

    def shots(self, candidate: Candidate) -> int | None:
        """How many shots the candidate asks for, if it says."""
        if unknown := candidate.options.keys() - {"shots"}:
            raise InputError(f"options: {candidate.kind} takes only `shots`, not {min(unknown)!r:.60}.")
        shots = candidate.options.get("shots")
        if shots is None or (type(shots) is int and 0 < shots <= MOST_SHOTS):
            return shots
        raise InputError(f"options.shots: {shots!r:.60} will not do. It should be from 1 to {MOST_SHOTS:,}.")

    def decoding(self, candidate: Candidate) -> GenerateSpec:
        """The candidate's `generate`, with where its outputs end."""
        generate = self.study.generate.overridden(candidate.generate, "generate")
        if generate.constrain and not self.task.has_bare_labels:
            raise InputError("generate.constrain: the targets are not labels. Remove it.")
        # Test rows alone do not say how long an answer from elsewhere may be. They stop a base model.
        continues_text = candidate.endpoint is not None and candidate.endpoint.api == "completions"
        is_known = bool(self.task.splits["train"]) or candidate.takes("model") or continues_text
        given = generate.model_fields_set
        one_line = is_known and self.task.has_one_line_targets and "stop" not in given
        return GenerateSpec(**dict(generate), one_line=one_line, grows_batch="batch_size" not in given)

    def predict(self, data_digest: str, generate: GenerateSpec) -> PredictSpec:
        """A predict stage whose outputs pair with all others on these test rows."""
        return PredictSpec(
            data_digest=data_digest,
            items_digest=self.task.digests["test"],
            rows_digest=self.task.rows_digest,
            generate=generate,
        )

    def run(self, candidate: Candidate, origin: dict[str, Any] | None = None, **own: Any) -> RunSpec:
        """A run with these fields of its own, and those that all share."""
        task = self._limited(candidate.data.limit.train)
        data: dict[str, Any] = {
            name: source | {"digest": task.digests[name]} for name, source in task.sources.items()
        }
        metric, *other_metrics = map(metric_ref, self.metrics)
        return RunSpec(
            name=candidate.name,
            metric=metric,
            other_metrics=tuple(other_metrics),
            items=self._items,
            origin=(origin or {}) | {"data": data},
            keep=self.study.keep,
            sinks=self.study.sinks,
            **own,
        )
