"""Write the JSON Schema and the references of keys and commands from the code.

python docs/generate.py

A page is written by hand down to its MARK, and by this script from there on.
"""

import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from typer.main import get_command

from tuneoff.cli.commands import app
from tuneoff.spec.schema import Schema, study_schema

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- docs/generate.py writes the rest of this page from the code. -->"

# Each section of the schema, under the heading by which the reference and its links know it.
HEADINGS = {
    "ModelSettings": "model",
    "DataSettings": "data",
    "Source": "source",
    "Holdout": "holdout",
    "SplitLimits": "limit",
    "TrainSettings": "train",
    "GenerateSettings": "generate",
    "ForgettingSettings": "forgetting",
    "Race": "race",
    "Candidate": "candidate",
    "CandidateData": "candidate-data",
    "TrainLimit": "candidate-limit",
    "EndpointSettings": "endpoint",
}
_SAME_KEYS = {"ModelOverrides": "ModelSettings"}
_TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "`true`, `false`",
    "object": "mapping",
}


def generated() -> dict[Path, str]:
    """What each file should hold."""
    schema = study_schema()
    return {
        ROOT / "study.schema.json": json.dumps(schema, indent=2) + "\n",
        **_page("study.md", _keys(schema)),
        **_page("commands.md", _commands()),
    }


def _page(name: str, blocks: Iterator[str]) -> dict[Path, str]:
    path = ROOT / "docs" / name
    by_hand = path.read_text(encoding="utf-8").partition(MARK)[0]
    return {path: "\n\n".join([by_hand.rstrip(), MARK, *blocks]) + "\n"}


def _keys(schema: Schema) -> Iterator[str]:
    yield "## Keys"
    yield _key_table(schema)
    for name, heading in HEADINGS.items():
        section = schema["$defs"][name]
        yield f"### {heading}"
        if "description" in section:
            yield section["description"]
        yield _key_table(section if "properties" in section else section["anyOf"][0])


def _key_table(section: Schema) -> str:
    rows = [
        (
            f"`{key}`",
            ", ".join(_forms(value)),
            "required" if key in section.get("required", ()) else _default(value.get("default")),
            value["description"],
        )
        for key, value in section["properties"].items()
    ]
    return _table(("Key", "Value", "Default", "Meaning"), rows)


def _forms(value: Schema) -> Iterator[str]:
    if "anyOf" in value:
        for form in value["anyOf"]:
            yield from _forms(form)
    elif "$ref" in value:
        name = value["$ref"].rpartition("/")[2]
        heading = HEADINGS[_SAME_KEYS.get(name, name)]
        yield f"[{heading}](#{heading})"
    elif "enum" in value or "const" in value:
        yield from map(_code, value.get("enum") or [value["const"]])
    elif value["type"] == "array":
        items = " or ".join(_forms(value["items"]))
        yield f"list of {items}" + "s" * items.endswith(("number", ")"))
    elif value["type"] != "null":
        yield _TYPES[value["type"]]


def _commands() -> Iterator[str]:
    group: Any = get_command(app)
    for name, command in group.commands.items():
        if command.hidden:
            continue
        parameters = [each for each in command.params if not each.hidden]
        shown = [each for each in parameters if each.required or each.param_type_name == "argument"]
        usage = [_usage(each) if each.required else f"[{_usage(each)}]" for each in shown]
        yield f"## {name}"
        yield inspect.cleandoc(command.help)
        yield f"```\n{' '.join(['tuneoff', name, *usage, '[OPTIONS]'])}\n```"
        rows = [
            (f"`{_usage(each, every_name=True)}`", _parameter_default(each), _meaning(each))
            for each in parameters
        ]
        yield _table(("Argument", "Default", "Meaning"), rows)


def _usage(parameter: Any, *, every_name: bool = False) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    names = [*parameter.opts, *parameter.secondary_opts]
    spelt = ", ".join(names) if every_name else names[0]
    return spelt if parameter.is_flag else f"{spelt} {parameter.metavar or parameter.name.upper()}"


def _parameter_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    return "" if parameter.default is False else _default(parameter.default)


def _meaning(parameter: Any) -> str:
    if not parameter.help:
        raise ValueError(f"{parameter.opts[0]} has no help text")
    annotation = parameter.type_descriptor.annotation
    choices = [each for each in getattr(annotation, "__args__", ()) if isinstance(each, str)]
    sentences = [parameter.help]
    if choices:
        sentences.append(f"One of {', '.join(map(_code, choices))}.")
    if parameter.multiple:
        sentences.append("May be repeated.")
    return " ".join(sentences)


def _default(value: Any) -> str:
    return "" if value in (None, {}, []) else _code(value)


def _code(value: Any) -> str:
    return "`" + json.dumps(value, default=str).replace('"', "") + "`"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text, encoding="utf-8")
