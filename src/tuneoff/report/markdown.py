"""The report as Markdown, for a pull request or a wiki: everything but the charts."""

from collections.abc import Iterator, Sequence

from tuneoff.report import race
from tuneoff.report.answers import OUTCOMES
from tuneoff.report.bars import Bars, outcome_bars, time_bars
from tuneoff.report.breakdowns import Breakdowns
from tuneoff.report.document import Document
from tuneoff.report.headline import Finding
from tuneoff.report.markup import bullets, escaped, fenced, tabulated
from tuneoff.report.pairwise import Attempt, Pairwise
from tuneoff.report.table import NOT_MEASURED, Row, Table, fronts

_MOST_EXAMPLES = 3
_MOST_RIVALS = 14
_MOST_CLASSES_IN_A_MATRIX = 12
_MOST_RIVALS_BY_CLASS = 4


def render_markdown(document: Document) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: Document) -> Iterator[str]:
    comparison = document.comparison
    yield f"# {escaped(document.title)}"
    yield escaped(document.headline)
    if comparison and document.findings:
        yield "\n".join(map(_finding, document.findings))
        yield escaped(comparison.verdict.text)
    yield from map(_ranking, document.tables)
    if comparison and document.scoring:
        yield escaped(document.scoring)
        if lines := fronts(comparison):
            yield bullets(lines)
    if document.caveats:
        yield "## Bear in mind"
        yield bullets(caveat.text for caveat in document.caveats)
    if rounds := document.rounds:
        yield from ("## The race", race.EXPLANATION, tabulated(rounds.titles, rounds.rows, align="---"))
    if document.breakdowns:
        yield from _breakdowns(document.breakdowns)
    if document.pairwise:
        yield from _pairwise(document.pairwise)
    if comparison and (
        outcomes := outcome_bars(document.answers, higher_is_better=comparison.higher_is_better)
    ):
        yield from ("## What became of the answers", _bars(outcomes))
    if times := time_bars(document.subjects):
        yield from ("## Where the time went", _bars(times))
    yield "## Provenance"
    if document.facts:
        yield bullets(f"{label}: {value}" for label, value in document.facts.items())
    yield fenced("\n".join([*(recipe.command for recipe in document.recipes), document.command]), "sh")
    for recipe in document.recipes:
        yield from ("The study, with its overrides applied:", fenced(recipe.study.rstrip(), "yaml"))


def _finding(finding: Finding) -> str:
    command = f" Run `{finding.command}`." if finding.command else ""
    return f"- **{finding.question}** {escaped(f'{finding.answer}. {finding.detail}')}{command}"


def _ranking(table: Table) -> str:
    scored = [table.metric, "95% interval"] if table.metric else []
    rows = [
        [
            row.name + (f" ({', '.join(row.tags)})" if row.tags else ""),
            *(_score_cells(row) if scored else ()),
            *(measure.text(row.values[measure.key]) for measure in table.measures),
            *[row.model or NOT_MEASURED] * table.shows_models,
        ]
        for row in table.rows
    ]
    titles = ["Candidate" if scored else "Log", *scored, *(measure.title for measure in table.measures)]
    return tabulated(titles + ["Model"] * table.shows_models, rows)


def _score_cells(row: Row) -> tuple[str, str]:
    if not row.score:
        return NOT_MEASURED, NOT_MEASURED
    return f"{row.score.mean:.3f}", f"{row.score.low:.3f} to {row.score.high:.3f}"


def _breakdowns(breakdowns: Breakdowns) -> Iterator[str]:
    first, *rivals = breakdowns.candidates[: _MOST_RIVALS_BY_CLASS + 1]
    yield f"## {escaped(first.name)}, {breakdowns.noun} by {breakdowns.noun}"
    left_out = f" The {first.left_out:,} rarest are left out." * bool(first.left_out)
    yield (f"Means over {first.seeds} seeds." if first.seeds > 1 else "From one run.") + left_out
    others = [{part.name: f"{part.f1:.3f}" for part in each.parts} for each in rivals]
    rows = [
        [
            part.name,
            f"{part.support:,g}",
            *(f"{share:.3f}" for share in (part.precision, part.recall, part.f1)),
            *(f1.get(part.name, NOT_MEASURED) for f1 in others),
        ]
        for part in first.parts
    ]
    titles = [breakdowns.noun.capitalize(), "Support", "Precision", "Recall", "F1"]
    yield tabulated(titles + [f"F1 of {each.name}" for each in rivals], rows)

    if first.cells and len(first.parts) <= _MOST_CLASSES_IN_A_MATRIX:
        cells = {(row, column): f"{items:,g}" for row, column, items in first.cells}
        matrix = [
            [part.name, *(cells.get((row, column), "0") for column in range(len(first.columns)))]
            for row, part in enumerate(first.parts)
            if part.support
        ]
        yield "The confusion matrix has a row for each true class, and a column for each answer."
        yield tabulated(["", *first.columns], matrix)
    elif first.mistakes:
        yield "The largest mistakes in the confusion matrix:"
        mistakes = [(true, given, f"{items:,g}") for true, given, items in first.mistakes]
        yield tabulated(["True class", "Answer", "Items"], mistakes, align="---")


def _pairwise(pairwise: Pairwise) -> Iterator[str]:
    first, second = pairwise.names[:2]
    yield f"## {escaped(first)}, item by item"
    yield escaped(
        f"Out of {pairwise.item_count:,} test items. One is gained where the mean over seeds is better. "
        + pairwise.notes
    )
    rows = []
    for rival, name in enumerate(pairwise.names[1 : _MOST_RIVALS + 1], 1):
        gap = pairwise.differences[0, rival]
        difference = f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})"
        rows.append([name, _count(pairwise.gained[0][rival]), _count(pairwise.gained[rival][0]), difference])
    yield tabulated(["Against", "Gained", "Lost", "Difference (95% interval)"], rows)

    examples = []
    prompted = any(item.prompt for item in pairwise.items)
    for change, winner, loser in (("gained", 0, 1), ("lost", 1, 0)):
        for item in [item for item in pairwise.items if item.gains[winner] > item.gains[loser]][
            :_MOST_EXAMPLES
        ]:
            replies = [_reply(item.attempts[who], won=who == winner) for who in (0, 1)]
            examples.append(
                [f"{item.id} ({change})", *[item.prompt or ""] * prompted, item.reference, *replies]
            )
    if examples:
        yield tabulated(["Item", *["Prompt"] * prompted, "Reference", first, second], examples, align="---")


def _count(by_outcome: Sequence[int]) -> str:
    parts = [f"{count:,} {outcome}" for outcome, count in zip(OUTCOMES, by_outcome, strict=True) if count]
    told_apart = parts and not by_outcome[OUTCOMES.index("scored")]
    return f"{sum(by_outcome):,}" + (f" ({', '.join(parts)})" if told_apart else "")


def _reply(attempt: Attempt, *, won: bool) -> str:
    reply = attempt.best if won else attempt.worst
    return f"{attempt.mean:.3f}" if reply.output is None else f"{reply.output} ({reply.outcome})"


def _bars(bars: Bars) -> str:
    rows = []
    for bar in bars.bars:
        texts = {segment.label: segment.text for segment in bar.segments}
        rows.append([bar.name, *(texts.get(label, NOT_MEASURED) for label in bars.legend)])
    return tabulated(["", *bars.legend], rows)
