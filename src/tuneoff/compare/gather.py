"""Read the evidence at the paths that the user names. Nothing there is ever run."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tuneoff.compare.evidence import Entry, Evidence, RunEvidence
from tuneoff.compare.peft_files import add_peft_results
from tuneoff.compare.runs import read_run
from tuneoff.errors import DamagedError, InputError
from tuneoff.interop import result_files
from tuneoff.spec import MetricRef, RunSpec
from tuneoff.store import AWAITED, JobFolder, Manifest, PlannedCandidate, Result, StudyFolder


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
    # Studies of the same model and data have the same baselines.
    distinct = {(each.name, each.test_data, each.score): each for each in evidence.baselines}
    grouped = _with_shared_groups([*evidence.entries, *distinct.values()])
    count = len(evidence.entries)
    evidence.entries, evidence.baselines = map(_with_distinct_names, (grouped[:count], grouped[count:]))
    return evidence


def entries_of(folder: StudyFolder, planned: Sequence[PlannedCandidate], metric: MetricRef) -> list[Entry]:
    """A study's candidates or baselines, as `gather` would give them."""
    return _with_shared_groups([_entry(folder, each, metric) for each in planned])


def under_metric(entry: Entry, metric: MetricRef) -> Entry:
    """The same runs with their scores under another metric."""
    runs = [read_run(JobFolder(Path(run.path)), metric) for run in entry.finished if run.spec]
    return dataclasses.replace(entry, runs=_alike(runs))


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
    evidence.manifests.append(manifest)
    evidence.warnings += manifest.warnings
    evidence.entries += [_entry(folder, each, wanted) for each in manifest.candidates]
    evidence.baselines += [
        dataclasses.replace(_entry(folder, each, wanted), is_untrained=manifest.baseline in each.runs)
        for each in manifest.baselines
    ]

    named = set(manifest.runs)
    if others := sum(run.path.name not in named and _is_run(run) for run in folder.jobs()):
        evidence.warnings.append(
            f"Runs from earlier versions of this study are left out ({others}). "
            f"Compare {folder.path / 'runs'} to see them too."
        )


def _entry(folder: StudyFolder, planned: PlannedCandidate, metric: str | MetricRef | None) -> Entry:
    runs = _alike([read_run(folder.job_named(name), metric) for name in planned.runs])
    searched = read_run(folder.job_named(planned.search), None).result if planned.search else None
    return Entry(planned.name, runs, None if runs else _obstacle(searched), searched)


def _obstacle(searched: Result | None) -> Result:
    if not searched or searched.status in AWAITED or searched.status == "done":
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
    evidence.manifests += manifests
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
        entry = Entry(specs[0].name, _alike([read_run(run, metric) for run in runs]))
        if specs[0].baseline:
            evidence.baselines.append(dataclasses.replace(entry, is_untrained=entry.kind == "untrained"))
        else:
            evidence.entries.append(entry)


def _alike(runs: list[RunEvidence]) -> tuple[RunEvidence, ...]:
    """Mark as damaged the runs that lack some test items or groups of the candidate's other seeds."""
    most = max((run.scores.shape for run in runs if run.scores), default=None)
    return tuple(
        run
        if not run.scores or run.scores.shape == most
        else RunEvidence(
            run.path, Result(status="failed", cause=f"{run.path} lacks some test items."), run.seed
        )
        for run in runs
    )


def _with_shared_groups(entries: list[Entry]) -> list[Entry]:
    """Give all that met the same test items the same groups. A run of format 1 has none of its own."""
    grouped = [
        (run.test_data, run.scores.groups)
        for entry in entries
        for run in entry.finished
        if run.test_data and run.scores and run.scores.groups is not None
    ]
    coarsest_first = sorted(grouped, key=lambda pair: pair[1].max())
    return [
        dataclasses.replace(
            entry,
            groups=next((groups for data, groups in coarsest_first if data.pairs(entry.test_data)), None),
        )
        for entry in entries
    ]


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
