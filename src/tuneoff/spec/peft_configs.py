"""A PEFT config among a study's candidates becomes `peft:TYPE` with options. PEFT is not imported."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any

from tuneoff.errors import InputError
from tuneoff.spec.candidate import Candidate
from tuneoff.spec.objects import unused_name

BOOKKEEPING = {
    "auto_mapping",
    "base_model_name_or_path",
    "inference_mode",
    "peft_type",
    "peft_version",
    "revision",
    "task_type",
}
"""The keys that describe a saved adapter, and not how to train one."""


def without_configs(candidates: Any) -> Any:
    """The candidates as a file would spell them. A config is bare, a `method`, or in `{name: config}`."""
    if _is_config(candidates) or _is_by_name(candidates):
        candidates = [candidates]
    if not isinstance(candidates, list | tuple):
        return candidates
    listed = []
    for each in candidates:
        if _is_by_name(each):
            listed += [{"name": name, "method": config} for name, config in each.items()]
        else:
            listed.append({"method": each} if _is_config(each) else each)

    taken = [each.get("name", each.get("method")) if isinstance(each, dict) else each for each in listed]
    for at, each in enumerate(listed):
        if isinstance(each, dict) and _is_config(each.get("method")):
            config = each["method"]
            kind = _as_json(config.peft_type).lower()
            name = each.get("name") or unused_name(kind, (one for one in taken if isinstance(one, str)))
            taken.append(name)
            if each.get("options"):
                raise InputError(f"candidate {name!r}: a PEFT config takes no `options`. Set them in it.")
            listed[at] = each | {"name": name, "method": f"peft:{kind}", "options": _options(config, name)}
    return listed


def _is_config(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and getattr(value, "peft_type", None) is not None


def _is_by_name(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and any(map(_is_config, value.values()))
        and value.keys().isdisjoint(Candidate.model_fields)
    )


def _options(config: Any, name: str) -> dict[str, Any]:
    """What the config sets to other than PEFT's defaults."""
    if (task := _as_json(config.task_type)) not in (None, "CAUSAL_LM"):
        raise InputError(f"candidate {name!r}: its task_type is {task}, and only CAUSAL_LM is trained here.")
    if getattr(config, "_custom_modules", None):
        raise InputError(f"candidate {name!r}: a PEFT config with custom modules cannot be stored.")
    values = config.to_dict()
    return {
        field.name: _as_json(values[field.name])
        for field in dataclasses.fields(config)
        if field.init and field.name in values.keys() - BOOKKEEPING and values[field.name] != _default(field)
    }


def _default(field: "dataclasses.Field[Any]") -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _as_json(value: Any) -> Any:
    match value:
        case Enum():
            return value.value
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case set() | frozenset():  # Their order changes from one process to the next.
            return sorted(map(_as_json, value), key=str)
        case list() | tuple() | range():
            return list(map(_as_json, value))
    return value.tolist() if hasattr(value, "tolist") else value
