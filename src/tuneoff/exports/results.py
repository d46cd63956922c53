"""A model card's results: the verdict, how the exported candidate stands to the baselines, and all scores."""

from collections.abc import Iterator

from tuneoff.compare import CandidateSummary, Comparison, Interval
from tuneoff.errors import listed
from tuneoff.report.markup import bullets, escaped, tabulated
from tuneoff.report.sharing import shareable
from tuneoff.tasks.scoring import display_name


def results(comparison: Comparison, exported: CandidateSummary) -> Iterator[str]:
    """Paragraphs of Markdown, without this machine's paths or a server's address."""
    shared = shareable(comparison)
    yield escaped(shared.verdict.text)
    name = shared.candidates[comparison.candidates.index(exported)].name
    if exported.name != comparison.verdict.pick:  # The verdict says this of the pick.
        yield escaped(" ".join([f"This is {name}, not the pick.", *_standing(comparison, exported)]))
    rows = (*shared.candidates, *shared.baselines)
    metrics = list(dict.fromkeys([shared.metric, *(name for row in rows for name in row.scores)]))
    table = [
        (
            row.name + " (baseline)" * (at >= len(shared.candidates)),
            _score(row.score) or row.status,
            *(_score(row.scores.get(metric)) for metric in metrics[1:]),
            str(len(row.seeds) or ""),
        )
        for at, row in enumerate(rows)
    ]
    yield tabulated(
        ("Candidate", *(f"Test {display_name(metric)}" for metric in metrics), "Seeds"), table, align="---"
    )
    better = "Higher" if comparison.higher_is_better else "Lower"
    yield escaped(f"Scores are means over seeds, with 95% intervals. {better} is better.")


def warnings(comparison: Comparison) -> list[str]:
    lines = list(shareable(comparison).warnings)
    return ["## Warnings", bullets(lines)] if lines else []


def _standing(comparison: Comparison, exported: CandidateSummary) -> Iterator[str]:
    """Sentences on the baselines that met the same test items."""
    paired = [row for row in comparison.baselines if row.runs in comparison.samples]
    if not paired or exported.runs not in comparison.samples:
        return
    differences = comparison.differences([exported, *paired])
    gains = {
        row.name: differences[(0, at) if comparison.higher_is_better else (at, 0)]
        for at, row in enumerate(paired, start=1)
    }
    ranked = sorted(gains, key=lambda name: gains[name].mean)
    if unbeaten := [name for name in ranked if gains[name].low <= 0]:
        yield f"It is not shown to beat {listed(unbeaten, len(unbeaten))}."
    yield f"Its gain over the best baseline, {ranked[0]}, is {_score(gains[ranked[0]])}."


def _score(score: Interval | None) -> str:
    return f"{score.mean:.3f} ({score.low:.3f} to {score.high:.3f})" if score else ""
