"""Score stored outputs again, without the model."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import DamagedError, InputError
from tuneoff.files import StrPath
from tuneoff.jobs.score import metric_ref, recovered_labels, split_score, stored_items
from tuneoff.report import save_report
from tuneoff.report.api import is_foreign
from tuneoff.spec import MetricRef, anchored_metric
from tuneoff.spec.objects import NamedFunction
from tuneoff.store import Items, JobFolder, Manifest, Prediction, StudyFolder
from tuneoff.tasks import BUILT_IN_METRICS, Metric, get_metric
from tuneoff.tasks.audit import WORD_OVERLAP_ON_LABELS
from tuneoff.tasks.scoring import are_labels, without_thinking

_RECHECK_SECONDS = 10
_REPEATS = 3


def rescore(out: StrPath, metric: str | Callable[..., Any]) -> Comparison:
    """Make `metric` the one that `compare` shows for this folder. The earlier scores stay as they are."""
    folder = StudyFolder(Path(out).absolute())
    if not folder.exists():
        raise InputError(f"{out} holds no study. Name the folder that `tuneoff run --out` wrote.")
    scorer = get_metric(NamedFunction.of(metric) if callable(metric) else anchored_metric(metric, Path.cwd()))
    if not scorer.generates:
        raise InputError("The loss needs the model, not its outputs. Run the study with `metric: loss`.")
    if is_foreign(folder.report):
        raise InputError(f"{folder.report} is not one of tuneoff's reports, and would be replaced. Move it.")
    with folder.claimed():
        manifest = folder.read_manifest()
        runs = {run: rows for run in map(folder.job_named, manifest.runs) if (rows := _outputs(run))}
        # All are scored before any is written, so a scorer that fails half-way changes nothing.
        scores = {run: split_score(rows, scorer, _items(run, scorer))[0] for run, rows in runs.items()}
        for run, rows in scores.items():
            run.add_scores(metric_ref(scorer), rows)
        references = [without_thinking(row.reference).strip() for row in next(iter(runs.values()), [])]
        on_labels = bool(references) and are_labels(references)
        folder.write_manifest(_decided_by(metric_ref(scorer), manifest, on_labels))
        comparison = compare_runs(folder.path)
        save_report(comparison, folder.report)
    return comparison


def _decided_by(metric: MetricRef, manifest: Manifest, on_labels: bool) -> Manifest:
    """The manifest with another deciding metric, and with the warning that this metric calls for."""
    manifest = manifest.with_metric(metric)
    warnings = [each for each in manifest.warnings if each != WORD_OVERLAP_ON_LABELS]
    if on_labels and any(each.name == "f1" for each in (metric, *manifest.other_metrics)):
        warnings.append(WORD_OVERLAP_ON_LABELS)
    return manifest.model_copy(update={"warnings": tuple(warnings)})


def scores_have_drifted(runs: Collection[JobFolder], metrics: Sequence[Metric]) -> bool:
    """Whether a user's scorer now gives other scores than those stored, though its code is the same.

    It may read a file, or call a library that was upgraded. A slow one is tried on a part of each run. One
    that does not even agree with itself, such as a model that judges, has not drifted.
    """
    return any(_has_drifted(runs, metric) for metric in metrics if metric.name not in BUILT_IN_METRICS)


def _has_drifted(runs: Collection[JobFolder], metric: Metric) -> bool:
    def again(row: Prediction, items: Items) -> Prediction:
        return split_score([row], metric, items)[0][0]

    changed = []
    for run in runs:
        items, decides = _items(run, metric), run.read_run_spec().metric.fingerprint == metric.fingerprint
        rows = _outputs(run, None if decides else metric_ref(metric))
        deadline = time.monotonic() + _RECHECK_SECONDS / len(runs)
        for row in rows:
            if (now := again(row, items)) != row:
                changed.append((now, items))
            if time.monotonic() > deadline:
                break
    return bool(changed) and all(again(row, items) == row for row, items in changed * _REPEATS)


def _items(run: JobFolder, metric: Metric) -> Items:
    """What the study stored of the run's rows. Its folder may have been passed on without `data`."""
    try:
        return stored_items(run.read_spec(), run)
    except DamagedError:
        return Items(labels=recovered_labels(run, metric))


def _outputs(run: JobFolder, rescored: MetricRef | None = None) -> list[Prediction]:
    """A finished run's test predictions. A damaged run has none, and the comparison names it."""
    rows = []
    with suppress(DamagedError):
        run.read_spec()
        rows = run.read_predictions(rescored=rescored) if run.read_result().status == "done" else []
    if any(row.output is None for row in rows):
        raise InputError(
            "This study was scored by loss, so it stored no outputs. Run it with another metric."
        )
    return rows
