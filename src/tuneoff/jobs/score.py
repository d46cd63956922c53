"""The score stage. It needs no model, so a worker, the study and `rescore` all share this code."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from tuneoff.errors import InputChangedError, InputError
from tuneoff.spec import JobSpec, MetricRef, RunSpec, Stage
from tuneoff.store import Items, JobFolder, Prediction, Result, StudyFolder
from tuneoff.tasks import Metric, get_metric
from tuneoff.tasks.scoring import Answer, Score, without_thinking
from tuneoff.tasks.scoring.choice import LABEL_METRICS
from tuneoff.tasks.scoring.corpus import CORPUS_METRICS, corpus_score
from tuneoff.tasks.scoring.custom import handed_over
from tuneoff.tasks.scoring.structure import is_json


def metric_ref(metric: Metric) -> MetricRef:
    return MetricRef(
        name=metric.name, fingerprint=metric.fingerprint, higher_is_better=metric.higher_is_better
    )


def load_metric(planned: MetricRef) -> Metric:
    """Load the planned metric. Raises InputChangedError if its code is no longer the same."""
    try:
        metric = handed_over(planned.name, planned.fingerprint) or get_metric(planned.name)
        if metric.fingerprint == planned.fingerprint:
            return metric
    except InputError as error:
        raise InputChangedError(f"The scorer {planned.name}", f" ({error})") from error
    raise InputChangedError(f"The scorer {planned.name}")


def load_metrics(spec: RunSpec) -> tuple[Metric, ...]:
    """Load a run's metrics, first the one that decides."""
    return tuple(map(load_metric, (spec.metric, *spec.other_metrics)))


def stored_items(spec: JobSpec, folder: JobFolder) -> Items:
    """The labels, groups and rows that the job's study stored. Format 1 has none."""
    return StudyFolder.around(folder).read_items(spec.items) if spec.items else Items()


def recovered_labels(run: JobFolder, metric: Metric) -> tuple[str, ...]:
    """The real labels among a run's outputs, for `metric`, once its study's `data` is gone.

    A scorer of labels has left the invented ones unparsed. After any other, they cannot be told apart.
    """
    rows = run.read_predictions()
    parsed = {without_thinking(row.output or "").strip() for row in rows if row.parsed}
    # An array counts as parsed if only one of its members is real.
    if run.read_run_spec().metric.name in LABEL_METRICS and not any(map(is_json, parsed)):
        return tuple(sorted(parsed.union(row.reference for row in rows)))
    if metric.name == "macro-f1":
        raise InputError(
            "macro-f1 needs the task's labels, and the study's folder lacks its `data`. "
            "Run the study again: that stores them, and trains nothing."
        )
    return ()


def split_score(rows: Sequence[Prediction], metric: Metric, items: Items) -> tuple[list[Prediction], float]:
    """A split's predictions with their scores and groups, and the score of them all."""
    known = [items.splits.get(row.split, {}).get(row.id) for row in rows]
    if metric.generates:
        answers = [
            Answer(row.output or "", (row.reference, *row.alternatives), item.row if item else None)
            for row, item in zip(rows, known, strict=True)
        ]
        scores = metric.scores(answers, items.labels)
    else:  # A loss is its own score.
        scores = [Score(row.score or 0.0) for row in rows]
    updated = [
        row.model_copy(
            update={"score": score.score, "parsed": score.parsed, "statistics": score.statistics}
            | ({"group": item.group} if item else {})
        )
        for row, score, item in zip(rows, scores, known, strict=True)
    ]
    if metric.name in CORPUS_METRICS:
        return updated, corpus_score(metric.name, [score.statistics for score in scores])
    return updated, fmean(score.score for score in scores)


def stored_result(spec: RunSpec, folder: JobFolder, stages: Iterable[Stage]) -> Result:
    """What these stages of the run have measured, as one result."""
    parts = filter(None, (folder.read_stage(spec, stage) for stage in stages))
    return Result(provenance=spec.origin) + Result.combined(parts)


def score_run(spec: RunSpec, folder: JobFolder, metrics: Sequence[Metric]) -> Result:
    """Score the stored predictions, and return the whole run's result under the first metric.

    A scorer that raises fails the run. Its outputs stay, so a mended scorer needs no model.
    """
    result = stored_result(spec, folder, spec.stages)
    try:
        outputs, items = folder.read_predictions(), stored_items(spec, folder)
        (rows, score), *others = [split_score(outputs, metric, items) for metric in metrics]
    except InputError as error:
        return result + Result(status="failed", cause=str(error), bad_input=True)
    folder.write_predictions(rows)
    for planned in (spec.metric, *spec.other_metrics):
        folder.clear_scores(planned)
    for planned, (other_rows, _) in zip(spec.other_metrics, others, strict=True):
        folder.add_scores(planned, other_rows)
    return result + Result(score=score)
