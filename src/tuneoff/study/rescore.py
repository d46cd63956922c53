"""Score stored outputs again, without the model."""

from pathlib import Path

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import DamagedError, InputError
from tuneoff.files import StrPath
from tuneoff.report import save_report
from tuneoff.spec import MetricRef, anchored_metric
from tuneoff.store import Rescored, RunFolder, StudyFolder
from tuneoff.tasks import Metric, get_metric


def rescore(out: StrPath, metric: str) -> Comparison:
    """Make `metric` the one that `compare` shows for this folder. The earlier scores stay as they are."""
    folder = StudyFolder(Path(out).absolute())
    if not folder.exists():
        raise InputError(f"{out} holds no study. Name the folder that `tuneoff run --out` wrote.")
    scorer = get_metric(anchored_metric(metric, Path.cwd()))
    if not scorer.generates:
        raise InputError("The loss needs the model, not its outputs. Run the study with `metric: loss`.")
    with folder.claimed():
        manifest = folder.read_manifest()
        names = [manifest.baseline, *(name for candidate in manifest.candidates for name in candidate.runs)]
        # All are scored before any is written, so a scorer that fails half-way changes nothing.
        scored = {run: _score(run, scorer) for run in map(folder.run_named, names)}
        for run, scores in scored.items():
            if scores:
                run.add_rescored(scores)
        folder.write_manifest(manifest.model_copy(update={"metric": metric_ref(scorer)}))
        comparison = compare_runs(folder.path)
        save_report(comparison, folder.report)
    return comparison


def metric_ref(metric: Metric) -> MetricRef:
    return MetricRef(
        name=metric.name, fingerprint=metric.fingerprint, higher_is_better=metric.higher_is_better
    )


def _score(run: RunFolder, metric: Metric) -> Rescored | None:
    try:
        predictions = run.read_predictions() if run.read_result().status == "done" else []
    except DamagedError:
        return None  # The comparison names it.
    scores = []
    for row in predictions:
        if row.output is None:
            raise InputError(
                "This study was scored by loss, so it stored no outputs. Run it with another metric."
            )
        scores.append(metric.judge(row.output, row.reference))
    values, parsed = tuple(each.score for each in scores), tuple(each.parsed for each in scores)
    return Rescored(metric=metric_ref(metric), scores=values, parsed=parsed) if scores else None
