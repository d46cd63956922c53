"""From stored runs to a Comparison."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuneoff.compare.comparison import COSTS, CandidateSummary, Comparison, Cost, Preference
from tuneoff.compare.decision import Rule
from tuneoff.compare.evidence import Entry, Evidence
from tuneoff.compare.gather import gather
from tuneoff.compare.limits import Limits
from tuneoff.compare.pareto import pareto_front
from tuneoff.compare.verdict import VerdictBuilder
from tuneoff.errors import InputError, listed, suggest
from tuneoff.files import StrPath
from tuneoff.interop import ScoredRun, write_results
from tuneoff.spec import MetricRef, Study, anchored_metric
from tuneoff.store import JobFolder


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
    if margin is not None and not 0 <= margin < math.inf:
        raise InputError(f"margin: {margin} will not do. It should be 0 or more.")
    limits = Limits.parse(max_memory, max_size, max_forgetting)
    evidence = _gather(paths, metric)
    scored_by = _one_metric(evidence)
    if margin is None:
        margin = min(evidence.margins, default=Study.model_fields["margin"].default)
    rule = Rule(margin, scored_by is None or scored_by.higher_is_better)
    baseline = _one_baseline(evidence)
    hardware = Counter(name for entry in evidence.entries for name in entry.hardware)
    usual = max(hardware, key=hardware.__getitem__, default=None)
    candidates = tuple(
        dataclasses.replace(
            entry.summary,
            over_limits=entry.over(limits),
            unlike_hardware=any(name != usual for name in entry.hardware),
        )
        for entry in evidence.entries
    )
    warnings = [
        *evidence.warnings,
        *_about_hardware(candidates, hardware),
        *_caveats(evidence.entries, scored_by),
    ]
    return Comparison(
        verdict=VerdictBuilder(rule, prefer, limits).verdict(evidence.entries, baseline),
        candidates=candidates,
        baseline=baseline.summary if baseline else None,
        pareto={cost: _front(evidence.entries, cost, rule.higher_is_better) for cost in COSTS.values()},
        metric=scored_by.name if scored_by else "accuracy",
        higher_is_better=rule.higher_is_better,
        margin=margin,
        warnings=tuple(dict.fromkeys(warnings)),
        sources=tuple(dict.fromkeys(str(Path(path).resolve()) for path in paths)),
        prefer=prefer,
        limits=limits,
        metric_fingerprint=scored_by.fingerprint if scored_by else None,
    )


def write_peft_results(
    *paths: StrPath, out: StrPath, metric: str | None = None, force: bool = False
) -> list[Path]:
    """Write the runs that have ended as PEFT's result files, in its folders under `out`.

    A result that tuneoff did not write is replaced only with `force`.
    """
    runs = [
        ScoredRun(entry.name, folder, run.metric, None if run.scores is None else float(run.scores.mean()))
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


def _one_baseline(evidence: Evidence) -> Entry | None:
    """Studies of different models or data have different baselines, and none of them stands for all."""
    finished = [entry for entry in evidence.baselines if entry.score]
    if len({(entry.test_data, entry.score) for entry in finished}) > 1:
        evidence.warnings.append("These runs have different untrained baselines, so none is shown.")
        return None
    return next(iter(finished or evidence.baselines), None)


def _front(entries: list[Entry], cost: Cost, higher_is_better: bool) -> list[str]:
    points = {
        entry.name: (entry.score.mean if higher_is_better else -entry.score.mean, spent)
        for entry in entries
        if entry.ending.status == "done"
        and entry.score
        and (spent := getattr(entry.summary, cost)) is not None
    }
    return pareto_front(points)


def _about_hardware(candidates: Sequence[CandidateSummary], hardware: Counter[str]) -> Iterator[str]:
    if unlike := [row.name for row in candidates if row.unlike_hardware]:
        yield (
            f"Times and memory come from different hardware ({'; '.join(sorted(hardware))}) and do not "
            f"compare. Not measured on {hardware.most_common(1)[0][0]} alone: {listed(unlike)}."
        )


def _caveats(entries: list[Entry], metric: MetricRef | None) -> Iterator[str]:
    if len({entry.test_data for entry in entries if entry.finished}) > 1:
        per_token = metric and metric.name == "loss"
        note = " A loss compares only over the same tokens, so under one tokenizer." if per_token else ""
        yield f"Scores come from different test data and do not compare.{note}"
    for entry in entries:
        if entry.summary.device_shared:
            yield f"{entry.name} shared its GPU with another process, so its costs are unreliable."
        if entry.search and entry.search.at_edge and entry.search.lr:
            yield (
                f"{entry.name}'s best learning rate, {entry.search.lr:.3g}, is at the edge of those tried, "
                "so a better one may lie beyond it."
            )
        if truncated := max((run.truncated for run in entry.runs), default=0):
            yield f"{entry.name} saw only the end of {truncated:,} test prompts, to fit its context."
        if retries := entry.summary.retries:
            yield f"{entry.name} was short of memory, which changed its costs. {' '.join(retries)}"
