"""The table as CSV, with numbers as they were measured and no cell that a spreadsheet would run."""

import csv
import io
import math
from collections.abc import Iterator, Sequence

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.report.document import Document
from tuneoff.report.race import dropped_after
from tuneoff.report.table import is_baseline, other_metrics, ranked
from tuneoff.report.text import inert, one_line

Cell = str | float | None

_MEASURES = (
    *("lr", "peak_memory_bytes", "train_seconds", "checkpoint_bytes", "trainable_parameters", "forgetting"),
    *("tokens_per_second", "test_seconds", "total_parameters", "unparsed", "cut_off"),
)
_DESCRIPTIONS = ("model", "training_rows", "examples_seen", "training_digest", "seconds_per_answer")


def render_csv(document: Document) -> str:
    rows = list(_rows(document))
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["name"]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_written, columns))
    writer.writerows([_written(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _rows(document: Document) -> Iterator[dict[str, Cell]]:
    if comparison := document.comparison:
        metrics = other_metrics(comparison)
        yield from (_row(each, comparison) | _scores(each, metrics) for each in ranked(comparison))
    for log in document.logs:
        status = "diverged" if log.diverged else "done" if log.closed else "pending"
        yield {"name": log.name, "kind": "log", "status": status, **log.values}


def _row(summary: CandidateSummary, comparison: Comparison) -> dict[str, Cell]:
    score, verdict, baseline = summary.score, comparison.verdict, is_baseline(summary, comparison)
    on_fronts = [cost for cost, names in comparison.pareto.items() if summary.name in names]
    picked = summary.name == verdict.pick and not baseline
    return {
        "name": summary.name,
        "kind": "baseline" if baseline else "candidate",
        "status": summary.status,
        "verdict": verdict.kind if picked else None,
        "metric": comparison.metric,
        "score": score.mean if score else None,
        "score_low": score.low if score else None,
        "score_high": score.high if score else None,
        "seeds": len(summary.seeds),
        **{key: getattr(summary, key) for key in _MEASURES},
        "pareto": None if baseline else " ".join(on_fronts),
        "backend_train": summary.backend.train,
        "backend_generate": summary.backend.generate,
        "hardware": "; ".join(summary.hardware),
        "over_limits": "; ".join(summary.over_limits),
        "cause": summary.cause,
        "source": summary.kind,
        **{key: getattr(summary, key) for key in _DESCRIPTIONS},
        "dropped_after_seeds": None if baseline else dropped_after(comparison).get(summary.name),
        "regret": verdict.regret if picked else None,
        "gain": verdict.gain.mean if picked and verdict.gain else None,
        "unbeaten_baselines": "; ".join(verdict.unbeaten_baselines) if picked else None,
    }


def _scores(summary: CandidateSummary, metrics: Sequence[str]) -> dict[str, Cell]:
    return {
        f"scores.{metric}.{end}": getattr(summary.scores.get(metric), end, None)
        for metric in metrics
        for end in ("mean", "low", "high")
    }


def _written(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return inert(one_line(cell))
    return cell if cell is None or math.isfinite(cell) else None
