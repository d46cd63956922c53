"""Read the evidence at the paths that the user names. Nothing there is ever run."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np

from tuneoff.compare.evidence import Entry, Evidence, RunEvidence
from tuneoff.compare.peft_files import add_peft_results
from tuneoff.errors import DamagedError, InputError, suggest
from tuneoff.interop import result_files
from tuneoff.spec import MetricRef, RunSpec
from tuneoff.store import AWAITED, JobFolder, Manifest, Result, StudyFolder


def gather(paths: Sequence[Path], metric: str | None) -> Evidence:
    """Read these paths. A study's folder gives the study that last ran there, and loose runs are grouped."""
    evidence = Evidence()
    loose: list[JobFolder] = []
    from_peft: list[Path] = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        if manifest := _manifest_of(StudyFolder(path), evidence):
            _add_study(evidence, StudyFolder(path), manifest, metric)
        elif runs := _runs_at(path):
            loose += runs
        elif result_files(path):
            from_peft.append(path)
        elif path.exists():
            raise InputError(
                f"{path} holds no stored runs. Name the folder that `tuneoff run --out` wrote, "
                "or one with PEFT's result files. If a study is only starting there, try again shortly."
            )
        else:
            raise InputError(f"{path} does not exist.")
    # A run that is named beside its study would otherwise be its own rival.
    known = {run.path for entry in evidence.entries + evidence.baselines for run in entry.runs}
    _add_loose(evidence, [run for run in dict.fromkeys(loose) if str(run.path) not in known], metric)
    add_peft_results(evidence, from_peft, metric)
    evidence.entries = _with_distinct_names(evidence.entries)
    return evidence


def _manifest_of(folder: StudyFolder, evidence: Evidence) -> Manifest | None:
    try:
        return folder.read_manifest() if folder.exists() else None
    except DamagedError as error:
        if not folder.jobs():
            raise
        evidence.warnings.append(f"{error} So all runs in its folder are compared, old ones too.")
        return None


def _runs_at(path: Path) -> list[JobFolder]:
    if JobFolder(path).exists():
        return [JobFolder(path)]
    return StudyFolder(path).jobs() or [
        run for inner in sorted(path.glob("*/")) if (run := JobFolder(inner)).exists()
    ]


def _add_study(evidence: Evidence, folder: StudyFolder, manifest: Manifest, metric: str | None) -> None:
    wanted = manifest.metric if metric in (None, manifest.metric.name) else metric
    evidence.margins.append(manifest.margin)
    evidence.warnings += manifest.warnings
    if manifest.baseline:
        untrained = _read_run(folder.job_named(manifest.baseline), wanted)
        evidence.baselines.append(Entry("untrained", (untrained,)))
    for candidate in manifest.candidates:
        runs = _alike([_read_run(folder.job_named(name), wanted) for name in candidate.runs])
        searched = Result(status="pending")
        if candidate.search:
            searched = _read_run(folder.job_named(candidate.search), None).result
        if runs and searched.cause:
            evidence.warnings.append(f"{candidate.name}'s search cannot be shown: {searched.cause}")
        obstacle = None if runs else _obstacle(searched)
        evidence.entries.append(Entry(candidate.name, runs, obstacle, searched.search))

    named = set(manifest.runs)
    if others := sum(run.path.name not in named and _is_run(run) for run in folder.jobs()):
        evidence.warnings.append(
            f"Runs from earlier versions of this study are left out ({others}). "
            f"Compare {folder.path / 'runs'} to see them too."
        )


def _obstacle(searched: Result) -> Result:
    if searched.status in AWAITED or searched.status == "done":
        return Result(status="pending")
    return Result(status=searched.status, cause=searched.cause)


def _is_run(folder: JobFolder) -> bool:
    try:
        return isinstance(folder.read_spec(), RunSpec)
    except InputError:
        return False


def _add_loose(evidence: Evidence, folders: list[JobFolder], metric: str | None) -> None:
    """Add runs named apart from their study. They keep its warnings and margin, and any metric they share."""
    manifests = []
    for study in dict.fromkeys(map(StudyFolder.around, folders)):
        with suppress(DamagedError):
            manifests.append(study.read_manifest())
    evidence.warnings += [warning for manifest in manifests for warning in manifest.warnings]
    evidence.margins += [manifest.margin for manifest in manifests]
    usual = manifests[0].metric if manifests and not metric else None
    _add_runs(evidence, folders, usual if usual and all(_has(run, usual) for run in folders) else metric)


def _has(folder: JobFolder, metric: MetricRef) -> bool:
    """Whether a run that has scores at all has them under this metric."""
    with suppress(DamagedError):
        stored = [folder.read_run_spec().metric, *folder.rescored_metrics()]
        return (
            metric.fingerprint in {each.fingerprint for each in stored}
            or folder.read_result().status != "done"
        )
    return True


def _add_runs(evidence: Evidence, folders: list[JobFolder], metric: str | MetricRef | None) -> None:
    groups: dict[str, dict[int, tuple[RunSpec, JobFolder]]] = {}
    for folder in folders:
        try:
            spec = folder.read_spec()
        except DamagedError as error:
            evidence.warnings.append(str(error))
            continue
        if isinstance(spec, RunSpec):
            # Two copies of one run are one seed, not two.
            groups.setdefault(spec.candidate_id, {}).setdefault(spec.seed, (spec, folder))
            evidence.warnings += spec.warnings
    for by_seed in groups.values():
        specs, runs = zip(*(by_seed[seed] for seed in sorted(by_seed)), strict=True)
        entry = Entry(specs[0].name, _alike([_read_run(run, metric) for run in runs]))
        (evidence.entries if specs[0].training else evidence.baselines).append(entry)


def _read_run(folder: JobFolder, metric: str | MetricRef | None) -> RunEvidence:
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
    run = RunEvidence(
        str(folder.path), result, spec.seed, spec.training.lr if spec.training else None, spec.metric
    )
    if result.status != "done":
        return run
    if (scored_by := _stored_metric(spec, folder, metric)) is None:
        return dataclasses.replace(run, result=Result(status="pending"))
    # Items are paired by their ids, in whatever order a run happened to write them.
    rows = folder.read_predictions(rescored=None if scored_by is spec.metric else scored_by)
    rows.sort(key=lambda row: row.id)
    if not rows or len(rows) != result.test_items:
        raise DamagedError(f"{folder.path} has {len(rows)} of its {result.test_items} predictions.")
    scores = np.array([row.score for row in rows], dtype=float)
    if not np.isfinite(scores).all():
        raise DamagedError(f"{folder.path} lacks a finite score for some of its predictions.")
    return dataclasses.replace(
        run,
        metric=scored_by,
        test_data=spec.predict.items_digest,
        scores=scores,
        unparsed=None if spec.predict.losses else fmean(not row.parsed for row in rows),
        cut_off=None if spec.predict.losses else fmean(row.cut_off for row in rows),
        truncated=sum(row.truncated for row in rows),
    )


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


def _alike(runs: list[RunEvidence]) -> tuple[RunEvidence, ...]:
    """Mark as damaged the runs that have fewer test items than the candidate's other seeds."""
    most = max((len(run.scores) for run in runs if run.scores is not None), default=0)
    return tuple(
        run
        if run.scores is None or len(run.scores) == most
        else RunEvidence(
            run.path, Result(status="failed", cause=f"{run.path} lacks some test items."), run.seed
        )
        for run in runs
    )


def _with_distinct_names(entries: list[Entry]) -> list[Entry]:
    """Rename namesakes, by the first of the last three parts of their paths that does so."""
    counts = Counter(entry.name for entry in entries)
    for part in (-3, -2, -1):
        renamed = [
            dataclasses.replace(entry, name=f"{entry.name} ({Path(entry.runs[0].path).parts[part:][0]})")
            if counts[entry.name] > 1 and entry.runs
            else entry
            for entry in entries
        ]
        if len({entry.name for entry in renamed}) == len(renamed):
            return renamed
    return [
        dataclasses.replace(entry, name=f"{entry.name} #{place}") if counts[entry.name] > 1 else entry
        for place, entry in enumerate(entries, 1)
    ]
