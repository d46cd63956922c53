"""Read one stored run as evidence."""

import dataclasses
from contextlib import suppress
from functools import lru_cache
from statistics import fmean

import numpy as np

from tuneoff.compare.evidence import RunEvidence, Scores, TestData
from tuneoff.compare.intervals import Ints, numbered
from tuneoff.errors import DamagedError, InputError, suggest
from tuneoff.spec import MetricRef, RunSpec
from tuneoff.store import JobFolder, Prediction, Result
from tuneoff.tasks.scoring.corpus import CORPUS_METRICS, leave_one_out

_RUNS_REMEMBERED = 2048


def read_run(folder: JobFolder, metric: str | MetricRef | None) -> RunEvidence:
    """A run with its scores under a metric, by default its own. An unchanged run is read only once."""
    return _read_run(folder, metric, _state_of(folder))


def _state_of(folder: JobFolder) -> tuple[tuple[int, ...], ...]:
    files = [folder.path / name for name in ("spec.json", "result.json", "predictions.jsonl")]
    state = []
    for file in [*files, *sorted(folder.path.glob("rescored/*"))]:
        with suppress(OSError):
            stat = file.stat()
            state.append((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return tuple(state)


@lru_cache(maxsize=_RUNS_REMEMBERED)
def _read_run(folder: JobFolder, metric: str | MetricRef | None, _state: object) -> RunEvidence:
    try:
        return _read_whole_run(folder, metric)
    except DamagedError as error:
        cause = str(error)
    # A study that is running clears a run's folder before it starts there, the result first. So a second
    # look tells a run that was caught in between from one that is damaged.
    try:
        if folder.read_result().status == "pending":
            return RunEvidence(str(folder.path), Result(status="pending"))
        return _read_whole_run(folder, metric)
    except DamagedError:
        return RunEvidence(str(folder.path), Result(status="failed", cause=cause))


def _read_whole_run(folder: JobFolder, metric: str | MetricRef | None) -> RunEvidence:
    spec, result = folder.read_spec(), folder.read_result()
    if not isinstance(spec, RunSpec):
        return RunEvidence(str(folder.path), result)
    lr = spec.training.lr if spec.training else None
    run = RunEvidence(str(folder.path), result, spec.seed, lr, spec.metric, spec=spec)
    if result.status != "done":
        return run
    if (scored_by := _stored_metric(spec, folder, metric)) is None:
        return dataclasses.replace(run, result=Result(status="pending"))
    # Items are paired by their ids, in whatever order a run happened to write them.
    rows = folder.read_predictions(rescored=None if scored_by is spec.metric else scored_by)
    rows.sort(key=lambda row: row.id)
    if not rows or len(rows) != result.test_items:
        raise DamagedError(f"{folder.path} has {len(rows)} of its {result.test_items} predictions.")
    digests = frozenset(filter(None, [spec.predict.items_digest, spec.predict.rows_digest]))
    return dataclasses.replace(
        run,
        metric=scored_by,
        test_data=TestData(digests, len(rows)),
        scores=_scores(rows, scored_by, folder),
        unparsed=None if spec.predict.losses else fmean(not row.parsed for row in rows),
        cut_off=None if spec.predict.losses else fmean(row.cut_off for row in rows),
        truncated=sum(row.truncated for row in rows),
    )


def _scores(rows: list[Prediction], metric: MetricRef, folder: JobFolder) -> Scores:
    by_item = np.array([row.score for row in rows], dtype=float)
    if not np.isfinite(by_item).all():
        raise DamagedError(f"{folder.path} lacks a finite score for some of its predictions.")
    groups = numbered([row.group for row in rows]) if any(row.group for row in rows) else None
    if metric.name not in CORPUS_METRICS:
        return Scores(float(by_item.mean()), by_item, groups)
    draws: Ints = np.arange(len(rows)) if groups is None else groups
    try:
        with np.errstate(all="ignore"):
            whole, left_out = leave_one_out(metric.name, [row.statistics for row in rows], draws)
        if np.isfinite(left_out).all() and np.isfinite(whole):
            return Scores(whole, by_item, groups, left_out)
    except (TypeError, ValueError, IndexError):
        pass
    raise DamagedError(f"{folder.path} lacks the statistics of {metric.name} for some of its predictions.")


def _stored_metric(spec: RunSpec, folder: JobFolder, wanted: str | MetricRef | None) -> MetricRef | None:
    """The latest stored version of the wanted metric. None if the study has yet to score the run by it."""
    if wanted is None:
        return spec.metric
    stored = [spec.metric, *folder.rescored_metrics()]
    if isinstance(wanted, MetricRef):
        # A scorer's name is its path, which changes when the study is moved. Its fingerprint does not.
        return next(
            (each for each in reversed(stored) if each.fingerprint == wanted.fingerprint),
            None,
        )
    by_name = {each.name: each for each in stored}
    if wanted not in by_name:
        raise InputError(
            f"{folder.path} has no scores under {wanted!r}. {suggest(wanted, by_name)} "
            "`tuneoff rescore` adds others."
        )
    return by_name[wanted]
