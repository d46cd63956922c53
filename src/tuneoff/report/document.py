"""What a report says, whatever its format. A part is read from disk only if a format asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tuneoff.compare import Comparison
from tuneoff.errors import listed
from tuneoff.report import provenance
from tuneoff.report.answers import Answers, read_answers
from tuneoff.report.caveats import Caveat, caveats_of
from tuneoff.report.logs import Log, log_caveats, log_summary, log_table
from tuneoff.report.pairwise import Pairwise, compare_pairwise
from tuneoff.report.table import Table, metric_name, ranked, ranking
from tuneoff.report.traces import Trace, read_trace


@dataclass(frozen=True)
class Subject:
    """A candidate, the untrained model or a log."""

    name: str
    traces: tuple[Trace, ...]
    """One trace for each run."""


@dataclass(frozen=True)
class Document:
    comparison: Comparison | None
    logs: tuple[Log, ...] = ()
    named_metric: str | None = None
    """The metric, if the command chose it."""

    @cached_property
    def title(self) -> str:
        if not self.comparison:
            return _counted(len(self.logs), "training log")
        models = [
            value.rstrip("/").rpartition("/")[2] for label, value in self._run_facts if label == "Model"
        ]
        on = f" on {listed(list(dict.fromkeys(models)), most=2)}" if models else ""
        return _counted(len(self.comparison.candidates), "candidate") + on

    @cached_property
    def headline(self) -> str:
        return self.comparison.verdict.text if self.comparison else log_summary(self.logs)

    @cached_property
    def scoring(self) -> str | None:
        """How to read the scores."""
        if not self.comparison:
            return None
        direction = "higher" if self.comparison.higher_is_better else "lower"
        return (
            f"The metric is “{metric_name(self.comparison)}”, and {direction} is better. A score is the mean "
            f"over seeds on the test set. A difference within {self.comparison.margin:g} does not matter. "
            "Costs are for one run, as the median over seeds."
            + " A contender may be as good as the pick."
            * bool(self.comparison.verdict.contenders)
        )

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


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
