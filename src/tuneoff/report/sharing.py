"""A comparison as others may see it: without this machine's paths, a server's address or training rows."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from urllib.parse import urlsplit

from tuneoff.compare import CandidateSummary, Comparison, Round, Verdict
from tuneoff.compare.advice import generic_command
from tuneoff.errors import InputError
from tuneoff.redaction import file_name, is_absolute, redact_path, redact_text
from tuneoff.spec import Endpoint
from tuneoff.store import JobFolder

Change = Callable[[str], str]

# Stored warnings may quote a row in these two places. They also cite it by number.
_QUOTED_ROWS = re.compile(
    r"(?<=Unseen labels, which train lacks): .*(?=, in [\d,]+ \w+ rows? )"
    r"""|, such as ['"].*(?=\. Correct them or choose another metric)"""
)
_URL = re.compile(r"""https?://(?:[^\s'"]*[^\s.,:;)}'"])?""", re.IGNORECASE)
_HIDDEN = "a server"


def shareable(comparison: Comparison) -> Comparison:
    """Redact every name and message. `sources` and `runs` stay, to read from and never to show."""
    bases = [Path(source).parent for source in comparison.sources]
    bases += [Path(comparison.metric).parent] if is_absolute(comparison.metric) else []
    rows = (*comparison.candidates, *comparison.baselines)
    urls = list(_urls(rows))
    names = _shared_names([row.name for row in rows], bases, urls)

    def rename(name: str) -> str:
        return names.get(name, name)

    def redact(text: str) -> str:
        for name in sorted(names, key=len, reverse=True):
            text = text.replace(name, names[name])
        return redact_text(reduce(without_host, urls, without_addresses(text)), *bases)

    def redact_row(row: CandidateSummary) -> CandidateSummary:
        return replace(
            row,
            name=rename(row.name),
            model=row.model and redact_path(without_addresses(row.model)),
            scores={file_name(metric): score for metric, score in row.scores.items()},
            cause=row.cause and redact(row.cause),
            fallbacks={job: redact(reason) for job, reason in row.fallbacks.items()},
            retries=tuple(map(redact, row.retries)),
        )

    baselines = tuple(map(redact_row, comparison.baselines))
    shared = zip(comparison.baselines, baselines, strict=True)
    return replace(
        comparison,
        verdict=_shared_verdict(comparison.verdict, rename, redact),
        candidates=tuple(map(redact_row, comparison.candidates)),
        baselines=baselines,
        baseline=next((new for old, new in shared if old is comparison.baseline), None),
        pareto={cost: list(map(rename, front)) for cost, front in comparison.pareto.items()},
        race=tuple(_shared_round(each, rename) for each in comparison.race),
        metric=file_name(comparison.metric),
        warnings=tuple(redact(_QUOTED_ROWS.sub("", warning)) for warning in comparison.warnings),
    )


def without_addresses(text: str) -> str:
    """The text with a placeholder for every URL."""
    return _URL.sub(_HIDDEN, text)


def without_host(text: str, url: str) -> str:
    """The text without this server's host. A plain word such as `ollama` is one only in an address."""
    host = urlsplit(url).hostname or url
    port = r"(?::\d+)?" if re.search("[.:]", host) else r":\d+"
    named = rf"\[?{re.escape(host)}\]?"
    address = rf"""https?://{named}[^\s'")]*|(?<![\w.]){named}{port}(?!\w)"""
    return re.sub(address, _HIDDEN, text, flags=re.IGNORECASE)


def common_folder(paths: Iterable[Path]) -> Path | None:
    """The deepest folder that holds all these absolute paths. None if they are on several drives."""
    try:
        return Path(os.path.commonpath([path.parent for path in paths]))
    except ValueError:
        return None


def _urls(rows: Iterable[CandidateSummary]) -> Iterator[str]:
    for row in rows:
        with suppress(InputError):
            source = row.kind == "endpoint" and JobFolder(Path(row.runs[0])).read_run_spec().source
            if isinstance(source, Endpoint):
                yield source.endpoint.url


def _shared_names(names: Sequence[str], bases: Sequence[Path], urls: Sequence[str]) -> dict[str, str]:
    """A new and distinct name for each that holds a path or an endpoint's address."""
    renamed: dict[str, str] = {}
    for place, name in enumerate(names, 1):
        if (shared := redact_text(reduce(without_host, urls, name), *bases)) != name:
            renamed[name] = f"{shared} #{place}" if shared in (*names, *renamed.values()) else shared
    return renamed


def _shared_verdict(verdict: Verdict, rename: Change, redact: Change) -> Verdict:
    command = verdict.command and generic_command(verdict.overrides)
    text = verdict.text.replace(verdict.command, command) if verdict.command and command else verdict.text
    return replace(
        verdict,
        text=redact(text),
        command=command,
        pick=verdict.pick and rename(verdict.pick),
        contenders=tuple(map(rename, verdict.contenders)),
        cheaper=tuple(replace(each, name=rename(each.name)) for each in verdict.cheaper),
        unbeaten_baselines=tuple(map(rename, verdict.unbeaten_baselines)),
        best_baseline=verdict.best_baseline and rename(verdict.best_baseline),
    )


def _shared_round(round_: Round, rename: Change) -> Round:
    return replace(
        round_,
        pick=rename(round_.pick),
        regrets={rename(name): regret for name, regret in round_.regrets.items()},
        dropped={rename(name): rename(leader) for name, leader in round_.dropped.items()},
    )
