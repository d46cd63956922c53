"""The score stage. It needs no model, so a worker, the study and `rescore` all share this code."""

from collections.abc import Iterable
from statistics import fmean

from tuneoff.errors import InputChangedError, InputError
from tuneoff.spec import MetricRef, RunSpec, Stage
from tuneoff.store import JobFolder, Prediction, Result
from tuneoff.tasks import Metric, get_metric


def metric_ref(metric: Metric) -> MetricRef:
    return MetricRef(
        name=metric.name, fingerprint=metric.fingerprint, higher_is_better=metric.higher_is_better
    )


def load_metric(planned: MetricRef) -> Metric:
    """Load the planned metric. Raises InputChangedError if its code is no longer the same."""
    try:
        if (metric := get_metric(planned.name)).fingerprint == planned.fingerprint:
            return metric
    except InputError as error:
        raise InputChangedError(f"The scorer {planned.name}", f" ({error})") from error
    raise InputChangedError(f"The scorer {planned.name}")


def scored(row: Prediction, metric: Metric) -> Prediction:
    """The prediction with its score against the reference that suits it best. A loss is its own score."""
    if row.output is None:
        return row
    scores = (metric.judge(row.output, reference) for reference in (row.reference, *row.alternatives))
    best = max(scores, key=lambda each: each.score)
    return row.model_copy(update={"score": best.score, "parsed": best.parsed})


def mean_score(rows: Iterable[Prediction]) -> float:
    return fmean(row.score or 0.0 for row in rows)


def stored_result(spec: RunSpec, folder: JobFolder, stages: Iterable[Stage]) -> Result:
    """What these stages of the run have measured, as one result."""
    parts = filter(None, (folder.read_stage(spec, stage) for stage in stages))
    return Result(provenance=spec.origin) + Result.combined(parts)


def score_run(spec: RunSpec, folder: JobFolder, metric: Metric) -> Result:
    """Score the stored predictions, and return the whole run's result.

    A scorer that raises fails the run. Its outputs stay, so a mended scorer needs no model.
    """
    result = stored_result(spec, folder, spec.stages)
    try:
        rows = [scored(row, metric) for row in folder.read_predictions()]
    except InputError as error:
        return result + Result(status="failed", cause=str(error), bad_input=True)
    folder.write_predictions(rows)
    folder.clear_scores(spec.metric)
    return result + Result(score=mean_score(rows))
