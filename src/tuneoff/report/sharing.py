"""A comparison as others may see it, without this machine's paths and without training rows."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tuneoff.compare import CandidateSummary, Comparison
from tuneoff.compare.advice import generic_command
from tuneoff.redaction import file_name, is_absolute, redact_path, redact_text

# Stored warnings may quote a row in these two places. They also cite it by number.
_QUOTED_ROWS = re.compile(
    r"(?<=Unseen labels, which train lacks): .*(?=, in [\d,]+ \w+ rows? )"
    r"""|, such as ['"].*(?=\. Correct them or choose another metric)"""
)


def shareable(comparison: Comparison) -> Comparison:
    """Redact every message. `sources` and `runs` stay, to read from and never to show."""
    bases = [Path(source).parent for source in comparison.sources]
    bases += [Path(comparison.metric).parent] if is_absolute(comparison.metric) else []

    def redact(text: str) -> str:
        return redact_text(text, *bases)

    def redact_row(row: CandidateSummary) -> CandidateSummary:
        return replace(
            row,
            model=row.model and redact_path(row.model),
            scores={file_name(metric): score for metric, score in row.scores.items()},
            cause=row.cause and redact(row.cause),
            fallbacks={job: redact(reason) for job, reason in row.fallbacks.items()},
            retries=tuple(map(redact, row.retries)),
        )

    verdict = comparison.verdict
    if verdict.command:
        command = generic_command(verdict.overrides)
        verdict = replace(verdict, text=verdict.text.replace(verdict.command, command), command=command)
    return replace(
        comparison,
        verdict=replace(verdict, text=redact(verdict.text)),
        baselines=tuple(map(redact_row, comparison.baselines)),
        candidates=tuple(map(redact_row, comparison.candidates)),
        baseline=comparison.baseline and redact_row(comparison.baseline),
        metric=file_name(comparison.metric),
        warnings=tuple(redact(_QUOTED_ROWS.sub("", warning)) for warning in comparison.warnings),
    )


def common_folder(paths: Iterable[Path]) -> Path | None:
    """The deepest folder that holds all these absolute paths. None if they are on several drives."""
    try:
        return Path(os.path.commonpath([path.parent for path in paths]))
    except ValueError:
        return None
