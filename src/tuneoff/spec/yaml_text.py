"""YAML, read as people mean it and within limits."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from charset_normalizer import from_bytes

from tuneoff.errors import InputError

MOST_BYTES = 1 << 20
MOST_DEPTH = 32
MOST_VALUES = 200_000

# YAML 1.2's plain values. PyYAML follows 1.1, where 1e-4 is text, `no` is false and 010 is eight.
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d{1,3})?|\d+[eE][-+]?\d{1,3})",
    "merge": r"<<",
}
# What a copy from a chat or a web page brings along.
_CODE_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(\r?\n.*\n)```\s*\Z", re.DOTALL)
_ODD_SPACE = "[\u00a0\u2002-\u200b\u202f\u3000]"
_ODD_SPACE_IN_LAYOUT = re.compile(rf"^[ -]*([\w.]+: *)?{_ODD_SPACE}", re.MULTILINE)
_ODD_SPACE_IN_VALUE = re.compile(rf"(^-?|:){_ODD_SPACE}|{_ODD_SPACE}$")
_RETYPE_SPACES = "a space here is a no-break or other special one, which YAML takes for text; type it again"
_SYNTAX_ERRORS = (yaml.parser.ParserError, yaml.scanner.ScannerError)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({form})$")) for tag, form in _PLAIN_VALUES.items()]
    }


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{str(path)!r} cannot be the name of a file.") from None
    if len(content) > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 20} MiB, too large for a study. Is it a data file?")
    return parse_yaml(_CODE_FENCE.sub(r"\1\2", _decode(content, path)), str(path))


def _decode(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        guess = from_bytes(content, cp_isolation=["utf_16", "utf_32", "cp1252"]).best()
    if guess is None:
        raise InputError(f"{path} is not text in an encoding that can be told. Save it as UTF-8.")
    return str(guess)


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _check_depth(text)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        if isinstance(error, _SYNTAX_ERRORS) and (odd := _ODD_SPACE_IN_LAYOUT.search(text)):
            number = len(text[: odd.end()].splitlines())
            raise InputError(f"{origin}, line {number}: {_RETYPE_SPACES}.") from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}.{_cure(error)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: {str(error).splitlines()[0]}.") from None
    except (LookupError, AttributeError, TypeError, OverflowError):
        # PyYAML's constructors trust a value to fit its tag.
        raise InputError(f"{origin}: a value does not fit its `!!` tag. Leave the tag out.") from None


def _cure(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        return " Indent with spaces, not tabs."
    if "escape" in problem:
        return " Put text that holds backslashes in single quotes."
    if isinstance(error, _SYNTAX_ERRORS) or "unhashable" in problem:
        return " Check the indentation, and put quotes around text that holds braces or colons."
    return ""


def _check_depth(text: str) -> None:
    """Look at the events alone, since building deeply nested values would exhaust the stack."""
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise ValueError(f"values are nested more than {MOST_DEPTH} deep")


def _check_nodes(root: yaml.Node) -> None:
    """Refuse what PyYAML would take silently: repeated keys, special spaces and aliases that multiply."""
    waiting = [(root, 0)]
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        node, depth = waiting.pop()
        if depth > MOST_DEPTH:
            break
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
            _check_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        elif isinstance(node, yaml.ScalarNode) and not node.style and _ODD_SPACE_IN_VALUE.search(node.value):
            raise yaml.MarkedYAMLError(problem=_RETYPE_SPACES, problem_mark=node.start_mark)
    raise ValueError(f"it expands to more than {MOST_VALUES:,} values or {MOST_DEPTH} levels")


def _check_keys(keys: list[yaml.ScalarNode]) -> None:
    seen = set()
    for key in keys:
        if key.value in seen:
            problem = f"the key {key.value!r} is given twice; keep one"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
