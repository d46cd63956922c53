"""Where the figures came from, and the commands that make them again."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from tuneoff.compare import Comparison
from tuneoff.errors import InputError, listed
from tuneoff.files import value_at
from tuneoff.interop import PeftResult
from tuneoff.report.text import clipped
from tuneoff.spec import RunSpec
from tuneoff.store import Result, StudyFolder

Fact = tuple[str, str]
"""A label and one run's value for it."""

_MOST_CHARACTERS = 300


@dataclass(frozen=True)
class Recipe:
    """How to run one study again."""

    command: str
    study: str
    """As YAML, with the keys that were given."""


def merged(facts: Iterable[Fact]) -> dict[str, str]:
    """One line for each label, with every value that some run has."""
    values: dict[str, dict[str, None]] = {}
    for label, value in facts:
        values.setdefault(label, {})[clipped(value, _MOST_CHARACTERS)] = None
    lines = {label: listed(list(each), most=6) for label, each in values.items()}
    if days := sorted(values.get("Started", ())):
        lines["Started"] = " to ".join(dict.fromkeys([days[0], days[-1]]))
    return lines


def facts_of_run(spec: RunSpec, result: Result) -> tuple[Fact, ...]:
    commit = value_at(spec.origin, "model", "commit")
    training, source = spec.training, spec.source
    return _known(
        ("Model", value_at(spec.origin, "model", "name") or source.model.name),
        ("Model commit", commit) if commit else ("Model digest", source.model_digest[:16]),
        ("Weights", source.model.dtype),
        *((f"{split.capitalize()} data", _source(spec, split)) for split in ("train", "validation", "test")),
        ("Training", training and f"{training.steps} steps of {training.train.batch_size} examples"),
        ("Seeds", training and str(spec.seed)),
        ("Hardware", result.hardware),
        ("Started", (result.started_at or "")[:10]),
        *_software(result.provenance.get("versions"), result.provenance.get("system")),
    )


def facts_of_peft(peft: PeftResult, meta: Mapping[str, Any]) -> tuple[Fact, ...]:
    return _known(
        ("Model", peft.model),
        ("Model commit", value_at(meta, "model_info", "sha")),
        ("Test data", peft.test_data),
        ("Seeds", peft.seed is not None and str(peft.seed)),
        ("Hardware", peft.result.hardware),
        ("Started", (peft.result.started_at or "")[:10]),
        *(
            (name, value_at(meta, "package_info", f"{name}-version"))
            for name in ("torch", "transformers", "peft")
        ),
    )


def facts_of_log(header: Mapping[str, Any]) -> tuple[Fact, ...]:
    try:
        day = datetime.fromtimestamp(header["time"], UTC).date().isoformat()
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        day = None
    return _known(
        ("Hardware", value_at(header, "hardware", "device_name")),
        ("Started", day),
        *_software(header.get("versions"), header.get("hardware")),
    )


def recipes(comparison: Comparison) -> list[Recipe]:
    found = []
    for source in comparison.sources:
        try:
            manifest = StudyFolder(Path(source)).read_manifest()
        except InputError:
            continue
        arguments = manifest.command or ("run", "study.yaml", "--out", source)
        study = yaml.safe_dump(manifest.study, sort_keys=False, allow_unicode=True)
        found.append(Recipe(shlex.join(["tuneoff", *arguments]), study))
    return found


def report_command(comparison: Comparison | None, logs: Sequence[Path], *, name_metric: bool) -> str:
    sources = [*(comparison.sources if comparison else ()), *map(str, logs)]
    options: dict[str, object] = {}
    if comparison:
        options = {
            "--metric": comparison.metric if name_metric else None,
            "--margin": comparison.margin,
            "--prefer": comparison.prefer,
            "--max-memory": comparison.limits.peak_memory_bytes,
            "--max-size": comparison.limits.checkpoint_bytes,
            "--max-forgetting": comparison.limits.forgetting,
        }
    flags = [str(part) for option in options.items() if option[1] is not None for part in option]
    return shlex.join(["tuneoff", "report", *sources, *flags, "-o", "report.html"])


def _source(spec: RunSpec, split: str) -> str | None:
    source = value_at(spec.origin, "data", split)
    if not isinstance(source, dict):
        return None
    place = " at ".join(str(source[key]) for key in ("path", "commit") if source.get(key))
    carved = "carved from " if source.get("carved") else ""
    return f"{source.get('rows')} rows, {carved}{place} (digest {str(source.get('digest'))[:12]})"


def _software(versions: Any, system: Any) -> Iterator[tuple[str, Any]]:
    for name in versions if isinstance(versions, dict) else ():
        version, commit = value_at(versions, name, "version"), value_at(versions, name, "commit")
        yield name, f"{version} (commit {str(commit)[:12]})" if commit else version
    yield "Python", value_at(system, "python")
    yield "System", value_at(system, "platform")


def _known(*facts: tuple[str, Any]) -> tuple[Fact, ...]:
    return tuple((label, str(value)) for label, value in facts if value)
