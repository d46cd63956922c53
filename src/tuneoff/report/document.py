"""What a report says, whatever its format. A part is read from disk only if a format asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tuneoff.compare import Comparison
from tuneoff.errors import listed
from tuneoff.report import provenance, race
from tuneoff.report.answers import Answers, read_answers
from tuneoff.report.breakdowns import Breakdowns, break_down
from tuneoff.report.caveats import Caveat, caveats_of
from tuneoff.report.headline import Finding, findings, headline
from tuneoff.report.logs import Log, log_caveats, log_summary, log_table
from tuneoff.report.pairwise import Pairwise, compare_pairwise
from tuneoff.report.table import Listing, Table, metric_name, other_metrics, ranked, ranking
from tuneoff.report.text import counted
from tuneoff.report.traces import Subject, read_trace


@dataclass(frozen=True)
class Document:
    comparison: Comparison | None
    logs: tuple[Log, ...] = ()
    named_metric: str | None = None
    """The metric, if the command chose it."""

    @cached_property
    def title(self) -> str:
        if not self.comparison:
            return counted(len(self.logs), "training log")
        models = [
            value.rstrip("/").rpartition("/")[2] for label, value in self._run_facts if label == "Model"
        ]
        on = f" on {listed(list(dict.fromkeys(models)), most=2)}" if models else ""
        return counted(len(self.comparison.candidates), "candidate") + on

    @cached_property
    def headline(self) -> str:
        return headline(self.comparison) if self.comparison else log_summary(self.logs)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.comparison) if self.comparison else []

    @cached_property
    def scoring(self) -> str | None:
        """How to read the scores."""
        if not self.comparison:
            return None
        comparison, rows = self.comparison, ranked(self.comparison)
        metric = metric_name(comparison.metric)
        direction = "higher" if comparison.higher_is_better else "lower"
        sentences = {
            f"The metric is “{metric}”, and {direction} is better.": True,
            "The others do not decide.": other_metrics(comparison),
            f"A difference within {comparison.margin:g} does not matter.": True,
            "Scores are on the test set, as means over seeds. Costs are for one run, as medians.": any(
                len(row.runs) > 1 for row in rows
            ),
            "Answer time is for one test item.": any(row.seconds_per_answer for row in rows),
            "A contender may be as good as the pick.": comparison.verdict.contenders,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    @cached_property
    def tables(self) -> list[Table]:
        tables = [ranking(self.comparison)] if self.comparison else []
        return tables + ([log_table(self.logs)] if self.logs else [])

    @cached_property
    def caveats(self) -> list[Caveat]:
        return [*(caveats_of(self.comparison) if self.comparison else ()), *log_caveats(self.logs)]

    @cached_property
    def subjects(self) -> list[Subject]:
        """The candidates and the logs, in the order of the tables' rows."""
        stored = [
            Subject(summary.name, tuple(read_trace(Path(path)) for path in summary.runs))
            for summary in (ranked(self.comparison) if self.comparison else ())
        ]
        return stored + [Subject(log.name, (log.trace,)) for log in self.logs]

    @cached_property
    def answers(self) -> list[Answers]:
        return read_answers(self.comparison) if self.comparison else []

    @cached_property
    def pairwise(self) -> Pairwise | None:
        return compare_pairwise(self.answers, self.comparison) if self.comparison else None

    @cached_property
    def breakdowns(self) -> Breakdowns | None:
        return break_down(self.answers, self.comparison) if self.comparison else None

    @cached_property
    def rounds(self) -> Listing | None:
        return race.rounds(self.comparison) if self.comparison else None

    @cached_property
    def facts(self) -> dict[str, str]:
        return provenance.merged(self._run_facts)

    @cached_property
    def recipes(self) -> list[provenance.Recipe]:
        return provenance.recipes(self.comparison) if self.comparison else []

    @cached_property
    def command(self) -> str:
        logs = list(dict.fromkeys(log.path for log in self.logs))
        return provenance.report_command(self.comparison, logs, self.named_metric)

    @cached_property
    def _run_facts(self) -> list[provenance.Fact]:
        return [fact for subject in self.subjects for trace in subject.traces for fact in trace.facts]
