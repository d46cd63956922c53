"""What `init`, `check` and `methods` print."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import typer
from rich.console import RenderableType
from rich.text import Text

from tuneoff.cli import output
from tuneoff.errors import listed
from tuneoff.report import format_duration, plain_table, printable
from tuneoff.study import Audit, Forecast
from tuneoff.study.audit import CandidateAudit
from tuneoff.study.forecast.forecaster import CandidateForecast
from tuneoff.tasks import Proposal
from tuneoff.telemetry.console import format_bytes

_MOST_CHARACTERS_SHOWN = 1200
_MOST_COLUMNS_SHOWN = 30


def show_draft(proposal: Proposal, path: Path, as_json: bool) -> None:
    if as_json:
        output.print_json({"study": str(path), **asdict(proposal)})
        return
    found = f"Wrote {path}: {proposal.rows:,} rows ({proposal.format}), scored with {proposal.metric}."
    output.show(
        Text(printable(found)),
        *_column_parts(proposal.roles),
        Text(printable(f"Next: tuneoff check {shlex.quote(str(path))}")),
    )


def show_audit(audit: Audit, as_json: bool) -> None:
    if as_json:
        output.print_json(audit.to_dict())
    elif audit.test_rows:
        output.show(*_audit_parts(audit))
    if audit.has_errors:
        for problem in audit.problems:
            if problem.level == "error":
                output.complain(problem.message)
        raise typer.Exit(output.BAD_INPUT)


def _column_parts(roles: dict[str, str]) -> Iterator[RenderableType]:
    for role in ("input", "target", "reference", "group", "metadata", "unused"):
        if names := [name for name in roles if roles[name] == role]:
            yield Text(printable(f"  {role + ':':<11}{listed(names, most=_MOST_COLUMNS_SHOWN)}"))


def _token_parts(audit: Audit) -> Iterator[RenderableType]:
    yield ""
    yield Text("The first training example, with its trained tokens in [[brackets]]:", "bold")
    yield Text.assemble(*_marked(audit.examples[0].segments), "\n")
    yield plain_table(
        ["split", "rows", "shortest", "median", "longest", "trained share", "too long", "duplicates"],
        [
            [
                name,
                *(f"{n:,.0f}" for n in (split.rows, split.min_tokens, split.median_tokens, split.max_tokens)),
                f"{split.trained_share:.0%}",
                f"{split.too_long:,}",
                f"{split.duplicates:,}",
            ]
            for name, split in audit.splits.items()
        ],
    )


def _candidate_cells(row: CandidateAudit) -> list[str]:
    if not row.valid or row.kind != "trained":
        return [row.name, row.kind if row.valid else "invalid"]
    return [
        row.name,
        row.peft_type or "full",
        str(row.dtype),
        f"{row.steps:,}",
        " to ".join(f"{rate:g}" for rate in sorted({row.rates[0], row.rates[-1]})),
        f"{row.trainable_parameters:,}" if row.trainable_parameters else "known once loaded",
    ]


def _audit_parts(audit: Audit) -> Iterator[RenderableType]:
    yield Text(f"The columns of the {'training ' if audit.splits else ''}data:", "bold")
    yield from _column_parts(audit.columns)
    if audit.splits:
        yield from _token_parts(audit)
    yield ""
    yield plain_table(
        ["candidate", "type", "dtype", "steps", "learning rate", "trainable parameters"],
        [_candidate_cells(row) for row in audit.candidates],
    )
    if audit.baselines:
        yield Text(printable(f"Baselines: {', '.join(audit.baselines)}."))
    because = f", because {audit.metric_reason.rstrip('.')}" if audit.metric_reason else ""
    yield Text(printable(f"\nScored with {audit.metric}{because}."))
    if audit.smallest_difference:
        limit = f"Outputs may take {audit.max_new_tokens} tokens. " if audit.max_new_tokens else ""
        yield (
            f"{limit}With {audit.test_rows:,} test rows, "
            f"a difference in accuracy under about {audit.smallest_difference:.3f} is unlikely to show."
        )
    for problem in audit.problems:
        if problem.level == "warning":
            yield Text(printable(f"Warning: {problem.message}"), "yellow")
    if not audit.problems:
        yield "No problems found."
    if audit.forecast:
        yield from _forecast_parts(audit.forecast)


def _forecast_parts(forecast: Forecast) -> Iterator[RenderableType]:
    yield Text("\nForecast, from a few real steps of each candidate:", "bold")
    yield plain_table(
        ["candidate", "fits", "peak memory", "search", "each seed", "weights"],
        [
            [
                row.name,
                _fits(row),
                format_bytes(row.peak_memory_bytes) if row.peak_memory_bytes else "",
                format_duration(row.search_seconds) if row.search_seconds else "",
                format_duration(row.run_seconds) if row.run_seconds else "",
                format_bytes(row.checkpoint_bytes) if row.checkpoint_bytes else "",
            ]
            for row in forecast.candidates
        ],
    )
    for row in forecast.candidates:
        if row.cause:
            yield Text(printable(f"{row.name}: {row.cause}"), "red")
    kept, peak = format_bytes(forecast.disk_bytes), format_bytes(forecast.peak_disk_bytes)
    yield (
        f"The study takes {forecast.duration}. "
        f"It leaves {kept} on disk, and needs up to {peak} while it runs."
    )


def _fits(row: CandidateForecast) -> str:
    if row.fits is None:
        return "not measured" if row.status in ("done", "pending") else row.status
    return "no" if not row.fits else "in smaller passes" if row.retries else "yes"


def _marked(segments: Iterable[tuple[str, bool]]) -> Iterator[tuple[str, str]]:
    for text, trained in segments:
        if len(text) > _MOST_CHARACTERS_SHOWN:
            text = f"{text[: _MOST_CHARACTERS_SHOWN // 2]} [...] {text[-_MOST_CHARACTERS_SHOWN // 2 :]}"
        yield (f"[[{printable(text)}]]", "green") if trained else (printable(text), "")


def show_methods(as_json: bool) -> None:
    from tuneoff.model import NEEDS_OTHER_INPUTS, PRESETS, peft_types

    presets = [
        {"name": name, "peft_type": preset.peft_type, "lr": preset.lr, "summary": preset.summary}
        for name, preset in PRESETS.items()
    ]
    usable = [name for name in peft_types() if name not in NEEDS_OTHER_INPUTS]
    if as_json:
        output.print_json({"presets": presets, "peft_types": usable, "unsupported": NEEDS_OTHER_INPUTS})
        return
    rows = [[name, f"{preset.lr:g}", preset.summary] for name, preset in PRESETS.items()]
    output.show(
        plain_table(["preset", "learning rate", "what it trains"], rows, left=(0, 2)),
        Text(f"\nPEFT types, with PEFT's own defaults: {', '.join(usable).lower()}.\n"),
        *(Text(f"Not {name.lower()}: {reason}.") for name, reason in NEEDS_OTHER_INPUTS.items()),
    )
