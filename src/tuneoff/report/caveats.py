"""What to bear in mind about a comparison, worded once for every format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from tuneoff.compare import Comparison
from tuneoff.errors import listed
from tuneoff.report.table import has_other_data, ranked
from tuneoff.tasks.scoring.choice import LABEL_METRICS

_NOTABLE_SHARE = 0.05
_JOBS = {"train": "trained", "generate": "generated"}
_FORGONE = {
    "float16": "in float32",
    "varlen": "without variable-length attention",
    "fused_norms": "without fused norms",
}


@dataclass(frozen=True)
class Caveat:
    kind: Literal["unfinished", "limit", "fallback", "outputs", "note"]
    text: str


def caveats_of(comparison: Comparison) -> Iterator[Caveat]:
    """A comparison's caveats, the gravest first. Candidates that share one are named together."""
    rows = ranked(comparison)
    for names, cause in _shared((row.name, " ".join(row.cause.split())) for row in rows if row.cause):
        yield Caveat("unfinished", f"{names}: {cause}")
    for names, reason in _shared((row.name, ", ".join(row.over_limits)) for row in rows if row.over_limits):
        yield Caveat("limit", f"{names} cannot be the pick: {reason}.")
    fallbacks = ((row.name, text) for row in rows for text in _fallbacks(row.fallbacks))
    for names, text in _shared(fallbacks):
        yield Caveat("fallback", f"{names} {text}")
    for row in rows:
        unparsed = "held no answer"
        if comparison.metric in LABEL_METRICS and row.kind == "trained":
            unparsed += ". For labels, generate.constrain rules that out"
        shares = {unparsed: row.unparsed, "were cut off by the length limit": row.cut_off}
        for outcome, share in shares.items():
            if share and share >= _NOTABLE_SHARE and row.kind != "untrained":
                yield Caveat("outputs", f"{row.name}: {share:.0%} of the outputs {outcome}.")
    if other := [row.name for row in rows if has_other_data(row, comparison)]:
        yield Caveat("note", f"{listed(other)} had other training data than candidates with as many rows.")
    for warning in comparison.warnings:
        yield Caveat("note", " ".join(warning.splitlines()))


def _fallbacks(reasons: dict[str, str]) -> Iterator[str]:
    by_job = {job: why for job, why in reasons.items() if job not in _FORGONE}
    for reason in dict.fromkeys(by_job.values()):
        jobs = " and ".join(_JOBS.get(job, job) for job, why in by_job.items() if why == reason)
        yield f"{jobs} on the slower reference backend: {reason}."
    for key, words in _FORGONE.items():
        if key in reasons:
            yield f"ran {words}, which is slower: {reasons[key]}."


def _shared(remarks: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for name, remark in remarks:
        names.setdefault(remark, []).append(name)
    return [(listed(sharing, most=len(sharing)), remark) for remark, sharing in names.items()]
