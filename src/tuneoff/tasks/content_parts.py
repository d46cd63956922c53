"""Read a turn's content, which OpenAI, Anthropic, Bedrock and Vertex each split into parts their own way."""

import re
from dataclasses import dataclass, field
from typing import Any

from tuneoff.tasks.reading import Row, fold

_KINDS = {
    "text": ("text", "inputtext", "outputtext"),
    "reasoning": ("thinking", "reasoning", "reasoningtext", "reasoningcontent", "redactedthinking"),
    "call": ("tooluse", "toolcall", "functioncall"),
    "result": ("toolresult", "toolresponse", "functionresponse"),
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names}
_MEDIA = re.compile(r"(?:input)?(?:image|audio|video|file|document|inline)(?:url|data)?")
_TEXT_KEYS = ("text", "value", "content", "thinking", "reasoning", "reasoningContent", "reasoningText")


@dataclass(frozen=True)
class Content:
    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)
    results: list[tuple[Any, str]] = field(default_factory=list)
    """The id of the call that each answers, and what the tool returned."""

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


def read_content(row: Row, value: Any, *, from_tool: bool = False) -> Content:
    """Sort a turn's content by kind. What is not made of parts is text, written as JSON if need be."""
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        return Content([row.as_text(value)])
    # Arrow gives every part the keys of all the others, with null for their values.
    parts = [{key: each for key, each in part.items() if each is not None} for part in value]
    names = [_name(part) for part in parts]
    if other := [part for name, part in zip(names, parts, strict=True) if name not in _KIND_OF]:
        if from_tool or not any(name in _KIND_OF or _MEDIA.fullmatch(name) for name in names):
            return Content([row.as_text(value)])
        kind = other[0].get("type") or ", ".join(other[0])
        raise row.error(f"a turn has a part of type {kind!r}. Only text can be used.")

    content = Content()
    for name, part in zip(names, parts, strict=True):
        body = next((part[key] for key in part if _squeezed(key) in (name, "value")), part)
        match _KIND_OF[name]:
            case "text" if not part.get("thought"):
                content.texts.append(_text(row, part))
            case "text" | "reasoning":
                content.reasoning.append(_text(row, part))
            case "call":
                content.calls.append(body)
            case "result":
                content.results.append(_result(row, body if isinstance(body, dict) else {"content": body}))
    return content


def _name(part: dict[str, Any]) -> str:
    """A part's type, which Bedrock and Vertex give as its one key."""
    if "type" in part:
        return _squeezed(str(part["type"]))
    keys = [_squeezed(key) for key in part if not key.startswith("thought")]
    return keys[0] if len(keys) == 1 else ""


def _squeezed(name: str) -> str:
    return fold(name).replace("_", "")


def _text(row: Row, value: Any) -> str:
    if isinstance(value, dict):
        return _text(row, next((value[key] for key in _TEXT_KEYS if value.get(key) is not None), None))
    if isinstance(value, list):
        return "\n".join(_text(row, each) for each in value)
    return row.as_text(value)


def _result(row: Row, body: dict[str, Any]) -> tuple[Any, str]:
    returned = body.get("content", body.get("response"))
    match returned:
        case [{"json": returned}]:
            pass
    call_id = body.get("tool_use_id") or body.get("toolUseId") or body.get("id")
    return call_id, read_content(row, returned, from_tool=True).text
