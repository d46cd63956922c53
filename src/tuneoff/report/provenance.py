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
from tuneoff.redaction import redact_path, redact_settings
from tuneoff.report.sharing import common_folder, without_addresses, without_host
from tuneoff.report.text import clipped, one_line
from tuneoff.spec import Adapter, Endpoint, Outputs, Pretrained, RunSpec
from tuneoff.store import Result, StudyFolder

Fact = tuple[str, str]
"""A label and one run's value for it."""

_MOST_CHARACTERS = 300


@dataclass(frozen=True)
class Recipe:
    """How to run one study again."""

    command: str
    study: str
    """The study as YAML, with the keys that were given."""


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
    training = spec.training
    return _known(
        *_of_source(spec),
        *((f"{split.capitalize()} data", _source(spec, split)) for split in ("train", "validation", "test")),
        ("Training", training and f"{training.steps} steps of {training.train.batch_size} examples"),
        ("Seeds", training and str(spec.seed)),
        ("Hardware", result.hardware),
        ("Started", (result.started_at or "")[:10]),
        *_software(result.provenance.get("versions"), result.provenance.get("system")),
    )


def _of_source(spec: RunSpec) -> Iterator[tuple[str, object]]:
    source, commit = spec.source, value_at(spec.origin, "model", "commit")
    if isinstance(source, Pretrained):
        yield "Model", redact_path(str(value_at(spec.origin, "model", "name") or source.model.name))
        yield ("Model commit", commit) if commit else ("Model digest", source.model_digest[:16])
        yield "Weights", source.model.dtype
    if isinstance(source, Adapter):
        yield "Adapters", f"{redact_path(source.adapter)} (digest {source.adapter_digest[:12]})"
    if isinstance(source, Outputs):
        yield "Outputs", f"{redact_path(source.file)} (digest {source.outputs_digest[:12]})"
    if isinstance(source, Endpoint):
        yield "Served models", redact_path(without_addresses(source.endpoint.model))


def facts_of_peft(peft: PeftResult, meta: Mapping[str, Any]) -> tuple[Fact, ...]:
    return _known(
        ("Model", peft.model and redact_path(peft.model)),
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
    for out in map(Path, comparison.sources):
        try:
            manifest = StudyFolder(out).read_manifest()
        except InputError:
            continue
        base = _working_directory(out, manifest.command)
        name, typed = redact_path(str(out), base), manifest.command or ("run", "study.yaml")
        options = (_redact_option(option, base) for option in typed[4:])
        arguments = [*(redact_path(word, base) for word in typed[:2]), "--out", name, *options]
        settings = redact_settings(_without_endpoints(manifest.study), base)
        study = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        found.append(Recipe(_command(arguments, name), study))
    return found


def _without_endpoints(study: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(candidates := study.get("candidates"), list):
        return study
    return {**study, "candidates": list(map(_without_address, candidates))}


def _without_address(candidate: Any) -> Any:
    """A candidate as written, with a placeholder for its endpoint's address, also within its name."""
    if not isinstance(url := value_at(candidate, "endpoint", "url"), str):
        return candidate
    hidden = {key: without_addresses(str(candidate["endpoint"].get(key))) for key in ("url", "model")}
    name = without_host(str(candidate.get("name")), url)
    return candidate | {"name": name, "endpoint": candidate["endpoint"] | hidden}


def _working_directory(out: Path, command: Sequence[str]) -> Path:
    """Where `run STUDY --out OUT` was typed, if OUT tells. Otherwise the folder that holds `out`."""
    typed = Path(*command[3:4]).parts
    return out.parents[len(typed) - 1] if typed and out.parts[1:][-len(typed) :] == typed else out.parent


def _redact_option(option: str, base: Path) -> str:
    key, equals, value = (without_addresses(option) if "url" in option else option).partition("=")
    return f"{key}{equals}{redact_settings(value, base, key.rpartition('.')[2])}"


def _command(arguments: Sequence[str], landmark: str) -> str:
    """A command, under a comment that says where its paths start."""
    place = f"# From the folder that holds {one_line(landmark)}. A file outside it goes by its name alone."
    return f"{place}\n{shlex.join(['tuneoff', *arguments])}"


def report_command(comparison: Comparison | None, logs: Sequence[Path], metric: str | None) -> str:
    paths = [*map(Path, comparison.sources if comparison else ()), *logs]
    base = common_folder(paths)
    sources = [redact_path(str(path), base) for path in paths]
    options: dict[str, object] = {}
    if comparison:
        options = {
            "--metric": metric and redact_path(metric, base),
            "--margin": comparison.margin,
            "--prefer": comparison.prefer,
            "--max-memory": comparison.limits.peak_memory_bytes,
            "--max-size": comparison.limits.checkpoint_bytes,
            "--max-forgetting": comparison.limits.forgetting,
        }
    flags = [str(part) for option in options.items() if option[1] is not None for part in option]
    return _command(["report", *sources, *flags, "-o", "report.html"], listed(sources))


def _source(spec: RunSpec, split: str) -> str | None:
    source = value_at(spec.origin, "data", split)
    if not isinstance(source, dict):
        return None
    place = " at ".join(redact_path(str(source[key])) for key in ("path", "commit") if source.get(key))
    held_out = "held out from " if source.get("carved") else ""
    return f"{source.get('rows')} rows, {held_out}{place} (digest {str(source.get('digest'))[:12]})"


def _software(versions: Any, system: Any) -> Iterator[tuple[str, Any]]:
    for name in versions if isinstance(versions, dict) else ():
        version, commit = value_at(versions, name, "version"), value_at(versions, name, "commit")
        yield name, f"{version} (commit {str(commit)[:12]})" if commit else version
    yield "Python", value_at(system, "python")
    yield "System", value_at(system, "platform")


def _known(*facts: tuple[str, Any]) -> tuple[Fact, ...]:
    return tuple((label, str(value)) for label, value in facts if value)
