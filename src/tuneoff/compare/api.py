"""From stored runs to a Comparison."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

from tuneoff.compare.comparison import COSTS, CandidateSummary, Comparison, Cost, Preference
from tuneoff.compare.decision import validate_margin
from tuneoff.compare.evidence import Entry, Evidence
from tuneoff.compare.gather import entries_of, gather, under_metric
from tuneoff.compare.limits import Limits
from tuneoff.compare.pareto import pareto_front
from tuneoff.compare.standings import Standings
from tuneoff.compare.verdict import verdict_of
from tuneoff.errors import InputError, listed, suggest
from tuneoff.files import StrPath
from tuneoff.interop import ScoredRun, write_results
from tuneoff.spec import MetricRef, Study, anchored_metric
from tuneoff.store import JobFolder, Manifest, StudyFolder


def compare_runs(
    *paths: StrPath,
    metric: str | None = None,
    margin: float | None = None,
    prefer: Preference = "memory",
    max_memory: float | str | None = None,
    max_size: float | str | None = None,
    max_forgetting: float | None = None,
) -> Comparison:
    """Compare the candidates in study folders, run folders, and PEFT's result files or folders of them.

    Args:
        metric: one of the metrics under which the runs were scored. By default, the latest.
        margin: a difference that does not matter. By default, the study's.
        prefer: the cost that breaks a tie.
        max_memory: the most peak memory that the pick may need, in bytes or as text such as "24GiB".
        max_size: likewise for its saved weights.
        max_forgetting: the most by which it may raise the loss on general text.
    """
    if prefer not in COSTS:
        raise InputError(f"prefer: there is no cost called {prefer!r}. {suggest(prefer, COSTS)}")
    if margin is not None:
        validate_margin(margin)
    limits = Limits.parse(max_memory, max_size, max_forgetting)
    evidence = _gather(paths, metric)
    scored_by = _one_metric(evidence)
    if margin is None:
        margins = [manifest.margin for manifest in evidence.manifests]
        margin = min(margins, default=Study.model_fields["margin"].default)
    higher_is_better = scored_by is None or scored_by.higher_is_better
    name = scored_by.name if scored_by else "accuracy"
    standings = Standings(evidence.entries, margin, higher_is_better, prefer, limits)
    study = evidence.manifests[0].with_margin(margin) if len(evidence.manifests) == 1 else None
    if study and metric and scored_by:
        study = study.with_metric(scored_by)
    verdict = verdict_of(standings, evidence.baselines, study)
    scored = [each for each in (*evidence.entries, *evidence.baselines) if each.sample]
    pick = min(scored, key=lambda each: each.name != verdict.pick, default=None)
    untrained = _one_untrained(evidence)
    baselines = {entry: _summary(entry, name) for entry in evidence.baselines}
    hardware = Counter(name for entry in evidence.entries for name in entry.hardware)
    usual = max(hardware, key=hardware.__getitem__, default=None)
    candidates = tuple(
        dataclasses.replace(
            _summary(entry, name),
            over_limits=entry.over(limits),
            unlike_hardware=any(name != usual for name in entry.hardware),
        )
        for entry in evidence.entries
    )
    warnings = [
        *evidence.warnings,
        *_about_hardware(candidates, hardware),
        *_caveats(evidence.entries, scored_by),
        *_about_baselines(evidence.baselines),
    ]
    return Comparison(
        verdict=verdict,
        candidates=candidates,
        baseline=baselines[untrained] if untrained else None,
        pareto={cost: _front(evidence.entries, cost, higher_is_better) for cost in COSTS.values()},
        metric=name,
        higher_is_better=higher_is_better,
        margin=margin,
        warnings=tuple(dict.fromkeys(warnings)),
        sources=tuple(dict.fromkeys(str(Path(path).resolve()) for path in paths)),
        prefer=prefer,
        limits=limits,
        metric_fingerprint=scored_by.fingerprint if scored_by else None,
        baselines=tuple(baselines.values()),
        race=standings.rounds,
        samples={
            each.summary.runs: each.sample for each in scored if each.sample and pick and pick.pairs(each)
        },
    )


def needs_seed(folder: StudyFolder, manifest: Manifest) -> tuple[str, ...]:
    """The candidates that should run another seed, once the manifest's runs have ended. Empty at the end."""
    if manifest.max_seeds is None:
        return ()
    entries = entries_of(folder, manifest.candidates, manifest.metric)
    standings = Standings(entries, manifest.margin, manifest.metric.higher_is_better)
    if len(standings.ranked) == 1:
        baselines = entries_of(folder, manifest.baselines, manifest.metric)
        standings = standings.against_untrained(baselines) or standings
    if standings.race is None or any(entry.is_awaited for entry in entries):
        return ()
    waiting = set(compress(standings.by_cost, standings.race.needs_seed(manifest.max_seeds)))
    return tuple(entry.name for entry in entries if entry in waiting)


def write_peft_results(
    *paths: StrPath, out: StrPath, metric: str | None = None, force: bool = False
) -> list[Path]:
    """Write the runs that have ended as PEFT's result files, in its folders under `out`.

    A result that tuneoff did not write is replaced only with `force`.
    """
    runs = [
        ScoredRun(entry.name, folder, run.metric, run.scores.whole if run.scores else None)
        for entry in _gather(paths, metric).entries
        for run in entry.runs
        # A damaged run has no metric, and PEFT's own results have no folder.
        if run.metric and run.result.status != "pending" and (folder := JobFolder(Path(run.path))).exists()
    ]
    if not runs:
        raise InputError("--peft-results: no run of tuneoff's has ended here. Name a study's folder.")
    return write_results(runs, Path(out), force)


def _gather(paths: Sequence[StrPath], metric: str | None) -> Evidence:
    if not paths:
        raise InputError("Name at least one folder of stored runs.")
    return gather([Path(path) for path in paths], metric and anchored_metric(metric, Path.cwd()))


def _one_metric(evidence: Evidence) -> MetricRef | None:
    runs = [run for entry in evidence.entries + evidence.baselines for run in entry.runs]
    scored = [run for run in runs if run.result.status == "done"] or runs
    metrics = {run.metric.fingerprint: run.metric for run in scored if run.metric}
    if len(metrics) > 1:
        names = ", ".join(metric.name for metric in metrics.values())
        raise InputError(
            f"These runs were scored by different metrics ({names}). Use `tuneoff rescore` on them."
        )
    metric = next(iter(metrics.values()), None)
    if (
        metric
        and not metric.higher_is_better
        and any(run.result.status == "done" and not run.metric for run in runs)
    ):
        raise InputError(
            f"PEFT's results hold an accuracy, which cannot be ranked with {metric.name}. Compare them apart."
        )
    return metric


def _summary(entry: Entry, metric: str) -> CandidateSummary:
    """Its row of the table, with its score under each of its study's metrics that all its runs have."""
    scores = {metric: entry.score} if entry.score else {}
    for other in (entry.spec.metric, *entry.spec.other_metrics) if entry.spec and entry.score else ():
        if other.name not in scores and (scored := under_metric(entry, other)).ending.status == "done":
            scores |= {other.name: scored.score} if scored.score else {}
    return dataclasses.replace(entry.summary, scores=scores)


def _one_untrained(evidence: Evidence) -> Entry | None:
    """Studies of different models or data have different untrained models, and none stands for all."""
    untrained = [entry for entry in evidence.baselines if entry.is_untrained]
    finished = [entry for entry in untrained if entry.score]
    if any(entry.score != finished[0].score or not entry.pairs(finished[0]) for entry in finished):
        evidence.warnings.append("These runs have different untrained baselines, and none stands for all.")
        return None
    return next(iter(finished or untrained), None)


def _front(entries: list[Entry], cost: Cost, higher_is_better: bool) -> list[str]:
    points = {
        entry.name: (entry.score.mean if higher_is_better else -entry.score.mean, spent)
        for entry in entries
        if entry.can_be_picked and entry.score and (spent := getattr(entry.summary, cost)) is not None
    }
    return pareto_front(points)


def _about_hardware(candidates: Sequence[CandidateSummary], hardware: Counter[str]) -> Iterator[str]:
    if unlike := [row.name for row in candidates if row.unlike_hardware]:
        yield (
            f"Times and memory come from different hardware ({'; '.join(sorted(hardware))}) and do not "
            f"compare. Not measured on {hardware.most_common(1)[0][0]} alone: {listed(unlike)}."
        )


def _about_baselines(baselines: list[Entry]) -> Iterator[str]:
    if failed := [entry.name for entry in baselines if not entry.score and not entry.is_awaited]:
        yield f"The pick is not held against {listed(failed)}, which did not finish."


def _caveats(entries: list[Entry], metric: MetricRef | None) -> Iterator[str]:
    scored = [entry for entry in entries if entry.score]
    if not all(scored[0].pairs(entry) for entry in scored):
        per_token = metric and metric.name == "loss"
        note = " A loss compares only over the same tokens, so under one tokenizer." if per_token else ""
        yield f"Scores come from different test data and do not compare.{note}"
    for entry in entries:
        if entry.summary.device_shared:
            yield f"{entry.name} shared its GPU with another process, so its costs are unreliable."
        if entry.runs and entry.searched and entry.searched.cause:
            yield f"{entry.name}'s search cannot be shown: {entry.searched.cause}"
        if (search := entry.summary.search) and search.at_edge and search.lr:
            yield (
                f"{entry.name}'s best learning rate, {search.lr:.3g}, is at the edge of those tried, "
                "so a better one may lie beyond it."
            )
        if any(run.result.provenance.get("temperature_refused") for run in entry.runs):
            yield (
                f"{entry.name}'s server refused a temperature of 0 and was asked without one, "
                "so its answers may be sampled and not greedy."
            )
        if truncated := max((run.truncated for run in entry.runs), default=0):
            yield f"{entry.name} saw only the end of {truncated:,} test prompts, to fit its context."
        if retries := entry.summary.retries:
            yield f"{entry.name} was short of memory, which changed its costs. {' '.join(retries)}"
