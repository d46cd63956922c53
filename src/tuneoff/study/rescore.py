"""Score stored outputs again, without the model."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import DamagedError, InputError
from tuneoff.files import StrPath
from tuneoff.jobs.score import metric_ref, scored
from tuneoff.report import save_report
from tuneoff.report.api import is_foreign
from tuneoff.spec import anchored_metric
from tuneoff.store import JobFolder, Prediction, StudyFolder
from tuneoff.tasks import BUILT_IN_METRICS, Metric, get_metric

_RECHECK_SECONDS = 10
_REPEATS = 3


def rescore(out: StrPath, metric: str) -> Comparison:
    """Make `metric` the one that `compare` shows for this folder. The earlier scores stay as they are."""
    folder = StudyFolder(Path(out).absolute())
    if not folder.exists():
        raise InputError(f"{out} holds no study. Name the folder that `tuneoff run --out` wrote.")
    scorer = get_metric(anchored_metric(metric, Path.cwd()))
    if not scorer.generates:
        raise InputError("The loss needs the model, not its outputs. Run the study with `metric: loss`.")
    if is_foreign(folder.report):
        raise InputError(f"{folder.report} is not one of tuneoff's reports, and would be replaced. Move it.")
    with folder.claimed():
        manifest = folder.read_manifest()
        # All are scored before any is written, so a scorer that fails half-way changes nothing.
        scores = {
            run: [scored(row, scorer) for row in _outputs(run)]
            for run in map(folder.job_named, manifest.runs)
        }
        for run, rows in scores.items():
            if rows:
                run.add_scores(metric_ref(scorer), rows)
        folder.write_manifest(manifest.model_copy(update={"metric": metric_ref(scorer)}))
        comparison = compare_runs(folder.path)
        save_report(comparison, folder.report)
    return comparison


def scores_have_drifted(runs: Collection[JobFolder], metric: Metric) -> bool:
    """Whether a user's scorer now gives other scores than those stored, though its code is the same.

    It may read a file, or call a library that was upgraded. A slow one is tried on a part of each run. One
    that does not even agree with itself, such as a model that judges, has not drifted.
    """
    changed = []
    for run in runs if metric.name not in BUILT_IN_METRICS else ():
        deadline = time.monotonic() + _RECHECK_SECONDS / len(runs)
        for row in _outputs(run):
            if (now := scored(row, metric)) != row:
                changed.append(now)
            if time.monotonic() > deadline:
                break
    return bool(changed) and all(scored(row, metric) == row for row in changed * _REPEATS)


def _outputs(run: JobFolder) -> list[Prediction]:
    """A finished run's test predictions. A damaged run has none, and the comparison names it."""
    rows = []
    with suppress(DamagedError):
        rows = run.read_predictions() if run.read_result().status == "done" else []
    if any(row.output is None for row in rows):
        raise InputError(
            "This study was scored by loss, so it stored no outputs. Run it with another metric."
        )
    return rows
