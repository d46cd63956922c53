"""The study file as a JSON Schema, with the shorthands that the reader accepts."""

from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema

from tuneoff.spec.candidate import BASELINES, Candidate, CandidateData
from tuneoff.spec.data import DataSettings
from tuneoff.spec.section import Section, may_be_empty
from tuneoff.spec.settings import DTYPE_SPELLINGS, FloatType, GenerateSettings, TrainSettings
from tuneoff.spec.study import DEFAULT_CANDIDATES, MOST_SEEDS, Study

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string", "minLength": 1}


class _Untitled(GenerateJsonSchema):
    """Writes no titles, which an editor would show as each key's name a second time."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_schema() -> Schema:
    """The schema of each key by itself. Rules between keys, such as `steps` or `epochs`, are not in it."""
    schema = Study.model_json_schema(schema_generator=_Untitled)
    sections = schema["$defs"]
    keys = {name: section.get("properties", {}) for name, section in sections.items()}
    keys["Study"] = schema["properties"]

    _describe_candidates(sections)
    _also(keys["Study"]["candidates"], _TEXT)
    keys["Study"]["candidates"]["default"] = list(DEFAULT_CANDIDATES)
    seeds = keys["Study"]["seeds"]
    seeds["anyOf"][1]["uniqueItems"] = True
    _also(seeds, {"type": "integer", "minimum": 1, "maximum": MOST_SEEDS}, {"const": "auto"})
    _also(keys["Study"]["baselines"], {"enum": list(BASELINES)}, {"type": "boolean"})
    _also(sections["ForgettingSettings"], {"const": True})
    for name in ("ModelSettings", "Source", "ForgettingSettings", "Candidate"):
        _also(sections[name], _TEXT)
    kinds: list[type[Section]] = [
        Study,
        DataSettings,
        TrainSettings,
        GenerateSettings,
        Candidate,
        CandidateData,
    ]
    for kind in kinds:
        for key, field in kind.model_fields.items():
            if may_be_empty(field):
                _also(keys[kind.__name__][key], {"type": "null"})
            if isinstance(field.default, Section):
                del keys[kind.__name__][key]["default"]  # Its own keys give theirs.
    seeds["default"] = "auto"
    _add_short_dtypes(schema)
    heading = {"$schema": GenerateJsonSchema.schema_dialect, "title": "A tuneoff study"}
    return heading | {key: value for key, value in schema.items() if key not in heading}


def _describe_candidates(sections: Schema) -> None:
    """Give a candidate's overrides, which are plain mappings in the code, the keys of their sections."""
    candidate = sections["Candidate"]
    del candidate["required"]
    candidate["anyOf"] = [{"required": [key]} for key in ("name", "method", "adapter", "outputs", "endpoint")]
    model = sections["ModelSettings"]
    sections["ModelOverrides"] = {key: model[key] for key in ("type", "properties", "additionalProperties")}
    overrides = {"model": "ModelOverrides", "train": "TrainSettings", "generate": "GenerateSettings"}
    for key, section in overrides.items():
        description = candidate["properties"][key]["description"]
        candidate["properties"][key] = {"description": description, "$ref": f"#/$defs/{section}"}
    _also(candidate["properties"]["model"], _TEXT)


def _also(schema: Schema, *forms: Schema) -> None:
    """Let a value take more forms."""
    own = {key: schema.pop(key) for key in list(schema) if key not in ("description", "default")}
    schema["anyOf"] = [*(own["anyOf"] if own.keys() == {"anyOf"} else [own]), *forms]


def _add_short_dtypes(node: Any) -> None:
    if isinstance(node, dict):
        if named := set(node.get("enum", ())) & set(get_args(FloatType)):
            short = [spelling for spelling, name in DTYPE_SPELLINGS.items() if name in named]
            node["enum"] = list(dict.fromkeys([*node["enum"], *short]))
        node = list(node.values())
    if isinstance(node, list):
        for inner in node:
            _add_short_dtypes(inner)
