"""The table as CSV, with numbers as they were measured and no cell that a spreadsheet would run."""

import csv
import io
import math
import unicodedata
from collections.abc import Iterator

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.report.document import Document
from tuneoff.report.table import MEASURES, ranked
from tuneoff.report.text import one_line

Cell = str | float | None

_MORE_MEASURES = ("test_seconds", "total_parameters", "unparsed", "cut_off")
_FORMULA_STARTS = ("=", "+", "-", "@")


def render_csv(document: Document) -> str:
    rows = list(_rows(document))
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["name"]
    text = io.StringIO()
    # Quoted, or a spreadsheet that splits on semicolons could find a formula in the middle of a cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _rows(document: Document) -> Iterator[dict[str, Cell]]:
    if comparison := document.comparison:
        yield from (_row(summary, comparison) for summary in ranked(comparison))
    for log in document.logs:
        status = "diverged" if log.diverged else "done" if log.closed else "pending"
        yield {"name": log.name, "kind": "log", "status": status, **log.values}


def _row(summary: CandidateSummary, comparison: Comparison) -> dict[str, Cell]:
    score, is_baseline = summary.score, summary is comparison.baseline
    on_fronts = [cost for cost, names in comparison.pareto.items() if summary.name in names]
    picked = summary.name == comparison.verdict.pick and not is_baseline
    return {
        "name": summary.name,
        "kind": "baseline" if is_baseline else "candidate",
        "status": summary.status,
        "verdict": comparison.verdict.kind if picked else None,
        "metric": comparison.metric,
        "score": score.mean if score else None,
        "score_low": score.low if score else None,
        "score_high": score.high if score else None,
        "seeds": len(summary.seeds),
        **{key: getattr(summary, key) for key in (*MEASURES, *_MORE_MEASURES)},
        "pareto": None if is_baseline else " ".join(on_fronts),
        "backend_train": summary.backend.train,
        "backend_generate": summary.backend.generate,
        "hardware": "; ".join(summary.hardware),
        "over_limits": "; ".join(summary.over_limits),
        "cause": summary.cause,
    }


def _inert(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell if cell is None or math.isfinite(cell) else None
    text = one_line(cell)
    # Some spreadsheets also take the full-width signs, and some skip blanks first.
    start = unicodedata.normalize("NFKC", text).lstrip(" \ufeff\u200b")
    return f"'{text}" if start.startswith(_FORMULA_STARTS) else text
